"""Faster ways to train a ResNet, and its stem, which many encoders share. Results and stored weights stay the same."""

from collections.abc import Callable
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


def is_fully_fused(body: Any, pyramid: Callable[[Any, Tensor], list[Tensor]]) -> bool:
    """Whether our kernels serve all of such an encoder, so that compiling it would gain nothing."""
    return pyramid is _resnet_pyramid and all(map(block_steps, body.layer1))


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
        twins = functions.pooled_norm(_packed_cells(images, body.conv1.weight), body.bn1)
    else:
        twins = (body.maxpool(body.bn1(body.conv1(images))),) * 2
    levels = []
    for name in RESNET_LAYERS[4 : len(body)]:
        for block in body[name]:
            twins = _residual_block(block, *twins)
        levels.append(twins[0])
    return levels


def _residual_block(block: Any, features: Tensor, shortcut: Tensor) -> tuple[Tensor, Tensor]:
    """timm's BasicBlock or Bottleneck. It takes and gives a map twice: see `batch_norm_twins`."""
    if not (fused() and (steps := block_steps(block)) and (functions := fused(*(norm for _, norm in steps)))):
        return (block(features),) * 2
    gates = None
    for convolution, norm in steps[:-1]:
        features = functions.batch_norm(convolution(features), norm, relu=True)
    if block.drop_path is not None:
        kept = 1 - block.drop_path.drop_prob
        gates = functions.Gates(features.new_empty(len(features)).bernoulli_(kept), 1 / kept)
    if block.downsample is not None:
        *layers, norm = block.downsample
        shortcut = functions.batch_norm(nn.Sequential(*layers)(shortcut), norm, relu=False)
    convolution, norm = steps[-1]
    return functions.batch_norm_twins(convolution(features), norm, True, shortcut, gates)


def block_steps(block: Any) -> list[tuple[nn.Conv2d, Any]]:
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
    if images.shape[1] <= 4 and not images.requires_grad and (functions := fused()):
        dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else images.dtype
        blocks = functions.blocks(images, dtype)
    else:
        blocks = _blocks(images)
    padded = F.pad(weight, (3, 4, 3, 4, 0, blocks.shape[1] // 16 - images.shape[1]))
    shifted = padded.unfold(2, 12, 2).unfold(3, 12, 2).flip(2, 3)  # C x inputs x 2 x 2 x 12 x 12
    cells = F.conv2d(blocks, _blocks(shifted.permute(2, 3, 0, 1, 4, 5).flatten(0, 2)), padding=1)
    return cells.permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))


def _blocks(tensor: Tensor) -> Tensor:
    """N x C x H x W to N x 16 C x H/4 x W/4, channels-last."""
    count, channels, height, width = tensor.shape
    rows = tensor.permute(0, 2, 3, 1).reshape(count, height // 4, 4, width // 4, 4 * channels)
    return rows.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
