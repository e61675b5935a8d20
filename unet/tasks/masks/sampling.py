"""Logits of every `step`th row and column of an image, for training, without computing the other pixels'.

A window of `step` x `step` cells, each of `factor` x `factor` pixels, holds `factor` x `factor` samples. They stay in
their windows, as B x rows x columns x factor x factor x classes, because our loss needs no order. Windows reach beyond
the image.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unet.structures.records import IGNORE


def sampled_logits(hidden: Tensor, predict: Any, factor: int, step: int) -> Tensor:
    """Of `pixel_shuffle(predict(hidden), factor)`, by one strided convolution."""
    margin = step - 1  # in cells, of padding
    pixels = torch.arange(step * factor, device=hidden.device).view(step, factor)
    places = margin * factor % step + step * torch.arange(factor, device=hidden.device)
    picks = (pixels == places[:, None, None]).to(hidden.dtype)
    # A row for each sample and cell, which marks the sample's pixel if it lies in that cell.
    both = (picks[:, None, :, None, :, None] * picks[:, None, :, None, :]).view(-1, factor**2)
    weight = both @ predict.weight.flatten(1).unflatten(0, (-1, factor**2))
    weight = weight.unflatten(1, (-1, step, step)).transpose(0, 1).flatten(0, 1).permute(0, 3, 1, 2)
    bias = both.view(factor**2, -1, factor**2).sum(1) @ predict.bias.view(-1, factor**2).T
    windows = F.conv2d(hidden, weight, bias.flatten(), step, margin)
    return windows.permute(0, 2, 3, 1).unflatten(3, (factor, factor, -1))


def in_windows(masks: Tensor, logits: Tensor, step: int) -> Tensor:
    """Sampled B x H x W masks, arranged as the sampled `logits` are, with IGNORE beyond the image."""
    _, rows, columns, factor = logits.shape[:4]
    before = _before_the_image(factor, step)
    below, right = (
        count * factor - before - side for count, side in zip((rows, columns), masks.shape[1:], strict=True)
    )
    padded = F.pad(masks, (before, right, before, below), value=IGNORE)
    return padded.view(-1, rows, factor, columns, factor).transpose(2, 3)


def as_image(logits: Tensor, masks: Tensor, step: int) -> Tensor:
    """Sampled logits as B x classes x H x W, like the sampled `masks`."""
    before, (height, width) = _before_the_image(logits.shape[3], step), masks.shape[1:]
    image = logits.permute(0, 5, 1, 3, 2, 4).flatten(4, 5).flatten(2, 3)
    return image[..., before : before + height, before : before + width]


def _before_the_image(factor: int, step: int) -> int:
    """How many samples lie in the padding."""
    return (step - 1) * factor // step
