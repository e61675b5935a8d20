"""A prediction's objects, and cleaning it of doubtful and tiny ones."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import Boxes
from unet.structures.object_masks import ObjectMask, masks_of, with_masks
from unet.structures.prediction import UNNAMED_CLASSES, Prediction, ScoredBoxes
from unet.structures.records import IGNORE, Mask


def objects_of(prediction: Prediction) -> tuple[ScoredBoxes | None, tuple[str, ...]]:
    """Each found box once, best first; without a finder, the mask's connected regions. Then their class names."""
    if prediction.found is not None:
        return prediction.confident(0).found, prediction.box_classes or UNNAMED_CLASSES
    if prediction.mask is None:
        return None, ()
    return regions_of(prediction.mask, prediction.mask_confidence).best_first(), prediction.mask_classes


def regions_of(mask: Mask, confidence: NDArray[np.float16] | None = None) -> ScoredBoxes:
    """The connected regions of each class but the background, each scored by its mean confidence."""
    corners, labels, masks, scores = [], [], [], []
    for label in _foreground_classes(mask):
        _, numbers, statistics, _ = cv2.connectedComponentsWithStats((mask == label).view(np.uint8), connectivity=8)
        for number, (left, top, width, height, _) in enumerate(statistics[1:].tolist(), 1):
            window = slice(top, top + height), slice(left, left + width)
            inside = numbers[window] == number
            corners.append((left, top, left + width, top + height))
            labels.append(label)
            masks.append(ObjectMask.of(inside, left, top, (mask.shape[0], mask.shape[1])))
            scores.append(1 if confidence is None else confidence[window][inside].mean(dtype=np.float32))
    boxes = with_masks(Boxes.of(corners, labels), masks)
    return ScoredBoxes(boxes, np.array(scores, np.float32), np.zeros((len(scores), 0), np.float32))


def cleaned(prediction: Prediction, min_confidence: float, min_area: int) -> Prediction:
    """Without mask regions that are too small or too unsure on average, and without outlined objects too small."""
    if prediction.mask is not None and (min_confidence or min_area):
        mask, regions = prediction.mask.copy(), regions_of(prediction.mask, prediction.mask_confidence)
        for region, score in zip(regions.masks or (), regions.scores, strict=True):
            if region.area < min_area or score < min_confidence:
                mask[region.window][region.pixels()] = 0
        prediction = replace(prediction, mask=mask)
    if min_area and prediction.found is not None and (masks := prediction.found.masks):
        large = np.array([each.area >= min_area for each in masks])
        prediction = replace(prediction, found=prediction.found.select(large))
    return prediction


def outlined(prediction: Prediction) -> Prediction:
    """The same, with its objects' masks worked out. Until then they hold megabytes of the model's outputs."""
    for scored in filter(None, (prediction.found, prediction.given)):
        masks_of(scored.boxes)
    return prediction


def _foreground_classes(mask: Mask) -> list[int]:
    return (np.flatnonzero(cv2.calcHist([mask], [0], None, [IGNORE - 1], [1, IGNORE])) + 1).tolist()
