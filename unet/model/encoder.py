"""A timm model with stages, as a pyramid of feature maps."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unet.errors import InputError, brief_reason
from unet.model.blank import blank_weights
from unet.model.layers import standardised
from unet.model.pretrained import create_model, is_model
from unet.model.resnet import fastest_pyramid, is_fully_fused
from unet.process import without_telemetry

with without_telemetry():
    from timm.layers import DropPath
    from timm.models import convnext, get_pretrained_cfg, resnet

DEFAULT_ENCODER = "resnet18"
REQUIRED_STRIDES = {4, 8, 16, 32}
_RESIDUAL_BLOCKS = (resnet.BasicBlock, resnet.Bottleneck, convnext.ConvNeXtBlock)


class Encoder(nn.Module):
    """All that the rest needs of a backbone: `channels` by stride, `forward` and `freeze`."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        channels: int,
        pretrained: bool | str,
        finest_stride: int = 1,
        dropout: float = 0.0,
        coarsest_stride: int = 32,
    ) -> None:
        super().__init__()
        self.body = _create(name, channels, pretrained, coarsest_stride)
        if dropout:
            _skip_blocks_at_random(self.body, dropout)
        self._pyramid = fastest_pyramid(self.body, finest_stride)
        self.is_fully_fused = is_fully_fused(self.body, self._pyramid)
        self.strides: list[int] = self.body.feature_info.reduction()
        self.channels: dict[int, int] = dict(zip(self.strides, self.body.feature_info.channels(), strict=True))
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(self.body.pretrained_cfg[key])
            self.register_buffer(buffer, (values if channels == 3 else values.mean().repeat(channels)).view(-1, 1, 1))
        self._frozen: list[nn.Module] = []

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """B x C x H x W maps by stride, at least down to `finest_stride`, from fp32 images that run from 0 to 1."""
        # Where the weights are half precision, this is the one cast of the images.
        inputs = standardised(images, self.mean, self.deviation).to(next(self.body.parameters()).dtype)
        levels = _channels_first(self.body, self._pyramid(self.body, inputs))
        return dict(zip(self.strides[-len(levels) :], levels, strict=True))

    def freeze(self, stages: bool | int) -> None:
        """Fix the weights and BatchNorm statistics of the first `stages` levels of the pyramid; True is all."""
        if not stages:
            return
        ends = [name.replace(".", "_") for name in self.body.feature_info.module_name()]
        if stages > len(ends):
            raise InputError(f"Optimizer.freeze_encoder is {stages}, but this encoder has {len(ends)} stages.")
        modules = [(name.replace(".", "_"), module) for name, module in self.body.named_modules()]
        end = ends[stages - 1]
        inside = [i for i, (name, _) in enumerate(modules) if stages is True or f"{name}_".startswith(f"{end}_")]
        if not inside:
            raise InputError(
                "This encoder's stages cannot be told apart. Set Optimizer.freeze_encoder to True or False."
            )
        self._frozen = [module for _, module in modules[: inside[-1] + 1]]
        for module in self._frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> "Encoder":
        super().train(mode)
        for module in self._frozen:
            module.training = False
        return self


def uses_batchnorm(name: str) -> bool:
    return _outline(name).has_batchnorm


def has_own_kernels(name: str, finest_stride: int) -> bool:
    """Whether such an `Encoder` would be `is_fully_fused`."""
    return finest_stride >= min(REQUIRED_STRIDES) and _outline(name).is_fully_fused


class _Outline(NamedTuple):
    strides: dict[int, int]  # by timm's index of the stage
    has_batchnorm: bool
    is_fully_fused: bool


@cache
def _outline(name: str) -> _Outline:
    """What only building a model tells."""
    with blank_weights():
        body = _create(name, 3, pretrained=False)
    strides = dict(zip(body.feature_info.out_indices, body.feature_info.reduction(), strict=True))
    has_batchnorm = any(isinstance(module, _BatchNorm) for module in body.modules())
    return _Outline(strides, has_batchnorm, is_fully_fused(body, fastest_pyramid(body, min(REQUIRED_STRIDES))))


def _skip_blocks_at_random(body: nn.Module, last_share: float) -> None:
    """Stochastic depth (Huang et al., 2016), in the place that timm's blocks keep for it.

    Some blocks have that place but no shortcut, and skipping one of those would blank the image.
    """
    slots = [module for module in body.modules() if hasattr(module, "drop_path")]
    blocks = [block for block in slots if isinstance(block, _RESIDUAL_BLOCKS) or getattr(block, "has_skip", False)]
    for depth, block in enumerate(blocks, 1):
        block.drop_path = DropPath(last_share * depth / len(blocks))


def _create(name: str, channels: int, pretrained: bool | str, coarsest_stride: int = 32) -> Any:
    if not is_model(name):
        raise InputError(f"UNet.encoder = {name!r} is not a timm model. Try 'resnet18', or see timm.list_models().")
    if isinstance(pretrained, str) and not Path(pretrained).is_file():
        raise InputError(f"UNet.pretrained = {pretrained!r}: no such file. Name a weights file, or use True or False.")
    unsupported = (
        f"UNet.encoder = {name!r} does not give feature maps at strides 4, 8, 16 and 32. "
        "Choose a convolutional or Swin-like model, such as 'resnet34' or 'convnext_tiny'. "
        "A plain vision transformer can be UNet.foundation."
    )
    stages = _stages(name, coarsest_stride)
    try:
        body = create_model(name, pretrained, features_only=True, in_chans=channels, **_any_size(name), **stages)
    except Exception as error:  # the hub, safetensors, pickle and timm each raise their own types
        reason = brief_reason(error)
        if not pretrained:
            raise InputError(f"{unsupported} ({reason})") from error
        raise InputError(
            f"Cannot load pretrained weights for {name!r} with UNet.pretrained = {pretrained!r}: {reason}\n"
            "Set UNet.pretrained to a file with this encoder's weights, or to False to train from scratch."
        ) from error
    if not _gives_a_pyramid(body, channels, coarsest_stride):
        raise InputError(unsupported)
    return body


def _any_size(name: str) -> dict[str, Any]:
    return {"strict_img_size": False} if getattr(get_pretrained_cfg(name), "fixed_input_size", False) else {}


def _stages(name: str, coarsest_stride: int) -> dict[str, Any]:
    if coarsest_stride >= max(REQUIRED_STRIDES):
        return {}
    return {"out_indices": [index for index, stride in _outline(name).strides.items() if stride <= coarsest_stride]}


def _channels_first(body: Any, levels: list[Tensor]) -> list[Tensor]:
    channels_last = getattr(body, "output_fmt", None) == "NHWC"
    return [level.permute(0, 3, 1, 2) for level in levels] if channels_last else levels


def _gives_a_pyramid(body: Any, channels: int, coarsest_stride: int) -> bool:
    """Tried, because some models state strides that their unpadded maps do not have."""
    strides, widths = body.feature_info.reduction(), body.feature_info.channels()
    try:
        with torch.no_grad():
            shapes = [level.shape[1:] for level in _channels_first(body, body.eval()(torch.zeros(1, channels, 64, 96)))]
    except (RuntimeError, AssertionError):
        return False
    body.train()
    expected = [(width, 64 // stride, 96 // stride) for width, stride in zip(widths, strides, strict=True)]
    return set(strides) >= {stride for stride in REQUIRED_STRIDES if stride <= coarsest_stride} and shapes == expected
