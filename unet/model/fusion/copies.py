"""Changes of type and layout that torch makes in several passes, or in a slow one."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

from unet.model.fusion.launching import launch, result

_PIXELS, _SIDE = tl.constexpr(1024), tl.constexpr(64)  # of a program's block


def recolour(pixels: Tensor, low: float, high: float, colours: Tensor) -> Tensor:
    """B x H x W x C integers, of up to four channels, as fp32 images that run from 0 to 1, with `draw_colours`."""
    count, height, width, channels = pixels.shape
    out = result(torch.empty(pixels.shape, device=pixels.device))
    grid = triton.cdiv(height * width, _PIXELS.value), count
    sizes, scaling = (height * width, channels), (float(low), 1 / (high - low))
    launch(_recolour, grid, pixels.contiguous(), colours, out, *sizes, *scaling)
    return out.permute(0, 3, 1, 2)


def contiguous_fp32(features: Tensor) -> Tensor:
    """Of a channels-last map, whose gradient is channels-last again."""
    return _Transposed.apply(features.permute(0, 2, 3, 1).flatten(1, 2)).unflatten(2, features.shape[2:])


class _Transposed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        ctx.dtype = matrices.dtype
        return _transposed(matrices, torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _transposed(gradient, ctx.dtype)


def _transposed(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    count, rows, columns = matrices.shape
    out = result(matrices.new_empty(count, columns, rows, dtype=dtype))
    blocks = triton.cdiv(rows, _SIDE.value) * triton.cdiv(columns, _SIDE.value)
    launch(_transpose, (blocks, count), matrices.contiguous(), out, rows, columns)
    return out


@triton.jit
def _transpose(source: Value, out: Value, rows: Value, columns: Value) -> None:
    across = tl.cdiv(columns, _SIDE)
    row = (tl.program_id(0) // across * _SIDE + tl.arange(0, _SIDE))[:, None]
    column = (tl.program_id(0) % across * _SIDE + tl.arange(0, _SIDE))[None, :]
    start, inside = tl.program_id(1).to(tl.int64) * rows * columns, (row < rows) & (column < columns)
    tl.store(out + start + column * rows + row, tl.load(source + start + row * columns + column, inside), inside)


@triton.jit
def _recolour(
    source: Value, colours: Value, out: Value, pixels: Value, channels: Value, low: Value, scale: Value
) -> None:
    pixel, channel = (tl.program_id(0) * _PIXELS + tl.arange(0, _PIXELS))[:, None], tl.arange(0, 4)[None, :]
    at = (tl.program_id(1).to(tl.int64) * pixels + pixel) * channels + channel
    own, real = colours + tl.program_id(1) * 3 * channels + channel, channel < channels
    inside = (pixel < pixels) & real
    values = tl.where(inside, (tl.load(source + at, inside, 0).to(tl.float32) - low) * scale, 0.0)
    mean = tl.sum(values, 1)[:, None] / channels
    gain, of_mean, offset = tl.load(own, real), tl.load(own + channels, real), tl.load(own + 2 * channels, real)
    tl.store(out + at, values * gain + mean * of_mean + offset, inside)
