"""A class per pixel, reaching full size by pixel shuffle."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unet.model.decoder import WIDTHS
from unet.model.layers import conv_block, pixel_shuffle, shuffled_predictor
from unet.model.task import Features, Head
from unet.structures.batch import Tensors
from unet.structures.spec import ModelSpec
from unet.tasks.classes import inherit_classes


class MaskHead(Head):
    def __init__(self, stride: int, classes: tuple[str, ...], sample_stride: int = 1) -> None:
        super().__init__()
        self.stride, self.classes, self.sample_stride = stride, classes, sample_stride
        self.hidden = conv_block(WIDTHS[stride], WIDTHS[stride])
        self.predict = shuffled_predictor(WIDTHS[stride], len(classes), stride)

    def forward(self, features: Features, prompt: None = None) -> Tensor:
        """B x classes x H x W logits. In training, only those of every `sample_stride`th row and column."""
        hidden = self.hidden(features[self.stride])
        if self.training and self.sample_stride > 1:
            return sampled_logits(hidden, self.predict, self.stride, self.sample_stride)
        return pixel_shuffle(self.predict(hidden), self.stride)

    def adapt(self, saved: Tensors, old: ModelSpec) -> Tensors:
        # Class 0 is the background, whatever each dataset calls it.
        return inherit_classes(self.predict, saved, ("", *old.mask_classes[1:]), ("", *self.classes[1:]))


def sampled_logits(hidden: Tensor, predict: Any, factor: int, step: int) -> Tensor:
    """`pixel_shuffle(predict(hidden), factor)[..., ::step, ::step]`, without writing out the other pixels.

    A window of `step` x `step` cells holds `factor` x `factor` samples, so one strided convolution gives them all.
    """
    margin = step - 1  # in cells, of padding
    skipped, first = divmod(margin * factor, step)
    pixels = torch.arange(step * factor, device=hidden.device).view(step, factor)
    picks = (pixels == (first + step * torch.arange(factor, device=hidden.device))[:, None, None]).to(hidden.dtype)
    # A row for each sample and cell, which marks the sample's pixel if it lies in that cell.
    both = (picks[:, None, :, None, :, None] * picks[:, None, :, None, :]).view(-1, factor**2)
    weight = both @ predict.weight.flatten(1).unflatten(0, (-1, factor**2))
    weight = weight.view(-1, step, step, hidden.shape[1]).permute(0, 3, 1, 2)
    bias = predict.bias.view(-1, factor**2) @ both.view(factor**2, -1, factor**2).sum(1).T
    samples = pixel_shuffle(F.conv2d(hidden, weight, bias.flatten(), step, margin), factor)
    height, width = (math.ceil(side * factor / step) for side in hidden.shape[2:])
    return samples[..., skipped : skipped + height, skipped : skipped + width]
