"""Triton kernels for BatchNorm in training, with what follows it: a gate, a shortcut, a ReLU, or a stem's pooling.

A map is a matrix with a row for each pixel. A program takes some of its channels and every so many blocks of its rows.
One kernel leaves each program's sums, and the next adds them up, so the results do not depend on timing.
Options are arguments and not constants, because each variant of a kernel would take a second to compile.
A loop's stages load blocks ahead. Those of fp32 maps must fit in the 99 KB of shared memory that smaller GPUs have.
"""

from __future__ import annotations

import triton
import triton.language as tl
from triton.language import tensor as Value

CHANNELS = tl.constexpr(32)  # of a program
MOST_PARTS = tl.constexpr(128)  # programs that share the rows
# Rows of a block: fewer where a kernel holds more maps in its registers.
ROWS, BACKWARD_ROWS, POOLED_ROWS = tl.constexpr(256), tl.constexpr(128), tl.constexpr(64)

_SIZES = ["rows", "count", "pixels", "height", "width", "adds", "gated", "twinned", "passes"]
kernel = triton.jit(do_not_specialize=_SIZES)


@triton.jit
def _columns(channels: Value) -> tuple[Value, Value]:
    columns = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    return columns, columns < channels


@triton.jit
def _block(row: Value, rows: Value, channels: Value) -> tuple[Value, Value]:
    """The offsets of this program's channels in these rows, and which exist."""
    columns, real = _columns(channels)
    return row.to(tl.int64)[:, None] * channels + columns[None, :], (row < rows)[:, None] & real[None, :]


@triton.jit
def _from_the_end(row: Value, rows: Value) -> Value:
    """The end of a map that was just written is still in the cache. The next kernel then finds its start there."""
    return tl.where(row < rows, rows - 1 - row, rows)


@triton.jit
def _load(pointer: Value, wanted: Value) -> Value:
    return tl.load(pointer, wanted, 0.0).to(tl.float32)


@triton.jit
def _rows(pointer: Value, row: Value, rows: Value, channels: Value) -> Value:
    at, inside = _block(row, rows, channels)
    return _load(pointer + at, inside)


@triton.jit
def _leave_sums(sums: Value, first: Value, second: Value, channels: Value) -> None:
    columns, real = _columns(channels)
    own = sums + tl.program_id(1) * 2 * channels + columns
    tl.store(own, tl.sum(first, 0), real)
    tl.store(own + channels, tl.sum(second, 0), real)


@triton.jit
def _totals(sums: Value, channels: Value) -> tuple[Value, Value]:
    at, inside = _block(tl.arange(0, MOST_PARTS) * 2, tl.num_programs(1) * 2, channels)
    return tl.sum(_load(sums + at, inside), 0), tl.sum(_load(sums + at + channels, inside), 0)


@triton.jit
def _saved(saved: Value, channels: Value) -> tuple[Value, Value, Value, Value]:
    """The mean, 1 over the deviation, the weight and the bias, each as a row."""
    columns, real = _columns(channels)
    own, real = (saved + columns)[None, :], real[None, :]
    return (
        _load(own, real),
        _load(own + channels, real),
        _load(own + 2 * channels, real),
        _load(own + 3 * channels, real),
    )


@triton.jit
def _gate(gates: Value, row: Value, rows: Value, pixels: Value, gated: Value, boost: Value) -> Value:
    return tl.load(gates + row // pixels, row < rows * gated, 1.0).to(tl.float32)[:, None] * boost


@kernel
def moments(x: Value, sums: Value, rows: Value, channels: Value) -> None:
    """Sums of differences from the first row, which keeps a large mean from swamping the variance."""
    columns, real = _columns(channels)
    pivot = _load(x + columns, real)[None, :]
    first, second = tl.zeros((ROWS, CHANNELS), tl.float32), tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in tl.range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS, num_stages=3):
        at, inside = _block(_from_the_end(start + tl.arange(0, ROWS), rows), rows, channels)
        values = tl.where(inside, _load(x + at, inside) - pivot, 0.0)
        first += values
        second += values * values
    _leave_sums(sums, first, second, channels)


@kernel
def normalise(
    x: Value,
    shortcut: Value,
    gates: Value,
    rows: Value,
    channels: Value,
    pixels: Value,
    adds: Value,
    gated: Value,
    boost: Value,
    floor: Value,
    saved: Value,
    sums: Value,
    measured: Value,
    count: Value,
    weight: Value,
    bias: Value,
    running_mean: Value,
    running_variance: Value,
    momentum: Value,
    epsilon: Value,
    out: Value,
) -> None:
    """`sums` are of the `count` rows of `measured`."""
    columns, real = _columns(channels)
    first, second = _totals(sums, channels)
    offset = first / count
    mean, variance = _load(measured + columns, real) + offset, second / count - offset * offset
    variance = tl.where(variance < 0, 0.0, variance)
    inverse, scale, shift = tl.rsqrt(variance + epsilon), _load(weight + columns, real), _load(bias + columns, real)
    if tl.program_id(1) == 0:
        tl.store(saved + columns, mean, real)
        tl.store(saved + columns + channels, inverse, real)
        tl.store(saved + columns + 2 * channels, scale, real)
        tl.store(saved + columns + 3 * channels, shift, real)
        old_mean, old_variance = _load(running_mean + columns, real), _load(running_variance + columns, real)
        tl.debug_barrier()  # every thread has read them
        unbiased = variance * count / (count - 1)
        tl.store(running_mean + columns, old_mean + momentum * (mean - old_mean), real)
        tl.store(running_variance + columns, old_variance + momentum * (unbiased - old_variance), real)
    for start in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        row = start + tl.arange(0, ROWS)
        at, inside = _block(row, rows, channels)
        values = (_load(x + at, inside) - mean[None, :]) * inverse[None, :] * scale[None, :] + shift[None, :]
        values = values * _gate(gates, row, rows, pixels, gated, boost) + _rows(shortcut, row, rows * adds, channels)
        tl.store(out + at, tl.where(values < floor, floor, values), inside)  # unlike `maximum`, it keeps NaN


@triton.jit
def _gradient_terms(
    sums: Value, count: Value, channels: Value, of_weight: Value, of_bias: Value
) -> tuple[Value, Value]:
    """Stores the gradients of the weight and the bias, and returns them as rows, for each of `count` pixels."""
    columns, real = _columns(channels)
    first, second = _totals(sums, channels)
    if tl.program_id(1) == 0:
        tl.store(of_bias + columns, first, real)
        tl.store(of_weight + columns, second, real)
    return second[None, :] / count, first[None, :] / count


@kernel
def gradient_moments(
    x: Value,
    shortcut: Value,
    gates: Value,
    rows: Value,
    channels: Value,
    pixels: Value,
    adds: Value,
    gated: Value,
    boost: Value,
    floor: Value,
    saved: Value,
    sums: Value,
    of_out: Value,
    of_twin: Value,
    twinned: Value,
    passed: Value,
    passes: Value,
) -> None:
    """If it `passes`, it leaves the gradient from before the ReLU in `passed`."""
    mean, inverse, scale, shift = _saved(saved, channels)
    first, second = tl.zeros((BACKWARD_ROWS, CHANNELS), tl.float32), tl.zeros((BACKWARD_ROWS, CHANNELS), tl.float32)
    for start in tl.range(tl.program_id(1) * BACKWARD_ROWS, rows, tl.num_programs(1) * BACKWARD_ROWS, num_stages=2):
        row = _from_the_end(start + tl.arange(0, BACKWARD_ROWS), rows)
        at, inside = _block(row, rows, channels)
        standard, gate = (_load(x + at, inside) - mean) * inverse, _gate(gates, row, rows, pixels, gated, boost)
        values = (standard * scale + shift) * gate + _rows(shortcut, row, rows * adds, channels)
        gradient = _load(of_out + at, inside) + _rows(of_twin, row, rows * twinned, channels)
        gradient = tl.where(values <= floor, 0.0, gradient)
        tl.store(passed + at, gradient, _block(row, rows * passes, channels)[1])
        first += gradient * gate
        second += gradient * gate * standard
    _leave_sums(sums, first, second, channels)


@kernel
def input_gradient(
    x: Value,
    gates: Value,
    rows: Value,
    channels: Value,
    pixels: Value,
    gated: Value,
    boost: Value,
    floor: Value,
    saved: Value,
    sums: Value,
    of_out: Value,
    of_weight: Value,
    of_bias: Value,
    of_x: Value,
) -> None:
    """If `gradient_moments` passed a gradient, `of_out` must be that, and `floor` minus infinity."""
    mean, inverse, scale, shift = _saved(saved, channels)
    slope, level = _gradient_terms(sums, rows, channels, of_weight, of_bias)
    for start in tl.range(tl.program_id(1) * BACKWARD_ROWS, rows, tl.num_programs(1) * BACKWARD_ROWS, num_stages=3):
        row = start + tl.arange(0, BACKWARD_ROWS)
        at, inside = _block(row, rows, channels)
        standard, gate = (_load(x + at, inside) - mean) * inverse, _gate(gates, row, rows, pixels, gated, boost)
        gradient = tl.where(standard * scale + shift <= floor, 0.0, _load(of_out + at, inside)) * gate
        tl.store(of_x + at, (gradient - level - standard * slope) * (scale * inverse), inside)


@kernel
def pool(
    cells: Value,
    weight: Value,
    rows: Value,
    channels: Value,
    height: Value,
    width: Value,
    sums: Value,
    pooled: Value,
    winners: Value,
) -> None:
    """`moments` of a map in cells of 2 x 2 pixels, and its 3 x 3 max pooling, which has a row for each cell.

    It pools what the norm is about to make largest. A window is a cell and the last row and column of those before it.
    """
    columns, real = _columns(channels)
    pivot = _load(cells + columns, real)[None, :]
    sign = tl.where(_load(weight + columns, real) < 0, -1.0, 1.0)[None, :]
    first, second = tl.zeros((POOLED_ROWS, CHANNELS), tl.float32), tl.zeros((POOLED_ROWS, CHANNELS), tl.float32)
    for start in tl.range(tl.program_id(1) * POOLED_ROWS, rows, tl.num_programs(1) * POOLED_ROWS, num_stages=2):
        row = start + tl.arange(0, POOLED_ROWS)
        best, winner = tl.full(first.shape, -float("inf"), tl.float32), tl.zeros(first.shape, tl.int32)
        for y in tl.static_range(3):
            for x in tl.static_range(3):
                cell = row - (y == 0) * width - (x == 0)
                at, inside = _block(4 * cell.to(tl.int64) + 2 * (y != 1) + (x != 1), 4 * rows.to(tl.int64), channels)
                inside &= ((row < rows) & (row // width % height + y > 0) & (row % width + x > 0))[:, None]
                values = _load(cells + at, inside)
                wins = inside & (values * sign > best)
                best, winner = tl.where(wins, values * sign, best), tl.where(wins, 3 * y + x, winner)
                if y > 0 and x > 0:
                    values = tl.where(inside, values - pivot, 0.0)
                    first += values
                    second += values * values
        at, inside = _block(row, rows, channels)
        tl.store(pooled + at, best * sign, inside)
        tl.store(winners + at, winner, inside)
    _leave_sums(sums, first, second, channels)


@triton.jit
def _window(
    passed: Value, winners: Value, row: Value, exists: Value, rows: Value, channels: Value
) -> tuple[Value, Value]:
    at, inside = _block(row, rows, channels)
    return _load(passed + at, inside & exists[:, None]), tl.load(winners + at, inside & exists[:, None], 0)


@kernel
def unpool(
    cells: Value,
    winners: Value,
    rows: Value,
    channels: Value,
    height: Value,
    width: Value,
    saved: Value,
    sums: Value,
    passed: Value,
    of_weight: Value,
    of_bias: Value,
    of_cells: Value,
) -> None:
    """`input_gradient` through `pool`: each pixel gets the gradients of the windows that it won."""
    mean, inverse, scale, _ = _saved(saved, channels)
    slope, level = _gradient_terms(sums, 4.0 * rows, channels, of_weight, of_bias)
    for start in tl.range(tl.program_id(1) * POOLED_ROWS, rows, tl.num_programs(1) * POOLED_ROWS, num_stages=2):
        row = start + tl.arange(0, POOLED_ROWS)
        has_right, has_below = row % width < width - 1, row // width % height < height - 1
        own, own_winner = _window(passed, winners, row, row < rows, rows, channels)
        right, right_winner = _window(passed, winners, row + 1, has_right, rows, channels)
        below, below_winner = _window(passed, winners, row + width, has_below, rows, channels)
        across, across_winner = _window(passed, winners, row + width + 1, has_right & has_below, rows, channels)
        for y in tl.static_range(1, 3):
            for x in tl.static_range(1, 3):
                gradient = tl.where(own_winner == 3 * y + x, own, 0.0)
                if x == 2:
                    gradient += tl.where(right_winner == 3 * y, right, 0.0)
                if y == 2:
                    gradient += tl.where(below_winner == x, below, 0.0)
                if x == 2 and y == 2:
                    gradient += tl.where(across_winner == 0, across, 0.0)
                at, inside = _block(4 * row.to(tl.int64) + 2 * (y - 1) + x - 1, 4 * rows.to(tl.int64), channels)
                standard = (_load(cells + at, inside) - mean) * inverse
                tl.store(of_cells + at, (gradient - level - standard * slope) * (scale * inverse), inside)
