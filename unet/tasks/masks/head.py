"""A class per pixel, reaching full size by pixel shuffle."""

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
        # As `pixel_shuffle`, which on a GPU makes a second copy in each direction to stay channels-last.
        cells = self.predict(self.hidden(features[self.stride])).permute(0, 2, 3, 1)
        count, height, width, _ = cells.shape
        pixels = cells.reshape(count, height, width, -1, self.stride, self.stride).permute(0, 1, 4, 2, 5, 3)
        return pixels.reshape(count, height * self.stride, width * self.stride, -1).permute(0, 3, 1, 2)
