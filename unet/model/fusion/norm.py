"""BatchNorm's kernels as differentiable functions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unet.model.fusion import norm_kernels as kernels
from unet.model.fusion.launching import launch, result

_PROGRAMS = 256  # two for each processor of a large GPU
_WARPS = 8


class Gates(NamedTuple):
    """Stochastic depth."""

    open: Tensor  # 0 or 1 for each image
    boost: float


def batch_norm(x: Tensor, norm: Any, relu: bool) -> Tensor:
    """In training, for B x C x H x W maps."""
    return batch_norm_twins(x, norm, relu)[0]


def batch_norm_twins(
    x: Tensor, norm: Any, relu: bool, shortcut: Tensor | None = None, gates: Gates | None = None
) -> list[Tensor]:
    """`relu(norm(x) * gates + shortcut)`, twice in the same memory. Two users' gradients then add up at no cost."""
    shortcut = None if shortcut is None else shortcut.to(x.dtype).permute(0, 2, 3, 1)
    twins = _Norm.apply(x.permute(0, 2, 3, 1), norm.weight, norm.bias, shortcut, norm, relu, gates)
    return [each.permute(0, 3, 1, 2) for each in twins]


def pooled_norm(cells: Tensor, norm: Any) -> list[Tensor]:
    """`max_pool(relu(norm(x)))` of a ResNet's stem, as twins, for x as B x H/2 x W/2 x 2 x 2 x C."""
    return [each.permute(0, 3, 1, 2) for each in _PooledNorm.apply(cells, norm.weight, norm.bias, norm)]


class _Pass:
    """One layer's arguments, which its kernels share. Maps are contiguous, B x H x W x C."""

    def __init__(self, x: Tensor, relu: bool, gates: Gates | None = None) -> None:
        self.rows, self.channels, self.pixels = math.prod(x.shape[:3]), x.shape[-1], math.prod(x.shape[1:3])
        self.floor, self.gates = 0.0 if relu else -math.inf, gates
        across = math.ceil(self.channels / kernels.CHANNELS.value)
        parts = min(math.ceil(self.rows / kernels.ROWS.value), math.ceil(_PROGRAMS / across), kernels.MOST_PARTS.value)
        self.grid = across, parts

    def launch(self, kernel: Any, *arguments: Any) -> None:
        launch(kernel, self.grid, *arguments, warps=_WARPS)

    def new_sums(self, like: Tensor) -> Tensor:
        return like.new_empty(self.grid[1], 2, self.channels, dtype=torch.float32)

    def layer(self, x: Tensor, shortcut: Tensor | None) -> tuple[Any, ...]:
        """`x` stands in for what is absent."""
        gates, boost = self.gates or (x, 1.0)
        options = int(shortcut is not None), int(self.gates is not None), boost, self.floor
        return x, x if shortcut is None else shortcut, gates, self.rows, self.channels, self.pixels, *options

    def normalise(self, x: Tensor, shortcut: Tensor | None, sums: Tensor, measured: Tensor, norm: Any) -> list[Tensor]:
        """The result, and what the backward pass needs of the statistics."""
        out, saved = result(torch.empty_like(x)), sums.new_empty(4, self.channels)
        moments = sums, measured, measured.numel() // self.channels
        state = norm.weight, norm.bias, norm.running_mean, norm.running_var, float(norm.momentum), norm.eps
        self.launch(kernels.normalise, *self.layer(x, shortcut), saved, *moments, *state, out)
        return [out, saved]

    def gradient_moments(
        self, x: Tensor, shortcut: Tensor | None, saved: Tensor, of_twins: Sequence[Tensor | None], passes: bool
    ) -> list[Tensor]:
        sums, of_out = self.new_sums(x), [each.contiguous() for each in of_twins if each is not None]
        passed = torch.empty_like(x) if passes else of_out[0]
        gradients = of_out[0], of_out[-1], len(of_out) - 1, passed, int(passes)
        self.launch(kernels.gradient_moments, *self.layer(x, shortcut), saved, sums, *gradients)
        return [sums, passed]


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        norm: Any,
        relu: bool,
        gates: Gates | None,
    ) -> tuple[Tensor, Tensor]:
        x, shortcut = x.contiguous(), None if shortcut is None else shortcut.contiguous()
        ctx.own = own = _Pass(x, relu, gates)
        sums = own.new_sums(x)
        own.launch(kernels.moments, x, sums, own.rows, own.channels)
        out, saved = own.normalise(x, shortcut, sums, x, norm)
        ctx.save_for_backward(x, shortcut, saved, weight)
        ctx.set_materialize_grads(False)
        return out, out.detach()

    @staticmethod
    def backward(ctx: Any, *of_twins: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, shortcut, saved, weight), own = ctx.saved_tensors, ctx.own
        adds = shortcut is not None
        passes = adds or of_twins[1] is not None
        sums, passed = own.gradient_moments(x, shortcut, saved, of_twins, passes)
        gradients = torch.empty_like(weight), torch.empty_like(weight), torch.empty_like(x)
        gates, boost = own.gates or (x, 1.0)
        options = own.pixels, int(own.gates is not None), boost, -math.inf if passes else own.floor
        own.launch(kernels.input_gradient, x, gates, own.rows, own.channels, *options, saved, sums, passed, *gradients)
        return gradients[2], *gradients[:2], passed if adds else None, None, None, None


class _PooledNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
        cells = cells.contiguous()
        ctx.own = own = _Pass(cells, relu=True)
        pooled = cells.new_empty(*cells.shape[:3], own.channels)
        sums, winners = own.new_sums(cells), torch.empty_like(pooled, dtype=torch.int8)
        own.launch(kernels.pool, cells, weight, own.rows, own.channels, *cells.shape[1:3], sums, pooled, winners)
        out, saved = own.normalise(pooled, None, sums, cells, norm)
        ctx.save_for_backward(cells, pooled, winners, saved, weight)
        ctx.set_materialize_grads(False)
        return out, out.detach()

    @staticmethod
    def backward(ctx: Any, *of_twins: Tensor | None) -> tuple[Tensor | None, ...]:
        (cells, pooled, winners, saved, weight), own = ctx.saved_tensors, ctx.own
        sums, passed = own.gradient_moments(pooled, None, saved, of_twins, passes=True)
        gradients = torch.empty_like(weight), torch.empty_like(weight), torch.empty_like(cells)
        shape = own.rows, own.channels, *cells.shape[1:3]
        own.launch(kernels.unpool, cells, winners, *shape, saved, sums, passed, *gradients)
        return gradients[2], *gradients[:2], None
