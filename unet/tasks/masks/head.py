"""A class per pixel, reaching full size by pixel shuffle."""

from torch import Tensor

from unet.model.decoder import WIDTHS
from unet.model.layers import conv_block, pixel_shuffle, shuffled_predictor
from unet.model.task import Features, Head
from unet.structures.batch import Tensors
from unet.structures.spec import ModelSpec
from unet.tasks.classes import inherit_classes


class MaskHead(Head):
    def __init__(self, stride: int, classes: tuple[str, ...]) -> None:
        super().__init__()
        self.stride, self.classes = stride, classes
        self.hidden = conv_block(WIDTHS[stride], WIDTHS[stride])
        self.predict = shuffled_predictor(WIDTHS[stride], len(classes), stride)

    def forward(self, features: Features, prompt: None = None) -> Tensor:
        """B x classes x H x W logits."""
        return pixel_shuffle(self.predict(self.hidden(features[self.stride])), self.stride)

    def adapt(self, saved: Tensors, old: ModelSpec) -> Tensors:
        # Class 0 is the background, whatever each dataset calls it.
        return inherit_classes(self.predict, saved, ("", *old.mask_classes[1:]), ("", *self.classes[1:]))
