"""A class per pixel, reaching full size by pixel shuffle."""

import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.decoder import WIDTHS
from unet.model.layers import conv_block


class MaskHead(nn.Module):
    def __init__(self, stride: int, classes: int) -> None:
        super().__init__()
        self.stride = stride
        self.hidden = conv_block(WIDTHS[stride], WIDTHS[stride])
        self.predict = nn.Conv2d(WIDTHS[stride], classes * stride**2, 1)
        # A cell's pixels start out alike, or the untrained differences show as a checkerboard.
        for parameter in self.predict.parameters():
            parameter.data = parameter.data[:: stride**2].repeat_interleave(stride**2, 0)

    def forward(self, features: dict[int, Tensor]) -> Tensor:
        return F.pixel_shuffle(self.predict(self.hidden(features[self.stride])), self.stride)
