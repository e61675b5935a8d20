"""Changes of type, size and layout that torch makes in several passes, or in a slow one."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

from unet.model.fusion.launching import launch, result

_PIXELS, _SIDE = tl.constexpr(256), tl.constexpr(64)  # of a program's block
_ELEMENTS = tl.constexpr(1024)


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


def add_to(total: Tensor, values: Tensor) -> None:
    """`total.add_(values)`, for a dense fp32 total. torch is slow to mix types."""
    order = total.dim_order()
    flat = total.permute(order).view(-1), values.permute(order).reshape(-1)
    launch(_add, (triton.cdiv(total.numel(), _ELEMENTS.value),), *flat, total.numel())


def doubled(coarse: Tensor, skip: Tensor) -> Tensor:
    """`skip` plus `coarse` at twice its size, for channels-last maps."""
    return _Doubled.apply(coarse.permute(0, 2, 3, 1), skip.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def blocks(images: Tensor, dtype: torch.dtype) -> Tensor:
    """B x C x H x W images, of up to four channels, as a channels-last map of 4 x 4 x 4 blocks, with no gradient."""
    count, channels, height, width = images.shape
    out = result(images.new_empty(count, height // 4, width // 4, 64, dtype=dtype))
    pixels = images.permute(0, 2, 3, 1).contiguous()
    launch(_blocks, (count * height // 4, triton.cdiv(width * 16, _ELEMENTS.value)), pixels, out, width, channels)
    return out.permute(0, 3, 1, 2)


class _Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coarse: Tensor, skip: Tensor) -> Tensor:
        count, height, width, channels = ctx.shape = coarse.shape
        ctx.grid, out = (count * height, triton.cdiv(width * channels, _ELEMENTS.value)), coarse.new_empty(skip.shape)
        launch(_double, ctx.grid, coarse.contiguous(), skip.contiguous(), result(out), width, channels)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        of_coarse = gradient.new_empty(ctx.shape)
        launch(_halve, ctx.grid, gradient.contiguous(), of_coarse, *ctx.shape[2:])
        return of_coarse, gradient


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


@triton.jit
def _add(total: Value, values: Value, count: Value) -> None:
    at = tl.program_id(0).to(tl.int64) * _ELEMENTS + tl.arange(0, _ELEMENTS)
    tl.store(total + at, tl.load(total + at, at < count) + tl.load(values + at, at < count).to(tl.float32), at < count)


@triton.jit(do_not_specialize=["width"])
def _blocks(pixels: Value, out: Value, width: Value, channels: Value) -> None:
    """A program has a part of a row of blocks."""
    row, at = tl.program_id(0).to(tl.int64), tl.program_id(1) * _ELEMENTS + tl.arange(0, _ELEMENTS)
    y, x, channel = 4 * row + at // 16 % 4, at // 64 * 4 + at // 4 % 4, at % 4
    values = tl.load(pixels + (y * width + x) * channels + channel, (at < width * 16) & (channel < channels), 0.0)
    tl.store(out + row * width * 16 + at, values, at < width * 16)


@triton.jit
def _coarse_and_fine(width: Value, channels: Value) -> tuple[Value, Value, Value]:
    """A program has a part of a coarse row: its offsets, those of the first of their four pixels, and which exist."""
    start, at = tl.program_id(0).to(tl.int64) * width * channels, tl.program_id(1) * _ELEMENTS + tl.arange(0, _ELEMENTS)
    return start + at, 4 * start + at + at // channels * channels, at < width * channels


@triton.jit(do_not_specialize=["width"])
def _double(coarse: Value, skip: Value, out: Value, width: Value, channels: Value) -> None:
    at, first, inside = _coarse_and_fine(width, channels)
    values = tl.load(coarse + at, inside).to(tl.float32)
    for pixel in tl.static_range(4):
        own = first + (pixel // 2 * 2 * width + pixel % 2) * channels
        tl.store(out + own, values + tl.load(skip + own, inside).to(tl.float32), inside)


@triton.jit(do_not_specialize=["width"])
def _halve(fine: Value, out: Value, width: Value, channels: Value) -> None:
    at, first, inside = _coarse_and_fine(width, channels)
    total = tl.zeros((_ELEMENTS,), tl.float32)
    for pixel in tl.static_range(4):
        total += tl.load(fine + first + (pixel // 2 * 2 * width + pixel % 2) * channels, inside).to(tl.float32)
    tl.store(out + at, total, inside)
