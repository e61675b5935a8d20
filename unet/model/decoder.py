"""The bottom and the rising half of the U."""

import torch
from torch import Tensor, nn

from unet.model.fusion import fused
from unet.model.layers import conv_block

WIDTHS = {32: 128, 16: 128, 8: 128, 4: 64, 2: 32, 1: 16}  # channels by stride
SWAPPED = {32: 0.5, 16: 0.5, 8: 0.25, 4: 0.25}  # the share of them that tells of mirroring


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


def tell_mirroring(features: Tensor, mirrored: Tensor, share: float) -> Tensor:
    """In mirrored images, some channels swap places, so that a left door is never taught as a right one.

    The sum of two such channels is blind to the mirror, and their difference changes its sign with it.
    """
    cells = features.permute(0, 2, 3, 1)
    channels = torch.arange(cells.shape[3], device=cells.device)
    swaps = (mirrored[:, :1] + 2 * mirrored[:, 1:]) * (channels < share * len(channels))
    return cells.gather(3, (channels ^ swaps)[:, None, None].expand_as(cells)).permute(0, 3, 1, 2)


class Level(nn.Module):
    """Doubles the coarser map and adds the encoder's. Concatenating them scored the same, for a third more work."""

    def __init__(self, coarse: int, skip: int | None, width: int) -> None:
        super().__init__()
        self.coarse = _projection(coarse, width)
        self.skip = None if skip is None else _projection(skip, width)
        self.blend = nn.Sequential(conv_block(width, width), conv_block(width, width))

    def forward(self, coarse: Tensor, skip: Tensor | None) -> Tensor:
        if self.skip is not None and (functions := fused()):
            return self.blend(functions.doubled(self.coarse(coarse), self.skip(skip)))
        # By broadcasting: autocast would run `interpolate` in fp32, and its compiled backward pass is slow.
        cells = self.coarse(coarse).permute(0, 2, 3, 1)
        cells = cells[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)  # B x H x 2 x W x 2 x C
        if self.skip is not None:
            cells = cells + self.skip(skip).to(cells.dtype).permute(0, 2, 3, 1).reshape(cells.shape)
        return self.blend(cells.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2))


class Decoder(nn.Module):
    def __init__(self, encoder_channels: dict[int, int], output_stride: int) -> None:
        super().__init__()
        self.context = Context(encoder_channels[32])
        self.strides = [stride for stride in WIDTHS if output_stride <= stride < 32]
        self.levels = nn.ModuleList(
            Level(WIDTHS[2 * stride], encoder_channels.get(stride), WIDTHS[stride]) for stride in self.strides
        )

    def forward(self, skips: dict[int, Tensor], mirrored: Tensor | None = None) -> dict[int, Tensor]:
        def told(stride: int, level: Tensor) -> Tensor:
            return (
                level if mirrored is None or stride not in SWAPPED else tell_mirroring(level, mirrored, SWAPPED[stride])
            )

        features = {32: told(32, self.context(skips[32]))}
        for stride, level in zip(self.strides, self.levels, strict=True):
            features[stride] = told(stride, level(features[2 * stride], skips.get(stride)))
        return features


def _projection(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else conv_block(inputs, outputs, 1)
