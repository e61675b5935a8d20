"""One image's truth beside what a model made of it."""

from collections.abc import Sequence

import cv2
import numpy as np

from unet.evaluation.object_metrics import OUTCOMES
from unet.reporting.captions import Picture
from unet.reporting.drawing import draw_overlay, side_by_side
from unet.structures.boxes import Boxes, scale_boxes
from unet.structures.prediction import Prediction
from unet.structures.records import Mask, Sample

_SHORTEST_PANEL, _LONGEST_PANEL = 576, 768  # along the longer side


def draw_comparison(sample: Sample, prediction: Prediction, outcomes: Boxes | None = None) -> Picture:
    """The truth, the found boxes with the mask, the objects' outcomes, and the given boxes' classes: whichever apply.

    The sample's image is uint8 RGB, and the prediction is at its size.
    """
    height, width = sample.image.shape[:2]
    scale = min(max(height, width, _SHORTEST_PANEL), _LONGEST_PANEL) / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    image = np.asarray(cv2.resize(sample.image, size, interpolation=interpolation), np.uint8)

    def panel(mask: Mask | None, boxes: Boxes | None, classes: Sequence[str] = prediction.box_classes) -> Picture:
        return draw_overlay(
            image,
            mask=None if mask is None else np.asarray(cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)),
            mask_classes=() if classes is OUTCOMES else prediction.mask_classes,
            boxes=None if boxes is None else scale_boxes(boxes, (height, width), size[::-1]),
            box_classes=classes,
            keep_size=False,
            text_boxes=sample.boxes,
        )

    panels = {f"Truth: {sample.id}": panel(sample.mask, sample.boxes)}
    found = None if prediction.found is None else prediction.found.boxes
    parts = [name for name, part in (("mask", prediction.mask), ("found boxes", found)) if part is not None]
    if parts:
        panels["Predicted: " + " and ".join(parts)] = panel(prediction.mask, found)
    if outcomes is not None:
        panels["Objects, by outcome"] = panel(None, outcomes, OUTCOMES)
    if prediction.given is not None and len(prediction.box_classes) > 1:
        panels["Predicted: classes of the given boxes"] = panel(None, prediction.given.boxes)
    return side_by_side(list(panels.values()), list(panels))
