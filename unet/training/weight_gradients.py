"""Layers whose weight gradients are computed beside the backward pass, which needs none of them to go on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.layers import Pointwise

# Compiled code would otherwise write into a tensor that a side stream has yet to read.
COMPILE_OPTIONS = {"allow_buffer_reuse": False, "inplace_buffers": False}


@dataclass
class _Aside:
    streams: Sequence[torch.cuda.Stream]
    inputs: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)  # by weight, held until they have been read


_aside: _Aside | None = None  # global, because the backward pass has its own thread


def separate_weight_gradients(model: nn.Module, rounded: Mapping[str, Tensor]) -> None:
    """`rounded` may have parameters by name in autocast's type, which saves a kernel for each. Keep them up to date."""
    for prefix, module in model.named_modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros" and not isinstance(module.padding, str):
            module.__class__ = _Conv
        elif type(module) in (nn.Linear, Pointwise):
            module.__class__ = _Linear if type(module) is nn.Linear else _Pointwise
        else:
            continue
        vars(module)["rounded"] = rounded.get(f"{prefix}.weight"), rounded.get(f"{prefix}.bias")


@contextmanager
def weight_gradients_on(streams: Sequence[torch.cuda.Stream]) -> Iterator[None]:
    """The gradients of a backward pass in here must not be read before the end.

    Convolutions take the first stream. The last has the small kernels, which would hold those up.
    """
    global _aside
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    _aside = _Aside(streams) if streams else None
    try:
        yield
    finally:
        _aside = None
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)


class _Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not _is_separate(self):
            return super().forward(input)
        return _run(self, input, [*self.stride, *self.padding, *self.dilation, self.groups])


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _on_rows(self, input) if _is_separate(self) else super().forward(input)


class _Pointwise(Pointwise):
    def forward(self, input: Tensor) -> Tensor:
        if not _is_separate(self):
            return super().forward(input)
        return _on_rows(self, input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _is_separate(layer: Any) -> bool:
    """A layer that runs during the backward pass is being recomputed, by code that reads its gradients at once."""
    return _aside is None and layer.weight.requires_grad


def _on_rows(layer: Any, features: Tensor) -> Tensor:
    return _run(layer, features.reshape(-1, features.shape[-1]), []).view(*features.shape[:-1], len(layer.weight))


def _run(layer: Any, features: Tensor, geometry: list[Any]) -> Tensor:
    device, parameters = features.device.type, (layer.weight, layer.bias)
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else layer.weight.dtype
    cast = [
        ready if own is None or (ready is not None and ready.dtype == dtype) else own.detach().to(dtype)
        for own, ready in zip(parameters, layer.rounded, strict=True)
    ]
    return _Layer.apply(features.to(dtype), *cast, *parameters, geometry)


class _Layer(torch.autograd.Function):
    """A convolution, or without a `geometry`, a matrix product."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        kernel: Tensor,
        offset: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        geometry: list[int],
    ) -> Tensor:
        """`kernel` and `offset` are `weight` and `bias` in the type of `features`."""
        ctx.save_for_backward(features, kernel, weight, bias)
        ctx.geometry = geometry
        if geometry:
            return F.conv2d(features, kernel, offset, *_spacing(geometry), geometry[-1])
        return F.linear(features, kernel.flatten(1), offset)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, kernel, weight, bias = ctx.saved_tensors
        of_weight = _weight_gradient(gradient, features, kernel, weight, ctx.geometry)
        of_bias = None if bias is None else _bias_gradient(gradient, bias)
        of_features = _gradient(0, gradient, features, kernel, ctx.geometry) if ctx.needs_input_grad[0] else None
        return of_features, None, None, of_weight, of_bias, None


# Operators, so that the compiler leaves their streams alone.
@torch.library.custom_op("unet::weight_gradient", mutates_args=())
def _weight_gradient(gradient: Tensor, features: Tensor, kernel: Tensor, weight: Tensor, geometry: list[int]) -> Tensor:
    inputs = gradient, features, kernel
    return _beside(0 if geometry else -1, weight, inputs, lambda: _gradient(1, gradient, features, kernel, geometry))


@torch.library.custom_op("unet::bias_gradient", mutates_args=())
def _bias_gradient(gradient: Tensor, bias: Tensor) -> Tensor:
    return _beside(-1, bias, (gradient,), lambda: gradient.sum([0, *range(2, gradient.ndim)], dtype=torch.float32))


_weight_gradient.register_fake(lambda gradient, features, kernel, weight, geometry: torch.empty_like(weight))
_bias_gradient.register_fake(lambda gradient, bias: torch.empty_like(bias))


def _beside(stream: int, parameter: Tensor, inputs: tuple[Tensor, ...], gradient: Callable[[], Tensor]) -> Tensor:
    def compute() -> Tensor:
        found = gradient()
        is_alike = found.dtype == parameter.dtype and found.stride() == parameter.stride()
        return found if is_alike else torch.empty_like(parameter).copy_(found)

    if _aside is None:
        return compute()
    side = _aside.streams[stream]
    if parameter.data_ptr() in _aside.inputs:  # a layer used twice: autograd is about to add its two gradients
        torch.cuda.current_stream().wait_stream(side)
        return compute()
    _aside.inputs[parameter.data_ptr()] = inputs
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return compute()


def _gradient(of_input: int, gradient: Tensor, features: Tensor, kernel: Tensor, geometry: list[int]) -> Tensor:
    if not geometry:
        return (gradient.T @ features).view(kernel.shape) if of_input else gradient @ kernel.flatten(1)
    wanted = [index == of_input for index in range(3)]
    return torch.ops.aten.convolution_backward(
        gradient, features, kernel, None, *_spacing(geometry), False, [0, 0], geometry[-1], wanted
    )[of_input]


def _spacing(geometry: list[int]) -> tuple[list[int], list[int], list[int]]:
    """The stride, padding and dilation. The number of groups comes last."""
    return geometry[0:2], geometry[2:4], geometry[4:6]
