"""Features of a frozen vision transformer, which take the place of the encoder's two deepest stages."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.errors import InputError, brief_reason
from unet.model.blank import blank_weights
from unet.model.layers import conv_block, standardised
from unet.model.pretrained import create_model, is_model
from unet.structures.batch import Tensors

DEFAULT_FOUNDATION = "vit_small_patch14_dinov2.lvd142m"
STRIDE = 16
_WIDTH = 256


class FrozenTransformer(nn.Module):
    """Its weights are buffers outside the state dict, so that nothing trains, averages or rewrites them."""

    def __init__(self, name: str, weights: Tensors | None) -> None:
        super().__init__()
        self.body = _create(name, pretrained=False, blank=weights is not None).eval()
        if weights is not None:
            self.body.load_state_dict(weights)
        _fold_layer_scales(self.body)
        for module in self.body.modules():
            for key, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                delattr(module, key)
                module.register_buffer(key, tensor.detach(), persistent=False)
        depth = len(self.body.blocks)
        self.blocks = sorted({max(depth * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        self.width: int = len(self.blocks) * self.body.embed_dim

    def train(self, mode: bool = True) -> "FrozenTransformer":
        return self

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """From normalised RGB images, which are scaled so that each patch covers a cell."""
        patches = self.body.patch_embed
        size = [side // STRIDE * patch for side, patch in zip(images.shape[2:], patches.patch_size, strict=True)]
        with torch.autocast(images.device.type, enabled=False):
            scaled = F.interpolate(images, size, mode="bilinear").to(patches.proj.weight.dtype)
            levels = self.body.forward_intermediates(
                scaled, self.blocks, norm=True, output_fmt="NLC", intermediates_only=True
            )
        cells = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        return torch.cat(levels, 2).unflatten(1, cells).permute(0, 3, 1, 2)


class Foundation(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, weights: Tensors | None) -> None:
        super().__init__()
        self.frozen = FrozenTransformer(name, weights)
        self.reduce = conv_block(self.frozen.width, _WIDTH, 1)
        self.channels = {STRIDE: _WIDTH, 2 * STRIDE: _WIDTH}
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(buffer, torch.tensor(self.frozen.body.pretrained_cfg[key]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """Maps by stride, from fp32 images that run from 0 to 1. Of many bands, it sees the first three."""
        colours = images[:, :3] if images.shape[1] >= 3 else images.mean(1, keepdim=True)
        tokens = self.frozen(standardised(colours, self.mean, self.deviation))
        reduced = self.reduce(tokens.to(next(self.reduce.parameters()).dtype))
        return {STRIDE: reduced, 2 * STRIDE: F.avg_pool2d(reduced, 2)}


@torch.no_grad()
def _fold_layer_scales(body: Any) -> None:
    """Each would cost a pass over the tokens."""
    for block in body.blocks:
        for name, path in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
            gamma, layer = getattr(getattr(block, name, None), "gamma", None), dict(block.named_modules()).get(path)
            if type(block).__name__ == "Block" and gamma is not None and type(layer) is nn.Linear:
                for parameter in layer.parameters():
                    parameter.view(len(gamma), -1).mul_(gamma[:, None])
                setattr(block, name, nn.Identity())


def fetch_weights(name: str, file: str | None) -> Tensors:
    """In half precision, as checkpoints hold them, so that a model trains on the very weights that it predicts with."""
    if file is not None and not Path(file).is_file():
        raise InputError(f"UNet.foundation_weights = {file!r}: no such file. Name a weights file, or set it to None.")
    weights = _create(name, file or True, blank=not file).state_dict()  # random ones show what a user's file lacks
    return {key: tensor.half() if tensor.is_floating_point() else tensor for key, tensor in weights.items()}


def _create(name: str, pretrained: bool | str, blank: bool) -> Any:
    unsuitable = f"UNet.foundation = {name!r} is not a plain vision transformer of timm. Use True for DINOv2-S."
    if not is_model(name):
        raise InputError(unsuitable)
    try:
        with blank_weights() if blank else torch.random.fork_rng(devices=[]):
            body = create_model(name, pretrained, num_classes=0, dynamic_img_size=True)
    except Exception as error:  # the hub, safetensors, pickle and timm each raise their own types
        if not pretrained or isinstance(error, TypeError):
            raise InputError(f"{unsuitable} ({brief_reason(error)})") from error
        raise InputError(
            f"Cannot load the weights of {name!r} for UNet.foundation: {brief_reason(error)}\n"
            "Set UNet.foundation_weights to a file that holds them, or UNet.foundation to False."
        ) from error
    patches = getattr(body, "patch_embed", None)
    if not (hasattr(body, "blocks") and hasattr(patches, "patch_size") and not hasattr(patches, "backbone")):
        raise InputError(unsuitable)
    return body
