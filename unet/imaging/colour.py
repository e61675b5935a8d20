"""Colour augmentation. It runs on the device, inside the step, and suits any depth and number of channels."""

import torch
from torch import Tensor


def jitter_colours(images: Tensor, strength: float) -> Tensor:
    """Random saturation, tint, contrast and brightness for each of B x C x H x W images that run from 0 to 1."""
    count, channels = images.shape[:2]
    draws = (torch.rand(count, 3 + channels, 1, 1, device=images.device) * 2 - 1) * strength
    saturation, contrast, brightness, tint = draws.split([1, 1, 1, channels], 1)
    if channels == 3:
        images = torch.lerp(images.mean(1, keepdim=True), images, 1 + saturation)
    gain = (1 + contrast) * (1 + tint / 4)
    return torch.addcmul(0.5 - gain / 2 + brightness / 2, images, gain)
