"""Which of the finder's cells answer for which box: task-aligned assignment (Feng et al., 2021).

Each box considers a fixed window of cells around its centre, so the cost grows with boxes, not boxes x cells.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unet.tasks.finder.head import STRIDES, FinderOutputs
from unet.tasks.finder.overlap import paired_iou

CELLS_PER_BOX = 10
REACH = 3  # cells to each side of the centre, on each level


class Assignment(NamedTuple):
    cells: Tensor  # B x N x CELLS_PER_BOX
    shares: Tensor  # the same shape: how much each cell counts for its box. They add up to 1, or to 0 for padding.
    scores: Tensor  # B x all cells: the score that each should give


@torch.no_grad()
def assign(finder: FinderOutputs, boxes: Tensor, valid: Tensor, height: int, width: int) -> Assignment:
    cells, usable = _candidates(boxes, height, width)
    usable = usable & valid[..., None]
    images = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    ious = paired_iou(finder.corners()[images, cells], boxes[:, :, None])[0].clamp(min=1e-6)
    # score^0.5 x IoU^6, as a logarithm because it underflows.
    alignment = 0.5 * F.logsigmoid(finder.score_logits.float())[images, cells] + 6 * ious.log()
    alignment, best = alignment.masked_fill(~usable, -1e4).topk(CELLS_PER_BOX, sorted=False)
    cells, ious = cells.gather(-1, best), (ious * usable).gather(-1, best)

    def highest_per_cell(values: Tensor) -> Tensor:
        empty = torch.zeros_like(finder.score_logits, dtype=torch.float32)
        return empty.scatter_reduce(1, cells.flatten(1), values.flatten(1), "amax")

    # A cell that several boxes want goes to the one that it fits best. The margin absorbs a compiler's rounding.
    won = (ious > 0) & (ious >= highest_per_cell(ious)[images, cells] * (1 - 1e-5))
    alignment = alignment.masked_fill(~won, -1e4)
    relative = (alignment - alignment.amax(-1, keepdim=True)).exp() * won
    scores = highest_per_cell(relative * (ious * won).amax(-1, keepdim=True))
    return Assignment(cells, relative / relative.sum(-1, keepdim=True).clamp(min=1), scores)


def _candidates(boxes: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each box's window of cells on every level, and which of them lie inside the box."""
    strides = (STRIDES[0] * 2 ** torch.arange(len(STRIDES), device=boxes.device))[:, None]
    rows, columns = height // strides, width // strides
    level_starts = (rows * columns).cumsum(0) - rows * columns
    offsets = torch.arange(-REACH, REACH + 1, device=boxes.device)

    def window(start: Tensor, end: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        start, end = start[..., None, None] / strides, end[..., None, None] / strides
        index = ((start + end) / 2).long() + offsets
        # The middle cell always counts, so that a thin box has one.
        inside = ((index + 0.5 > start) & (index + 0.5 < end)) | (offsets == 0)
        clamped = index.clamp(min=0).minimum(count - 1)
        return clamped, inside & (clamped == index)

    x, x_inside = window(boxes[..., 0], boxes[..., 2], columns)
    y, y_inside = window(boxes[..., 1], boxes[..., 3], rows)
    cells = (level_starts + y * columns)[..., None] + x[..., None, :]
    return cells.flatten(2), (y_inside[..., None] & x_inside[..., None, :]).flatten(2)
