"""Colour augmentation. It runs on the device, inside the step, and suits any depth and number of channels."""

import torch
from torch import Tensor


def jitter_colours(images: Tensor, strength: float) -> Tensor:
    """Random saturation, tint, contrast and brightness for each of B x C x H x W images that run from 0 to 1."""
    colours = draw_colours(len(images), images.shape[1], strength, images.device)
    gain, of_mean, offset = colours[..., None, None].unbind(1)
    return torch.addcmul(offset, images, gain).addcmul_(images.mean(1, keepdim=True), of_mean)


def draw_colours(count: int, channels: int, strength: float, device: torch.device) -> Tensor:
    """B x 3 x C: each channel's gain, how much it gets of the mean of the channels, and its offset."""
    draws = (torch.rand(count, 3 + channels, device=device) * 2 - 1) * strength
    saturation, contrast, brightness, tint = draws.split([1, 1, 1, channels], 1)
    gain = (1 + contrast) * (1 + tint / 4)
    of_mean = gain * saturation * -float(channels == 3)
    return torch.stack([gain - of_mean, of_mean, (1 - gain + brightness) / 2], 1)
