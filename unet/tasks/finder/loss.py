"""The finder's loss: soft-target cross-entropy on scores, with GIoU and a distribution loss on sides."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from unet.model.fusion import fused
from unet.model.task import Loss
from unet.structures.batch import Batch
from unet.structures.preprocessing import Size
from unet.structures.records import Sample
from unet.tasks.finder.assignment import assign
from unet.tasks.finder.head import STRIDES, FinderOutputs
from unet.tasks.finder.overlap import paired_iou

# A box's target scores add up to about 4. A constant in place of their real sum lets a batch be split exactly.
_SCORE_WEIGHT = 0.25
_GIOU_WEIGHT = 2.5
_DISTRIBUTION_WEIGHT = 0.5


def loss_mask(sample: Sample, canvas: Size) -> NDArray[np.bool_]:
    """H/8 x W/8: where a missing box means that there is none. False in crowds and in unlabelled images."""
    cells = np.full((canvas[0] // STRIDES[0], canvas[1] // STRIDES[0]), sample.boxes is not None)
    corners = sample.crowd.corners.clip(0) / STRIDES[0]
    for left, top, right, bottom in np.hstack([corners[:, :2], np.ceil(corners[:, 2:])]).astype(int):
        cells[top:bottom, left:right] = False
    return cells


class FinderLoss(Loss):
    def total(self, batch: Batch) -> Tensor:
        """The boxes. An image labelled as empty counts as one, or a batch of them would have nothing to divide by."""
        return torch.maximum(batch.valid.sum(1), batch.targets["detection_loss_mask"].flatten(1).any(1)).sum()

    def forward(self, finder: FinderOutputs, batch: Batch) -> Tensor:
        if fused():
            from unet.tasks.finder.fused_loss import scores_and_side_loss

            scores, side_loss = scores_and_side_loss(finder, batch, (_GIOU_WEIGHT, _DISTRIBUTION_WEIGHT))
        else:
            scores, side_loss = _scores_and_side_loss(finder, batch)
        score_losses = F.binary_cross_entropy_with_logits(finder.score_logits.float(), scores, reduction="none")
        counted = _on_all_levels(batch.targets["detection_loss_mask"]) | (scores > 0)
        return _SCORE_WEIGHT * (score_losses * counted).sum() + side_loss


def _scores_and_side_loss(finder: FinderOutputs, batch: Batch) -> tuple[Tensor, Tensor]:
    """The score that each cell should give, and the loss of the sides in the cells that answer for a box."""
    assignment = assign(finder, batch.boxes, batch.valid, *batch.images.shape[1:3])
    index = assignment.cells.flatten(1)
    side_logits = finder.side_logits.gather(1, index[..., None, None].expand(-1, -1, *finder.side_logits.shape[2:]))
    chosen = FinderOutputs(finder.score_logits, side_logits.float(), finder.cells[index], finder.distances)
    boxes = batch.boxes[:, :, None].expand(*assignment.cells.shape, 4).flatten(1, 2)
    losses = _GIOU_WEIGHT * (1 - paired_iou(chosen.corners(), boxes)[1])
    losses = losses + _DISTRIBUTION_WEIGHT * _distribution_loss(chosen, boxes)
    return assignment.scores, (losses * assignment.shares.flatten(1)).sum()


def _on_all_levels(finest: Tensor) -> Tensor:
    """B x cells, from the map of the finest level."""
    steps = [stride // STRIDES[0] for stride in STRIDES]
    return torch.cat([finest[:, step // 2 :: step, step // 2 :: step].flatten(1) for step in steps], 1)


def _distribution_loss(chosen: FinderOutputs, boxes: Tensor) -> Tensor:
    """Cross-entropy against the two distances on either side of the true one, weighted to average to it."""
    centres, strides = chosen.cells[..., :2], chosen.cells[..., 2:]
    sides = torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1) / strides
    passed = ((sides[..., None] - chosen.distances[:-1]) / chosen.distances.diff()).clamp(0, 1)
    target = F.pad(passed, (1, 0), value=1.0) - F.pad(passed, (0, 1))
    return -(target * chosen.side_logits.log_softmax(-1)).sum(-1).mean(-1)
