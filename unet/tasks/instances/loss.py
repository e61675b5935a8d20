"""The loss of objects' masks: cross-entropy plus Dice, on a grid of points around each true box."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unet.model.task import Loss
from unet.structures.batch import Batch
from unet.structures.boxes import NO_BOXES, TO_ORIGINAL
from unet.structures.object_masks import has_mask, masks_of, to_window
from unet.structures.records import Sample
from unet.tasks.instances.head import TRAINED_BOXES, InstanceOutputs, grid_points, sample_points, trained_boxes, widened

_SIDE = 40  # points along each side of the grid. They are exact, and augmentation moves them about
_WEIGHT = 2.0


def target_regions(boxes: Tensor) -> Tensor:
    return widened(boxes, share=0.15, pixels=1.5)


def mask_targets(sample: Sample, rows: int = TRAINED_BOXES, side: int = _SIDE) -> dict[str, np.ndarray]:
    """For the first `rows` boxes: whether each has a mask, and that mask from 0 to 255 at the points of its grid."""
    boxes = sample.boxes or NO_BOXES
    boxes = boxes.select(np.arange(min(len(boxes), rows)))
    values, outlined = np.zeros((rows, side, side), np.uint8), np.zeros(rows, bool)
    outlined[: len(boxes)] = has_mask(boxes)
    regions = target_regions(torch.from_numpy(boxes.corners)).tolist()
    for row, (mask, (left, top, right, bottom)) in enumerate(zip(masks_of(boxes), regions, strict=True)):
        if mask is not None and mask.area:
            across, down = (right - left) / side, (bottom - top) / side
            from_grid = np.array([[across, 0, left + across / 2], [0, down, top + down / 2], [0, 0, 1]])
            matrix = (to_window(mask, boxes.extras[TO_ORIGINAL][row]) @ from_grid)[:2] - (0, 0, 0.5)
            pixels = np.multiply(mask.pixels(), np.uint8(255), order="C")
            values[row] = cv2.warpAffine(pixels, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return {"object_masks": values, "outlined": outlined}


class InstanceLoss(Loss):
    def total(self, batch: Batch) -> Tensor:
        return batch.targets["outlined"].sum()

    def forward(self, outputs: InstanceOutputs, batch: Batch) -> Tensor:
        count = min(batch.boxes.shape[1], TRAINED_BOXES)
        points = grid_points(target_regions(trained_boxes(batch)), _SIDE)
        start, end = outputs.regions[:, :count, None, None].split(2, -1)
        in_region = (points - start) / (end - start).clamp(min=1) * 2 - 1
        blends = outputs.blends[:, :count].flatten(0, 1).float()
        blends = F.grid_sample(blends, in_region.flatten(0, 1), padding_mode="border", align_corners=False)
        blends = blends.unflatten(0, points.shape[:2]).transpose(1, 2)
        logits = (blends[:, :-1] * sample_points(outputs.bases, points)).sum(1) + blends[:, -1]

        height, width = batch.images.shape[1:3]
        x, y = points.unbind(-1)
        counted = (in_region.abs() <= 1).all(-1) & (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
        truth, predicted = batch.targets["object_masks"][:, :count] / 255 * counted, logits.sigmoid() * counted
        cross_entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none") * counted
        cross_entropy = cross_entropy.sum((2, 3)) / counted.sum((2, 3)).clamp(min=1)
        dice = (predicted - truth).square().sum((2, 3)) / (predicted.square() + truth.square()).sum((2, 3)).clamp(min=1)
        return _WEIGHT * ((cross_entropy + dice) * batch.targets["outlined"][:, :count]).sum()
