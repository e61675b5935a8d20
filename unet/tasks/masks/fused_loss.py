"""The mask loss's passes over the pixels as two Triton kernels: one forward and one backward."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

from unet.model.fusion.launching import launch, result
from unet.structures import records

_IGNORE = tl.constexpr(records.IGNORE)
_LOGITS = tl.constexpr(512)  # of a block
_PROGRAMS = 2048

kernel = triton.jit(do_not_specialize=["pixels", "classes"])


def class_sums(logits: Tensor, offsets: Tensor, masks: Tensor) -> Tensor:
    """As the plain one in `loss`."""
    return _ClassSums.apply(logits.permute(0, 2, 3, 1), offsets, masks)


class _ClassSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, offsets: Tensor, masks: Tensor) -> Tensor:
        inputs, (images, height, width, classes) = (logits.contiguous(), offsets, masks.contiguous()), logits.shape
        columns = triton.next_power_of_2(classes)
        parts = min(triton.cdiv(height * width * columns, _LOGITS.value), triton.cdiv(_PROGRAMS, images))
        ctx.grid, ctx.sizes = (images, parts), (height * width, classes, columns)
        ctx.save_for_backward(*inputs)
        sums = result(offsets.new_empty(images, parts, 4, classes))
        launch(_sums, ctx.grid, *inputs, *ctx.sizes, sums)
        return sums.sum(1)

    @staticmethod
    def backward(ctx: Any, of_sums: Tensor) -> tuple[Tensor, None, None]:
        inputs = ctx.saved_tensors
        of_logits = torch.empty_like(inputs[0])
        launch(_gradient, ctx.grid, *inputs, *ctx.sizes, of_sums.contiguous(), of_logits)
        return of_logits, None, None


@triton.jit
def _block(
    logits: Value, offsets: Value, masks: Value, pixels: Value, classes: Value, columns: tl.constexpr, block: Value
) -> tuple[Value, ...]:
    """As pixels x classes: log probabilities, the truth, what has a label, and the logits' places and which exist."""
    pixel, column = block * (_LOGITS // columns) + tl.arange(0, _LOGITS // columns)[:, None], tl.arange(0, columns)
    row, real = tl.program_id(0).to(tl.int64) * pixels + pixel, column[None, :] < classes
    at, inside = row * classes + column[None, :], (pixel < pixels) & real
    values = tl.load(logits + at, inside, 0.0).to(tl.float32) + tl.load(offsets + column[None, :], real, -1e30)
    values -= tl.max(values, 1, keep_dims=True)
    values -= tl.log(tl.sum(tl.exp(values), 1, keep_dims=True))
    label = tl.load(masks + row, pixel < pixels, _IGNORE)
    return values, ((label == column[None, :]) & real).to(tl.float32), (label != _IGNORE).to(tl.float32), at, inside


@kernel
def _sums(
    logits: Value, offsets: Value, masks: Value, pixels: Value, classes: Value, columns: tl.constexpr, sums: Value
) -> None:
    areas = tl.zeros((_LOGITS // columns, columns), tl.float32)
    losses, overlaps, predicted = areas, areas, areas
    for block in range(tl.program_id(1), tl.cdiv(pixels, _LOGITS // columns), tl.num_programs(1)):
        logs, truth, labelled, _at, _inside = _block(logits, offsets, masks, pixels, classes, columns, block)
        areas += truth
        losses -= logs * truth
        overlaps += tl.exp(logs) * truth
        predicted += tl.exp(logs) * labelled
    column = tl.arange(0, columns)
    own = sums + (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * 4 * classes + column
    tl.store(own, tl.sum(areas, 0), column < classes)
    tl.store(own + classes, tl.sum(losses, 0), column < classes)
    tl.store(own + 2 * classes, tl.sum(overlaps, 0), column < classes)
    tl.store(own + 3 * classes, tl.sum(predicted, 0), column < classes)


@kernel
def _gradient(
    logits: Value,
    offsets: Value,
    masks: Value,
    pixels: Value,
    classes: Value,
    columns: tl.constexpr,
    of_sums: Value,
    of_logits: Value,
) -> None:
    column = tl.arange(0, columns)[None, :]
    own, real = of_sums + tl.program_id(0) * 4 * classes + column, column < classes
    of_losses, of_overlaps = tl.load(own + classes, real, 0.0), tl.load(own + 2 * classes, real, 0.0)
    of_predicted = tl.load(own + 3 * classes, real, 0.0)
    for block in range(tl.program_id(1), tl.cdiv(pixels, _LOGITS // columns), tl.num_programs(1)):
        logs, truth, labelled, at, inside = _block(logits, offsets, masks, pixels, classes, columns, block)
        of_logs = tl.exp(logs) * (of_overlaps * truth + of_predicted * labelled) - of_losses * truth
        tl.store(of_logits + at, of_logs - tl.exp(logs) * tl.sum(of_logs, 1, keep_dims=True), inside)
