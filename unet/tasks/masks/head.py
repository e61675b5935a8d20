"""A class per pixel, reaching full size by pixel shuffle."""

from torch import Tensor, nn

from unet.model.decoder import WIDTHS
from unet.model.layers import conv_block
from unet.model.task import Features, Head
from unet.structures.batch import Tensors
from unet.structures.spec import ModelSpec
from unet.tasks.classes import inherit_classes


class MaskHead(Head):
    def __init__(self, stride: int, classes: tuple[str, ...]) -> None:
        super().__init__()
        self.stride, self.classes = stride, classes
        self.hidden = conv_block(WIDTHS[stride], WIDTHS[stride])
        self.predict = nn.Conv2d(WIDTHS[stride], len(classes) * stride**2, 1)
        # A cell's pixels start out alike, or the untrained differences show as a checkerboard.
        for parameter in self.predict.parameters():
            parameter.data = parameter.data[:: stride**2].repeat_interleave(stride**2, 0)

    def forward(self, features: Features, prompt: None = None) -> Tensor:
        """B x classes x H x W logits."""
        # As `pixel_shuffle`, which on a GPU makes a second copy in each direction to stay channels-last.
        cells = self.predict(self.hidden(features[self.stride])).permute(0, 2, 3, 1)
        count, height, width, _ = cells.shape
        pixels = cells.reshape(count, height, width, -1, self.stride, self.stride)
        pixels = pixels.permute(0, 1, 4, 2, 5, 3)  # B x rows x stride x columns x stride x classes
        return pixels.reshape(count, height * self.stride, width * self.stride, -1).permute(0, 3, 1, 2)

    def adapt(self, saved: Tensors, old: ModelSpec) -> Tensors:
        # Class 0 is the background, whatever each dataset calls it.
        return inherit_classes(self.predict, saved, ("", *old.mask_classes[1:]), ("", *self.classes[1:]))
