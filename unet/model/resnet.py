"""Faster ways to train a ResNet, and its stem, which many encoders share. Results and stored weights stay the same."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.fusion import fused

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
    if functions := fused(body.bn1):
        features = functions.pooled_norm(_packed_cells(images, body.conv1.weight), body.bn1)
    elif body.bn1.training and torch.compiler.is_compiling():
        features = fused_stem(images, body.conv1.weight, body.bn1)
    else:
        features = body.maxpool(body.bn1(body.conv1(images)))
    levels = []
    for name in RESNET_LAYERS[4 : len(body)]:
        for block in body[name]:
            features = _residual_block(block, features)
        levels.append(features)
    return levels


def _residual_block(block: Any, features: Tensor) -> Tensor:
    """timm's BasicBlock or Bottleneck."""
    if not (fused() and (steps := block_steps(block)) and (functions := fused(*(norm for _, norm in steps)))):
        return block(features)
    shortcut, gates = features, None
    for convolution, norm in steps[:-1]:
        features = functions.batch_norm(convolution(features), norm, relu=True)
    if block.drop_path is not None:
        kept = 1 - block.drop_path.drop_prob
        gates = functions.Gates(features.new_empty(len(features)).bernoulli_(kept), 1 / kept)
    if block.downsample is not None:
        *layers, norm = block.downsample
        shortcut = functions.batch_norm(nn.Sequential(*layers)(shortcut), norm, relu=False)
    convolution, norm = steps[-1]
    return functions.batch_norm(convolution(features), norm, True, shortcut, gates)


def block_steps(block: Any) -> list[tuple[nn.Conv2d, nn.Module]]:
    """Each convolution of a residual block with its norm; none if it has more than those and ReLUs."""
    if type(block).__module__ != "timm.models.resnet" or type(block).__name__ not in ("BasicBlock", "Bottleneck"):
        return []
    layers = dict(block.named_children())
    numbers = [number for number in (1, 2, 3) if f"conv{number}" in layers]
    known = {"downsample", "drop_path", *(f"{kind}{number}" for kind in ("conv", "bn", "act") for number in numbers)}
    if any(name not in known and type(layer) is not nn.Identity for name, layer in layers.items()):
        return []
    if any(type(layers[f"act{number}"]) is not nn.ReLU for number in numbers):
        return []
    return [(layers[f"conv{number}"], layers[f"bn{number}"]) for number in numbers]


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
        fast = input.is_cuda and (self.training or input.dtype != torch.float32)
        return packed_conv(input, self.weight, self.bias) if fast else super().forward(input)


def packed_conv(images: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 7 x 7 convolution of stride 2, on sides that are multiples of 4."""
    cells = _packed_cells(images, weight).transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
    return cells if bias is None else cells.add_(bias[:, None, None])


def _packed_cells(images: Tensor, weight: Tensor) -> Tensor:
    """N x H/4 x W/4 x 2 x 2 x C, by a 3 x 3 convolution over 4 x 4 blocks of pixels. Tensor cores need the channels."""
    shifted = F.pad(weight, (3, 4, 3, 4)).unfold(2, 12, 2).unfold(3, 12, 2).flip(2, 3)  # C x inputs x 2 x 2 x 12 x 12
    cells = F.conv2d(_blocks(images), _blocks(shifted.permute(2, 3, 0, 1, 4, 5).flatten(0, 2)), padding=1)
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
