"""One encoder and one decoder, feeding three heads that know nothing of each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from unet.imaging.canvas import DETAIL_WINDOW
from unet.imaging.colour import jitter_colours
from unet.model.decoder import Decoder
from unet.model.encoder import Encoder
from unet.model.text_encoder import TextEncoder
from unet.structures.spec import ModelSpec
from unet.structures.text_rows import encode_texts
from unet.tasks.classifier.head import POOLED_STRIDES, BoxClassifier
from unet.tasks.finder.head import BoxFinder, FinderOutputs
from unet.tasks.masks.head import MaskHead


class Outputs(NamedTuple):
    """Raw outputs, the same in training and in use. None where the model lacks the head."""

    features: dict[int, Tensor]  # what the classifier pools from, by stride
    mask_logits: Tensor | None = None  # B x classes x H x W
    finder: FinderOutputs | None = None
    box_logits: Tensor | None = None  # B x N x classes, for given boxes


class JointUNet(nn.Module):
    def __init__(
        self,
        spec: ModelSpec,
        pretrained: bool | str = False,
        colour_jitter: float = 0.0,
        dropout: float = 0.0,
        text_encoder: TextEncoder | None = None,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.colour_jitter = colour_jitter
        self.text_encoder = text_encoder  # frozen, and no part of the state dict
        finest_stride = spec.output_stride if spec.mask_classes else 4
        self.encoder = Encoder(spec.encoder, spec.preprocessing.channels, pretrained, finest_stride, dropout)
        self.decoder = Decoder(self.encoder.channels, finest_stride)
        self.mask_head = MaskHead(spec.output_stride, len(spec.mask_classes)) if spec.mask_classes else None
        self.finder = BoxFinder(dropout) if spec.finds_boxes else None
        self.classifier = BoxClassifier(spec, dropout) if spec.box_classes else None
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, boxes: Tensor, valid: Tensor, text: Tensor | None = None) -> Outputs:
        """Raw B x H x W x C pixels, with H and W multiples of 32, and the given boxes, padded to B x N x 4."""
        if self.classifier is None:
            return self.dense(images)
        queries, outputs = self.classifier.queries(boxes, valid, text), self.dense(images)
        return outputs._replace(box_logits=self.classifier(outputs.features, queries))

    def dense(self, images: Tensor) -> Outputs:
        """All that depends on the image alone. Given boxes and text cannot reach it, so they cannot leak into it."""
        features = self.features(images)
        return Outputs(
            {stride: features[stride] for stride in POOLED_STRIDES},
            None if self.mask_head is None else self.mask_head(features),
            None if self.finder is None else self.finder(features),
        )

    def features(self, images: Tensor) -> dict[int, Tensor]:
        """The decoder's maps by stride, which the heads share."""
        return self.decoder(self.encoder(self._normalise(images)))

    def classify(
        self, features: dict[int, Tensor], boxes: Tensor, context: Tensor, text: Tensor | None = None
    ) -> Tensor:
        """Class logits for B x N boxes. Each attends to itself and to the boxes marked in `context`."""
        assert self.classifier is not None
        return self.classifier(features, self.classifier.queries(boxes, context, text))

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.uint8]:
        """A row for each text, as `forward`, `classify` and the exported graph take it."""
        if self.text_encoder is None:
            return encode_texts(texts)
        return self.text_encoder.encode(texts, self.encoder.mean.device)

    def _normalise(self, pixels: Tensor) -> Tensor:
        preprocessing = self.spec.preprocessing
        low, high = preprocessing.intensity_range
        images = (pixels.float().permute(0, 3, 1, 2) - low) / (high - low)
        if preprocessing.detail_gain:
            images = images + 0.25 * torch.tanh(preprocessing.detail_gain * (images - _local_mean(images)))
        if self.training and self.colour_jitter:
            images = jitter_colours(images, self.colour_jitter)
        return images


def _local_mean(images: Tensor) -> Tensor:
    margin = DETAIL_WINDOW // 2
    rows = F.avg_pool2d(images, (1, DETAIL_WINDOW), 1, (0, margin), count_include_pad=False)
    return F.avg_pool2d(rows, (DETAIL_WINDOW, 1), 1, (margin, 0), count_include_pad=False)
