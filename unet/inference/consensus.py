"""What several views of one image agree on, which is more often right than any one of them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from unet.data.pseudo_labels import PseudoLabels
from unet.structures.boxes import NO_BOXES, Boxes, box_iou
from unet.structures.object_masks import MASKS, ObjectMask, with_masks
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Size
from unet.structures.records import Mask

SURE_CLASS = 0.5  # the mean probability of a box's class
UNSURE_BOX = 0.5  # of the model's threshold: a box from here up to it is neither an object nor background
_SAME_OBJECT_IOU = 0.5


def consensus(views: Sequence[Prediction], size: Size, threshold: float) -> PseudoLabels:
    """`threshold` is the model's own. The views hold the boxes that score `UNSURE_BOX` times as much."""
    pixels = (None, None) if views[0].mask is None else _agreed_mask(views)
    found = [view.found for view in views if view.found is not None]
    return PseudoLabels(size, *pixels, *(_agreed_boxes(found, size, threshold) if found else (None, NO_BOXES)))


def _agreed_mask(views: Sequence[Prediction]) -> tuple[Mask, NDArray[np.float32]]:
    """Each pixel's class and the mean confidence in it, with 0 for a view that chose another.

    Unlike a mean of probabilities, this vote needs no memory for each class.
    """
    masks = [np.ascontiguousarray(view.mask) for view in views]
    # torch widens half precision several times as fast as numpy.
    confidences = [torch.from_numpy(np.ascontiguousarray(view.mask_confidence)).float().numpy() for view in views]
    agreed, highest = masks[0].copy(), np.zeros(masks[0].shape, np.float32)
    for mask in masks:
        support = sum(confidence * (other == mask) for other, confidence in zip(masks, confidences, strict=True))
        np.copyto(agreed, mask, where=support > highest)
        np.maximum(highest, support, out=highest)
    return agreed, highest / len(views)


def _agreed_boxes(views: Sequence[ScoredBoxes], size: Size, threshold: float) -> tuple[Boxes, Boxes]:
    """The sure boxes, and the unsure ones. A view that misses an object gives it a score of 0."""
    boxes = Boxes.concatenate([view.boxes for view in views])
    if not boxes:
        return NO_BOXES, NO_BOXES
    scores, probabilities = np.concatenate([v.scores for v in views]), np.concatenate([v.probabilities for v in views])
    objects = _objects(boxes.corners, scores, np.repeat(np.arange(len(views)), [len(view.scores) for view in views]))
    corners = [np.average(boxes.corners[rows], 0, scores[rows]) for rows in objects]
    classes = np.array([scores[rows] @ probabilities[rows] / scores[rows].sum() for rows in objects])
    agreed = Boxes.of(corners, classes.argmax(1) if classes.size else None)
    mean_scores = np.array([scores[rows].sum() for rows in objects]) / len(views)
    is_sure = (mean_scores >= threshold) & (classes.max(1) >= SURE_CLASS if classes.size else True)
    sure = agreed.select(is_sure)
    if MASKS in boxes.extras:
        members = (objects[index] for index in np.flatnonzero(is_sure))
        sure = with_masks(sure, [_agreed_outline(boxes.extras[MASKS][rows], scores[rows], size) for rows in members])
    return sure, agreed.select(~is_sure & (mean_scores >= UNSURE_BOX * threshold))


def _objects(corners: NDArray[np.float32], scores: NDArray[np.float32], views: NDArray[np.intp]) -> list[list[int]]:
    """The rows of each object, the surest first: at most one from each view, the nearest."""
    is_free, objects = np.ones(len(scores), bool), []
    for first in np.argsort(-scores, kind="stable").tolist():
        if is_free[first]:
            overlaps = box_iou(corners[first, None], corners)[0] * is_free
            near = np.flatnonzero(overlaps > _SAME_OBJECT_IOU)
            nearest = {views[row]: row for row in near[np.argsort(overlaps[near], kind="stable")].tolist()}
            objects.append(list((nearest | {views[first]: first}).values()))
            is_free[objects[-1]] = False
    return objects


def _agreed_outline(masks: NDArray[np.object_], scores: NDArray[np.float32], size: Size) -> ObjectMask:
    top, left = np.min([(mask.top, mask.left) for mask in masks], 0).tolist()
    bottom, right = np.max([[side.stop for side in mask.window] for mask in masks], 0).tolist()
    votes = np.zeros((bottom - top, right - left), np.float32)
    for mask, score in zip(masks, scores, strict=True):
        votes[mask.top - top :, mask.left - left :][: mask.shape[0], : mask.shape[1]] += score * mask.pixels()
    return ObjectMask.of(votes > scores.sum() / 2, left, top, size)
