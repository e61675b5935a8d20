"""Convolutions whose weight gradients are computed beside the backward pass, which needs none of them to go on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Compiled code would otherwise write into a tensor that the side stream has yet to read.
COMPILE_OPTIONS = {"allow_buffer_reuse": False, "inplace_buffers": False}


@dataclass
class _Aside:
    stream: torch.cuda.Stream
    inputs: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)  # by weight, held until they have been read


_aside: _Aside | None = None  # global, because the backward pass has its own thread


def separate_weight_gradients(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros" and not isinstance(module.padding, str):
            module.__class__ = _Conv


@contextmanager
def weight_gradients_on(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """The gradients of a backward pass in here must not be read before the end."""
    global _aside
    if stream is None:
        yield
        return
    stream.wait_stream(torch.cuda.current_stream())
    _aside = _Aside(stream)
    try:
        yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)
        _aside = None


class _Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if self.bias is not None or not self.weight.requires_grad:
            return super().forward(input)
        device = input.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.weight.dtype
        geometry = self.stride, self.padding, self.dilation, self.groups
        return _Convolution.apply(input.to(dtype), self.weight.detach().to(dtype), self.weight, geometry)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Tensor, weight: Tensor, geometry: Any) -> Tensor:
        """`kernel` is `weight` in the type of `features`."""
        ctx.save_for_backward(features, kernel, weight)
        ctx.geometry = geometry
        return F.conv2d(features, kernel, None, *geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor, None]:
        features, kernel, weight = ctx.saved_tensors
        of_weight = _weight_gradient(gradient, features, kernel, weight, *ctx.geometry)
        of_features = _gradient(0, gradient, features, kernel, *ctx.geometry) if ctx.needs_input_grad[0] else None
        return of_features, None, of_weight, None


@torch.library.custom_op("unet::weight_gradient", mutates_args=())
def _weight_gradient(
    gradient: Tensor,
    features: Tensor,
    kernel: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """An operator, so that the compiler leaves its streams alone."""

    def compute() -> Tensor:
        found = _gradient(1, gradient, features, kernel, stride, padding, dilation, groups)
        is_like_weight = found.dtype == weight.dtype and found.stride() == weight.stride()
        return found if is_like_weight else torch.empty_like(weight).copy_(found)

    if _aside is None:
        return compute()
    if weight.data_ptr() in _aside.inputs:  # a layer used twice: autograd is about to add its two gradients
        torch.cuda.current_stream().wait_stream(_aside.stream)
        return compute()
    _aside.inputs[weight.data_ptr()] = gradient, features, kernel
    _aside.stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(_aside.stream):
        return compute()


_weight_gradient.register_fake(lambda gradient, features, kernel, weight, *geometry: torch.empty_like(weight))


def _gradient(of_input: int, gradient: Tensor, features: Tensor, kernel: Tensor, *geometry: Any) -> Tensor:
    *spacing, groups = geometry
    wanted = [index == of_input for index in range(3)]
    return torch.ops.aten.convolution_backward(
        gradient, features, kernel, None, *spacing, False, [0, 0], groups, wanted
    )[of_input]
