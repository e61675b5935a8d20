"""A class per pixel, reaching full size by pixel shuffle."""

from torch import Tensor

from unet.model.decoder import WIDTHS
from unet.model.layers import conv_block, pixel_shuffle, shuffled_predictor
from unet.model.task import Features, Head
from unet.structures.batch import Tensors
from unet.structures.spec import ModelSpec
from unet.tasks.classes import inherit_classes
from unet.tasks.masks.sampling import sampled_logits


class MaskHead(Head):
    def __init__(self, stride: int, classes: tuple[str, ...], sample_stride: int = 1) -> None:
        super().__init__()
        self.stride, self.classes, self.sample_stride = stride, classes, sample_stride
        self.hidden = conv_block(WIDTHS[stride], WIDTHS[stride])
        self.predict = shuffled_predictor(WIDTHS[stride], len(classes), stride)

    def forward(self, features: Features, prompt: None = None) -> Tensor:
        """B x classes x H x W logits. In training with a `sample_stride`, `sampled_logits`."""
        hidden = self.hidden(features[self.stride])
        if self.training and self.sample_stride > 1:
            return sampled_logits(hidden, self.predict, self.stride, self.sample_stride)
        return pixel_shuffle(self.predict(hidden), self.stride)

    def adapt(self, saved: Tensors, old: ModelSpec) -> Tensors:
        # Class 0 is the background, whatever each dataset calls it.
        return inherit_classes(self.predict, saved, ("", *old.mask_classes[1:]), ("", *self.classes[1:]))
