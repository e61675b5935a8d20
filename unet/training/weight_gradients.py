"""Layers that add up their weights' gradients beside the backward pass, which needs none of them to go on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.fusion import fused
from unet.model.layers import Pointwise


class Companions(NamedTuple):
    """Of a parameter."""

    name: str
    total: Tensor  # of its gradients, with its layout
    rounded: Tensor | None  # its value in autocast's type, which saves a kernel for each layer


@dataclass
class _Backward:
    streams: Sequence[torch.cuda.Stream]
    reached: set[str] = field(default_factory=set)
    held: list[Any] = field(default_factory=list)  # until the streams have read it


_backward: _Backward | None = None  # global, because the backward pass has its own thread


def separate_weight_gradients(model: nn.Module, totals: Mapping[str, Tensor], rounded: Mapping[str, Tensor]) -> None:
    """From now on, backward passes need `adding_weight_gradients`. Both mappings go by the parameters' names."""
    for prefix, module in model.named_modules():
        names = [f"{prefix}.{name}" for name, _ in module.named_parameters(recurse=False)]
        is_padded_plainly = getattr(module, "padding_mode", None) == "zeros" and not isinstance(module.padding, str)
        is_trained = bool(names) and all(name in totals for name in names)
        if type(module) in _SEPARATE and is_trained and (is_padded_plainly or type(module) is nn.Linear):
            vars(module)["companions"] = [Companions(name, totals[name], rounded.get(name)) for name in names]
            module.__class__ = _SEPARATE[type(module)]


@contextmanager
def adding_weight_gradients(streams: Sequence[torch.cuda.Stream]) -> Iterator[set[str]]:
    """Gives the names of the parameters whose gradients went to their totals, which are ready at the end.

    Convolutions take the first of the `streams`, if there are any. The last has the small kernels.
    """
    global _backward
    _backward = _Backward(streams)
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    try:
        yield _backward.reached
    finally:
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)
        _backward = None


class _Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if _runs_plainly():
            return super().forward(input)
        return _run(self, input, (self.stride, self.padding, self.dilation, self.groups))


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if _runs_plainly() else _on_rows(self, input)


class _Pointwise(Pointwise):
    def forward(self, input: Tensor) -> Tensor:
        if _runs_plainly():
            return super().forward(input)
        return _on_rows(self, input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


_SEPARATE: dict[type, type[nn.Module]] = {nn.Conv2d: _Conv, nn.Linear: _Linear, Pointwise: _Pointwise}


def _runs_plainly() -> bool:
    """A layer that runs during the backward pass is being recomputed, by code that asks for its gradients."""
    return torch.compiler.is_compiling() or _backward is not None


def _on_rows(layer: Any, features: Tensor) -> Tensor:
    return _run(layer, features.reshape(-1, features.shape[-1]), ()).view(*features.shape[:-1], len(layer.weight))


def _run(layer: Any, features: Tensor, geometry: tuple[Any, ...]) -> Tensor:
    device = features.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else layer.weight.dtype
    return _Layer.apply(features.to(dtype), layer.weight, layer.bias, layer.companions, geometry)


class _Layer(torch.autograd.Function):
    """A convolution, or without a `geometry`, a matrix product."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, companions: list[Companions], geometry: Any
    ) -> Tensor:
        kernel = _cast(weight, companions[0], features.dtype)
        offset = None if bias is None else _cast(bias, companions[1], features.dtype)
        ctx.save_for_backward(features, kernel)
        ctx.companions, ctx.geometry, ctx.functions = companions, geometry, fused()
        if geometry:
            return F.conv2d(features, kernel, offset, *geometry)
        return F.linear(features, kernel.flatten(1), offset)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, (weight, *bias) = (gradient, *ctx.saved_tensors, ctx.geometry), ctx.companions
        add = ctx.functions.add_to if ctx.functions else Tensor.add_
        _beside(0 if ctx.geometry else -1, weight, lambda total: add(total, _gradient(1, *inputs)))
        for each in bias:
            _beside(-1, each, lambda total: total.add_(gradient.sum([0, *range(2, gradient.ndim)], dtype=total.dtype)))
        return _gradient(0, *inputs) if ctx.needs_input_grad[0] else None, None, None, None, None


def _cast(parameter: Tensor, companions: Companions, dtype: torch.dtype) -> Tensor:
    rounded = companions.rounded
    return rounded if rounded is not None and rounded.dtype == dtype else parameter.to(dtype)


def _beside(stream: int, parameter: Companions, add_to: Callable[[Tensor], object]) -> None:
    assert _backward is not None
    _backward.reached.add(parameter.name)
    if not _backward.streams:
        add_to(parameter.total)
        return
    _backward.held.append(add_to)
    _backward.streams[stream].wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(_backward.streams[stream]):
        add_to(parameter.total)


def _gradient(of_input: int, gradient: Tensor, features: Tensor, kernel: Tensor, geometry: Any) -> Tensor:
    if not geometry:
        return (gradient.T @ features).view(kernel.shape) if of_input else gradient @ kernel.flatten(1)
    *spacing, groups = geometry
    wanted = [index == of_input for index in range(3)]
    return torch.ops.aten.convolution_backward(
        gradient, features, kernel, None, *spacing, False, [0, 0], groups, wanted
    )[of_input]
