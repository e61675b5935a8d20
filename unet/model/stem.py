"""Faster ways to train the two layers that many encoders start with. Results and stored weights stay the same."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def speed_up(encoder: nn.Module) -> None:
    for module in encoder.modules():
        if type(module) is nn.Conv2d and module.in_channels <= 4 and _geometry(module) == [7, 2, 3, 1]:
            module.__class__ = _PackedConv
        elif type(module) is nn.MaxPool2d and not module.ceil_mode and _geometry(module) == [3, 2, 1, 1]:
            module.__class__ = _CompilablePool


def pool_before_activating(encoder: Any) -> None:
    """A ResNet's first ReLU then has a quarter of the work. Its map at stride 2 is left without that ReLU."""
    names = [name for name, _ in encoder.named_children()]
    if (
        ("act1", "maxpool") in pairwise(names)
        and type(encoder.act1) is nn.ReLU
        and type(encoder.maxpool) is _CompilablePool
    ):
        encoder.act1, encoder.maxpool = nn.Identity(), nn.Sequential(encoder.maxpool, nn.ReLU())


def _geometry(layer: nn.Conv2d | nn.MaxPool2d) -> list[Any]:
    values = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    return [value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value for value in values]


class _PackedConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        fast = self.training and input.is_cuda and self.groups == 1
        return packed_conv(input, self.weight, self.bias) if fast else super().forward(input)


def packed_conv(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 7 x 7 convolution of stride 2 as a 4 x 4 one over 2 x 2 blocks of pixels. Tensor cores need the channels."""
    blocks, kernel = F.pad(_blocks(images), (0, 0, 2, 1, 2, 1)), _blocks(F.pad(weight, (1, 0, 1, 0)))
    return F.conv2d(blocks.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2), bias)


def _blocks(tensor: Tensor) -> Tensor:
    """N x C x H x W to N x H/2 x W/2 x 16."""
    count, channels, height, width = tensor.shape
    rows = tensor.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2 * channels)
    return F.pad(rows.transpose(2, 3).flatten(3), (0, 16 - 4 * channels))


class _CompilablePool(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Tensor:
        fast = self.training and input.is_cuda and torch.compiler.is_compiling()
        return PointwiseMaxPool.apply(input) if fast else super().forward(input)


class PointwiseMaxPool(torch.autograd.Function):
    """3 x 3 max pooling of stride 2, on even sizes. It compiles to kernels about twice as fast as torch's own."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        height, width = features.shape[2:]
        padded = F.pad(features, (1, 0, 1, 0), value=-torch.inf)
        best, *others = [padded[..., y : y + height : 2, x : x + width : 2] for y in range(3) for x in range(3)]
        winners = torch.zeros_like(best, dtype=torch.int8)
        for place, other in enumerate(others, 1):
            best, winners = torch.maximum(best, other), torch.where(other > best, place, winners)
        ctx.save_for_backward(winners)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        count, channels, height, width = gradient.shape
        gradient, winners = (F.pad(t, (0, 1, 0, 1)).permute(0, 2, 3, 1) for t in (gradient, *ctx.saved_tensors))

        def share(down: int, across: int, place: int) -> Tensor:
            windows = slice(None), slice(down, down + height), slice(across, across + width)
            return gradient[windows] * (winners[windows] == place)

        # Each 2 x 2 block of inputs lies in its own window, and partly in the next ones down and across.
        block = [
            share(0, 0, 4),
            share(0, 0, 5) + share(0, 1, 3),
            share(0, 0, 7) + share(1, 0, 1),
            share(0, 0, 8) + share(0, 1, 6) + share(1, 0, 2) + share(1, 1, 0),
        ]
        total = torch.stack(block).unflatten(0, (2, 2)).permute(2, 3, 0, 4, 1, 5)
        return total.reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)
