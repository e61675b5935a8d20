"""Taking a prediction on an upright page back to the page as it lies."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.documents.turn import Turn, bounds, quads_of
from unet.structures.boxes import UPRIGHT
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import Prediction, ScoredBoxes


def turned_back(prediction: Prediction, turn: Turn | None) -> Prediction:
    """Given boxes keep their upright corners in UPRIGHT, and the extra 'turn' holds the degrees."""
    if not turn:
        return prediction
    back, given, found = turn.inverse, prediction.given, prediction.found
    if given is not None:
        given = replace(given, boxes=replace(given.boxes, extras={**given.boxes.extras, UPRIGHT: given.boxes.corners}))
    maps: dict[str, Any] = {
        name: _turned_maps(values, back)
        for name in ("mask", "mask_confidence", "mask_probabilities")
        if (values := getattr(prediction, name)) is not None
    }
    if found is not None:
        found = _turned_boxes(found, back)
        found = found.select((found.boxes.corners[:, 2:] > found.boxes.corners[:, :2]).all(1))
    extras = {**prediction.extras, "turn": turn.degrees}
    given = given and _turned_boxes(given, back)
    return replace(prediction, extras=extras, given=given, found=found, size=back.upright_size, **maps)


def _turned_maps(values: NDArray[Any], turn: Turn) -> NDArray[Any]:
    if values.ndim == 3:
        return np.stack([_turned_maps(each, turn) for each in values])
    return turn.mask(values.view(f"u{values.itemsize}")).view(values.dtype)  # OpenCV does not warp float16


def _turned_boxes(scored: ScoredBoxes, turn: Turn) -> ScoredBoxes:
    boxes = turn.boxes(scored.boxes)
    if masks := scored.masks:
        boxes = with_masks(boxes, [_turned_object(mask, turn) for mask in masks])
    return replace(scored, boxes=boxes)


def _turned_object(mask: ObjectMask, turn: Turn) -> ObjectMask:
    start = np.array([mask.left, mask.top])
    reach = bounds(turn.points(quads_of([*start, *(start + mask.shape[::-1])])))[0].clip(0, turn.upright_size[::-1] * 2)
    (left, top), (right, bottom) = np.floor(reach[:2]).astype(int).tolist(), np.ceil(reach[2:]).astype(int).tolist()
    pixels = np.zeros((bottom - top, right - left), np.uint8)
    if pixels.size and mask.area:
        matrix = np.c_[turn.matrix[:, :2], turn.points(start + 0.5) - 0.5 - (left, top)]
        cv2.warpAffine(mask.pixels().astype(np.uint8), matrix, pixels.shape[::-1], pixels, cv2.INTER_NEAREST)
    return ObjectMask.of(pixels.view(bool), left, top, turn.upright_size)
