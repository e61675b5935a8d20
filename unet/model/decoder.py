"""The bottom and the rising half of the U."""

import torch
from torch import Tensor, nn

from unet.model.layers import conv_block

WIDTHS = {32: 128, 16: 128, 8: 128, 4: 64, 2: 32, 1: 16}  # channels by stride


class Context(nn.Module):
    """Dilated convolutions that let each cell see most of the image."""

    def __init__(self, inputs: int, width: int = 256) -> None:
        super().__init__()
        self.enter = conv_block(inputs, width, 1)
        self.dilated = nn.ModuleList(conv_block(width, width, dilation=dilation) for dilation in (2, 4, 8))
        self.leave = conv_block(width, WIDTHS[32], 1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.enter(features)
        for block in self.dilated:
            features = features + block(features)
        return self.leave(features)


class Decoder(nn.Module):
    def __init__(self, encoder_channels: dict[int, int], output_stride: int) -> None:
        super().__init__()
        self.context = Context(encoder_channels[32])
        self.strides = [stride for stride in WIDTHS if output_stride <= stride < 32]
        self.levels = nn.ModuleList(
            nn.Sequential(
                conv_block(WIDTHS[2 * stride] + encoder_channels.get(stride, 0), WIDTHS[stride]),
                conv_block(WIDTHS[stride], WIDTHS[stride]),
            )
            for stride in self.strides
        )

    def forward(self, skips: dict[int, Tensor]) -> dict[int, Tensor]:
        features = {32: self.context(skips[32])}
        for stride, level in zip(self.strides, self.levels, strict=True):
            inputs = _doubled(features[2 * stride])
            if stride in skips:
                inputs = torch.cat([inputs, skips[stride].to(inputs.dtype)], 1)
            features[stride] = level(inputs)
        return features


def _doubled(features: Tensor) -> Tensor:
    """Nearest upsampling. Autocast would run `interpolate` in fp32, and its compiled backward pass is slow."""
    count, channels, height, width = features.shape
    repeated = features.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    return repeated.reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)
