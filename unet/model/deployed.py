"""A copy of a model that only predicts, and does so faster."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_eval

from unet.model.layers import ConvBlock
from unet.model.network import JointUNet
from unet.model.resnet import RESNET_LAYERS, block_steps


def deployed(model: JointUNet, dtype: torch.dtype) -> JointUNet:
    """With BatchNorm folded into the convolutions, as far as the blocks are known. `model` is fp32, in eval mode."""
    own = copy_with(model, lambda tensor: tensor).requires_grad_(False)  # in the same memory
    for parent in list(own.modules()):
        for name, child in list(parent.named_children()):
            setattr(parent, name, _folded(child))
    if dtype != torch.float32:
        halve(own, dtype, keep_batchnorm_fp32=True)
    return own.eval()


def halve(model: JointUNet, dtype: torch.dtype, keep_batchnorm_fp32: bool) -> None:
    """Our constants, such as the finder's distances, stay fp32. timm's, such as a blur's filter, act as weights."""
    from_timm = set(model.encoder.body.modules())
    for module in model.modules():
        is_norm = isinstance(module, _BatchNorm)
        if is_norm and keep_batchnorm_fp32:
            continue
        tensors: list[Tensor] = list(module.parameters(recurse=False))
        if is_norm or module in from_timm:
            tensors += module.buffers(recurse=False)
        for tensor in filter(Tensor.is_floating_point, tensors):
            tensor.data = tensor.data.to(dtype)
    if model.foundation:
        model.foundation.frozen.to(dtype)


def copy_with(model: JointUNet, values: Callable[[Tensor], Tensor]) -> JointUNet:
    """A deep copy that takes `values` of each parameter and buffer, in place of a clone."""

    def replaced(tensor: Tensor) -> Tensor:
        own = values(tensor.detach())
        return nn.Parameter(own, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else own

    return copy.deepcopy(model, {id(each): replaced(each) for each in (*model.parameters(), *model.buffers())})


def _folded(module: Any) -> nn.Module:
    layers: dict[str, Any] = dict(module.named_children())
    if type(module) is ConvBlock and type(layers["2"]) is nn.ReLU:
        return _ConvReLU(fuse_conv_bn_eval(layers["0"], layers["1"]))
    if (steps := block_steps(module)) and all(type(norm) is nn.BatchNorm2d for _, norm in steps):
        shortcut = list(module.downsample or ())
        if shortcut:
            shortcut[-2:] = [fuse_conv_bn_eval(*shortcut[-2:])]
        return _Residual([_ConvReLU(fuse_conv_bn_eval(*step)) for step in steps], nn.Sequential(*shortcut))
    is_resnet = list(layers)[:5] == RESNET_LAYERS[:5]
    if is_resnet and isinstance(layers["conv1"], nn.Conv2d) and type(layers["bn1"]) is nn.BatchNorm2d:
        module.conv1, module.bn1 = fuse_conv_bn_eval(module.conv1, module.bn1), nn.Identity()
    return module


class _ConvReLU(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        layer: Any = self.convolution
        if not (torch.backends.cudnn.is_acceptable(features) and torch.version.cuda and layer.groups == 1):
            return (layer(features) if shortcut is None else layer(features).add_(shortcut)).relu_()
        rest = layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups
        if shortcut is None:
            return torch.cudnn_convolution_relu(features, layer.weight, *rest)
        return torch.cudnn_convolution_add_relu(features, layer.weight, shortcut, 1, *rest)


class _Residual(nn.Module):
    def __init__(self, steps: Sequence[_ConvReLU], shortcut: nn.Module) -> None:
        super().__init__()
        self.inner, self.last, self.shortcut = nn.Sequential(*steps[:-1]), steps[-1], shortcut

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.inner(features), self.shortcut(features))
