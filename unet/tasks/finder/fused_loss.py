"""The assignment and the losses of the sides as two Triton kernels, in place of some three hundred of torch's.

A program takes one box. Lengths are distances from a cell's centre, in strides, as cells x (before, after).
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

from unet.model.fusion.launching import launch
from unet.structures.batch import Batch
from unet.tasks.finder import assignment
from unet.tasks.finder.head import DISTANCES, STRIDES, FinderOutputs

_BINS, _FINEST, _LEVELS = tl.constexpr(len(DISTANCES)), tl.constexpr(STRIDES[0]), tl.constexpr(len(STRIDES))
_REACH, _CHOSEN = tl.constexpr(assignment.REACH), tl.constexpr(assignment.CELLS_PER_BOX)
_SIDE = tl.constexpr(triton.next_power_of_2(2 * assignment.REACH + 1))  # of a window, padded as Triton needs
_CANDIDATES = tl.constexpr(triton.next_power_of_2(len(STRIDES)) * _SIDE.value**2)
_SLOTS = tl.constexpr(triton.next_power_of_2(assignment.CELLS_PER_BOX))

kernel = triton.jit(do_not_specialize=["per_image", "count", "height", "width"])


def scores_and_side_loss(finder: FinderOutputs, batch: Batch, weights: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """As the plain one in `loss`. The `weights` are of GIoU and of the distribution loss."""
    return _SideLoss.apply(finder.side_logits, finder, batch, weights)


class _SideLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, finder: FinderOutputs, batch: Batch, weights: tuple[float, float]
    ) -> tuple[Tensor, Tensor]:
        boxes, (images, count) = batch.boxes.contiguous(), finder.score_logits.shape
        grid = (images * boxes.shape[1],)
        chosen, losses = boxes.new_zeros(*grid, 3, _SLOTS.value), boxes.new_zeros(grid)
        best, scores, gradient = (boxes.new_zeros(shape) for shape in ((images, count), (images, count), logits.shape))
        shared = logits.contiguous(), finder.cells, finder.distances, boxes, boxes.shape[1], count, chosen, best
        own = finder.score_logits.contiguous(), batch.valid.contiguous(), *batch.images.shape[1:3]
        launch(_choose, grid, *shared, *own, warps=8)
        launch(_side_losses, grid, *shared, *weights, scores, losses, gradient)
        ctx.dtype = logits.dtype
        ctx.save_for_backward(gradient)
        ctx.mark_non_differentiable(scores)
        ctx.set_materialize_grads(False)
        return scores, losses.sum()

    @staticmethod
    def backward(ctx: Any, _: None, of_loss: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = ctx.saved_tensors
        return torch.mul(gradient, of_loss, out=torch.empty_like(gradient, dtype=ctx.dtype)), None, None, None


@triton.jit
def _bins(row: Value, axis: tl.constexpr) -> Value:
    """The offsets of these cells' logits: cells x 2 x bins."""
    sides = axis + 2 * tl.arange(0, 2)
    return (row.to(tl.int64)[:, None, None] * 4 + sides[None, :, None]) * _BINS + tl.arange(0, _BINS)[None, None, :]


@triton.jit
def _along(
    axis: tl.constexpr,
    logits: Value,
    cells: Value,
    distances: Value,
    box: Value,
    cell: Value,
    first: Value,
    used: Value,
) -> tuple[Value, Value, Value]:
    """The log probabilities of the bins, the predicted distances and the true ones. `first` is the image's cell 0."""
    values = tl.load(logits + _bins(first + cell, axis), used[:, None, None], 0.0).to(tl.float32)
    values -= tl.max(values, 2, keep_dims=True)
    values -= tl.log(tl.sum(tl.exp(values), 2, keep_dims=True))
    predicted = tl.sum(tl.exp(values) * tl.load(distances + tl.arange(0, _BINS))[None, None, :], 2)
    centre, stride = tl.load(cells + 3 * cell + axis, used, 0.0), tl.load(cells + 3 * cell + 2, used, 1.0)
    after = tl.arange(0, 2)[None, :]
    return values, predicted, (tl.load(box + axis + 2 * after) - centre[:, None]) * (2 * after - 1) / stride[:, None]


@triton.jit
def _length(distances: Value) -> Value:
    return tl.maximum(tl.sum(distances, 1), 0.0)


@triton.jit
def _overlap_and_union(x: Value, true_x: Value, y: Value, true_y: Value) -> tuple[Value, Value]:
    overlap = _length(tl.minimum(x, true_x)) * _length(tl.minimum(y, true_y))
    return overlap, tl.maximum(_length(x) * _length(y) + _length(true_x) * _length(true_y) - overlap, 1e-6)


@triton.jit
def _window(start: Value, end: Value, stride: Value, place: Value, cells: Value) -> tuple[Value, Value]:
    start, end, offset = start / stride, end / stride, place - _REACH
    index = ((start + end) / 2).to(tl.int32) + offset
    inside = ((index + 0.5 > start) & (index + 0.5 < end)) | (offset == 0)
    return index, inside & (offset <= _REACH) & (index >= 0) & (index < cells)


@kernel
def _choose(
    logits: Value,
    cells: Value,
    distances: Value,
    boxes: Value,
    per_image: Value,
    count: Value,
    chosen: Value,
    best: Value,
    score_logits: Value,
    valid: Value,
    height: Value,
    width: Value,
) -> None:
    """Leaves the box's cells with their IoU and alignment in `chosen`, and each cell's highest IoU in `best`."""
    own, place = tl.program_id(0), tl.arange(0, _CANDIDATES)
    box, first, level = boxes + 4 * own, own // per_image * count, place // (_SIDE * _SIDE)
    stride = (level * 0 + _FINEST) << level
    rows, columns = height // stride, width // stride
    column, across = _window(tl.load(box), tl.load(box + 2), stride, place % _SIDE, columns)
    row, down = _window(tl.load(box + 1), tl.load(box + 3), stride, place // _SIDE % _SIDE, rows)
    # Each level has a quarter of the cells of the one before.
    cell = (height // _FINEST * (width // _FINEST) - rows * columns) * 4 // 3 + row * columns + column
    used = across & down & (level < _LEVELS) & (tl.load(valid + own + place * 0) != 0)
    _, x, true_x = _along(0, logits, cells, distances, box, cell, first, used)
    _, y, true_y = _along(1, logits, cells, distances, box, cell, first, used)
    overlap, union = _overlap_and_union(x, true_x, y, true_y)
    iou = tl.where(overlap / union > 1e-6, overlap / union, 1e-6)
    score = tl.load(score_logits + first + cell, used, 0.0).to(tl.float32)
    alignment = 0.5 * (tl.minimum(score, 0.0) - tl.log(1 + tl.exp(-tl.abs(score)))) + 6 * tl.log(iou)
    slot = place * 0 + _SLOTS
    for rank in range(_CHOSEN):
        is_left = used & (slot == _SLOTS)
        slot = tl.where(is_left & (place == tl.argmax(tl.where(is_left, alignment, -float("inf")), 0)), rank, slot)
    out, is_chosen = chosen + own * 3 * _SLOTS + slot, slot < _SLOTS
    tl.store(out, cell.to(tl.float32), is_chosen)
    tl.store(out + _SLOTS, iou, is_chosen)
    tl.store(out + 2 * _SLOTS, alignment, is_chosen)
    tl.atomic_max(best + first + cell, iou, is_chosen, sem="relaxed")


@triton.jit
def _passed(distances: Value, true: Value, bins: Value) -> Value:
    """How far the true distance lies from each of these bins towards the next, from 0 to 1."""
    is_inner = (bins >= 0) & (bins < _BINS - 1)
    low, high = tl.load(distances + bins, is_inner, 0.0), tl.load(distances + bins + 1, is_inner, 1.0)
    share = tl.minimum(tl.maximum((true[:, :, None] - low) / (high - low), 0.0), 1.0)
    return tl.where(is_inner, share, tl.where(bins < 0, 1.0, 0.0))


@triton.jit
def _distribution_loss_and_gradient(
    logs: Value,
    own: Value,
    true: Value,
    other: Value,
    true_other: Value,
    slopes: Value,
    distances: Value,
    weight: Value,
) -> tuple[Value, Value]:
    """Along one axis. The gradient is of both losses. `slopes` are GIoU's, by the area, the overlap and the hull."""
    bins = tl.arange(0, _BINS)[None, None, :]
    target = _passed(distances, true, bins - 1) - _passed(distances, true, bins)
    by_area = slopes[0] * _length(other) * (_length(own) > 0)
    by_overlap = slopes[1] * _length(tl.minimum(other, true_other)) * (_length(tl.minimum(own, true)) > 0)
    by_hull = slopes[2] * _length(tl.maximum(other, true_other))
    of_own = by_area[:, None] + tl.where(own < true, by_overlap[:, None], by_hull[:, None])
    gradient = tl.exp(logs) * (tl.load(distances + bins) - own[:, :, None]) * of_own[:, :, None]
    return -weight * tl.sum(tl.sum(target * logs, 2), 1), gradient + weight * (tl.exp(logs) - target)


@kernel
def _side_losses(
    logits: Value,
    cells: Value,
    distances: Value,
    boxes: Value,
    per_image: Value,
    count: Value,
    chosen: Value,
    best: Value,
    giou_weight: Value,
    distribution_weight: Value,
    scores: Value,
    losses: Value,
    gradient: Value,
) -> None:
    own = tl.program_id(0)
    box, first, slots = boxes + 4 * own, own // per_image * count, chosen + own * 3 * _SLOTS + tl.arange(0, _SLOTS)
    cell, iou, alignment = tl.load(slots).to(tl.int32), tl.load(slots + _SLOTS), tl.load(slots + 2 * _SLOTS)
    won = (iou > 0) & (iou >= tl.load(best + first + cell) * (1 - 1e-5))
    alignment = tl.where(won, alignment, -1e4)
    relative = tl.exp(alignment - tl.max(alignment)) * won
    tl.atomic_max(scores + first + cell, relative * tl.max(iou * won), won, sem="relaxed")
    share = relative / tl.maximum(tl.sum(relative), 1.0)

    x_logs, x, true_x = _along(0, logits, cells, distances, box, cell, first, iou > 0)
    y_logs, y, true_y = _along(1, logits, cells, distances, box, cell, first, iou > 0)
    overlap, union = _overlap_and_union(x, true_x, y, true_y)
    hull = tl.maximum(_length(tl.maximum(x, true_x)) * _length(tl.maximum(y, true_y)), 1e-6)
    by_union = giou_weight * (overlap / union / union - 1 / hull)
    slopes = by_union, -giou_weight / union - by_union, giou_weight * union / hull / hull
    weight = distribution_weight / 4  # for each side
    x_loss, of_x = _distribution_loss_and_gradient(x_logs, x, true_x, y, true_y, slopes, distances, weight)
    y_loss, of_y = _distribution_loss_and_gradient(y_logs, y, true_y, x, true_x, slopes, distances, weight)
    tl.store(losses + own, tl.sum(share * (giou_weight * (2 - overlap / union - union / hull) + x_loss + y_loss)))
    tl.atomic_add(gradient + _bins(first + cell, 0), of_x * share[:, None, None], won[:, None, None], sem="relaxed")
    tl.atomic_add(gradient + _bins(first + cell, 1), of_y * share[:, None, None], won[:, None, None], sem="relaxed")
