"""Faster ways to train a ResNet's stem, which many encoders share. Results and stored weights stay the same."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

RESNET_LAYERS = ["conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3", "layer4"]


def fastest_pyramid(body: Any, finest_stride: int) -> Callable[[Any, Tensor], list[Tensor]]:
    """Prepares a timm model, and returns the function that gives its maps, the coarsest last."""
    first = next(module for module in body.modules() if isinstance(module, nn.Conv2d))
    if type(first) is nn.Conv2d and first.groups == 1 and _geometry(first) == [7, 2, 3, 1]:
        first.__class__ = _PackedConv
    if finest_stride < 4 or not _is_plain_resnet(body):
        return _own_pyramid
    # The first ReLU then has a quarter of the work. The map at stride 2 is left without it.
    body.act1, body.maxpool = nn.Identity(), nn.Sequential(body.maxpool, nn.ReLU())
    return _resnet_pyramid


def _is_plain_resnet(body: Any) -> bool:
    names = [name for name, _ in body.named_children()]
    return (
        names in (RESNET_LAYERS, RESNET_LAYERS[:-2])
        and [type(layer) for layer in body.children()][:4] == [_PackedConv, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d]
        and _geometry(body.maxpool) == [3, 2, 1, 1]
    )


def _own_pyramid(body: Any, images: Tensor) -> list[Tensor]:
    return body(images)


def _resnet_pyramid(body: Any, images: Tensor) -> list[Tensor]:
    if not (body.bn1.training and torch.compiler.is_compiling()):
        return body(images)
    levels = [fused_stem(images, body.conv1.weight, body.bn1)]
    for name in RESNET_LAYERS[4 : len(body)]:
        levels.append(body[name](levels[-1]))
    return levels[1:]


def fused_stem(images: Tensor, weight: Tensor, norm: Any) -> Tensor:
    """A ResNet's first four layers in training, for the compiler: it pools first, and normalises what is left."""
    # Where the norm's scale is negative, the smallest value would have won.
    signs = 1 - 2 * (norm.weight < 0).to(weight.dtype)
    cells = _packed_cells(images, weight * signs[:, None, None, None])
    values, pixels = cells.float().flatten(0, -2), cells[..., 0].numel()
    mean = values.mean(0)
    variance = (values.square().mean(0) - mean.square()).clamp(min=0)
    with torch.no_grad():
        norm.running_mean.lerp_((mean * signs).to(norm.running_mean.dtype), norm.momentum)
        norm.running_var.lerp_((variance * pixels / (pixels - 1)).to(norm.running_var.dtype), norm.momentum)
    scale = norm.weight * signs * (variance + norm.eps).rsqrt()
    pooled = (_CellMaxPool.apply(cells) - mean) * scale + norm.bias
    return pooled.relu().to(cells.dtype).flatten(3).permute(0, 3, 1, 2)


def _geometry(layer: nn.Conv2d | nn.MaxPool2d) -> list[Any]:
    values = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    return [value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value for value in values]


class _PackedConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        fast = self.training and input.is_cuda and self.bias is None
        return packed_conv(input, self.weight) if fast else super().forward(input)


def packed_conv(images: Tensor, weight: Tensor) -> Tensor:
    """A 7 x 7 convolution of stride 2, on sides that are multiples of 4."""
    return _packed_cells(images, weight).transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _packed_cells(images: Tensor, weight: Tensor) -> Tensor:
    """N x H/4 x W/4 x 2 x 2 x C, by a 3 x 3 convolution over 4 x 4 blocks of pixels. Tensor cores need the channels."""
    shifted = [F.pad(weight, (1 + x, 4 - x, 1 + y, 4 - y)) for y, x in product((0, 2), repeat=2)]
    cells = F.conv2d(_blocks(images), _blocks(torch.cat(shifted)), padding=1)
    return cells.permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))


def _blocks(tensor: Tensor) -> Tensor:
    """N x C x H x W to N x 16 C x H/4 x W/4, channels-last."""
    count, channels, height, width = tensor.shape
    rows = tensor.permute(0, 2, 3, 1).reshape(count, height // 4, 4, width // 4, 4 * channels)
    return rows.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


class _CellMaxPool(torch.autograd.Function):
    """3 x 3 max pooling of stride 2. A window is a cell and the last row and column of the cells before it.

    The result keeps all six axes, because the compiler would lay out four as if the second held the channels.
    """

    @staticmethod
    def forward(ctx: Any, cells: Tensor) -> Tensor:
        def at(y: int, x: int) -> Tensor:
            return _moved(cells.narrow(3, y % 2, 1).narrow(4, x % 2, 1), min(y, 0), min(x, 0), -torch.inf)

        best = at(-1, -1)
        winners = torch.full_like(best, _place(-1, -1), dtype=torch.int8)
        for y, x in list(product((-1, 0, 1), repeat=2))[1:]:
            best, winners = torch.maximum(best, at(y, x)), torch.where(at(y, x) > best, _place(y, x), winners)
        ctx.save_for_backward(winners)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        inside = torch.arange(2, device=gradient.device)

        def share(down: int, across: int) -> Tensor:
            values, winners = (_moved(each, down, across, 0) for each in (gradient, *ctx.saved_tensors))
            return values * (winners == _place(inside[:, None, None] - 2 * down, inside[:, None] - 2 * across))

        return share(0, 0) + share(0, 1) + share(1, 0) + share(1, 1)


def _moved(cells: Tensor, down: int, across: int, outside: float) -> Tensor:
    """In each cell's place, its neighbour in that direction."""
    return F.pad(cells, (0, 0) * 3 + (-across, across, -down, down), value=outside)


def _place(y: Any, x: Any) -> Any:
    return 4 * y + x
