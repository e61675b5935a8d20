"""One encoder and one decoder, feeding the heads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from unet.imaging.canvas import DETAIL_WINDOW
from unet.imaging.colour import draw_colours, jitter_colours
from unet.model.decoder import Decoder
from unet.model.encoder import Encoder
from unet.model.foundation import Foundation
from unet.model.fusion import fused
from unet.model.task import Axes, Decoding, Features, HeadOptions, Task
from unet.model.text_encoder import TextEncoder
from unet.structures.batch import MIRRORED, Batch, Tensors
from unet.structures.spec import ModelSpec
from unet.structures.text_rows import encode_texts


class Outputs(NamedTuple):
    features: Features
    heads: dict[str, Any]  # each head's raw output, by its task's name


class Stages(NamedTuple):
    """The parts of a forward pass. Training wraps them, to compile each and to give heads their own streams."""

    prompts: Mapping[str, Callable[[Batch], Any]]
    features: Callable[[Tensor, Tensor | None], Features]
    heads: Mapping[str, Callable[[Features, Any], Any]]


class JointUNet(nn.Module):
    def __init__(
        self,
        spec: ModelSpec,
        tasks: Sequence[Task],
        pretrained: bool | str = False,
        colour_jitter: float = 0.0,
        dropout: float = 0.0,
        text_encoder: TextEncoder | None = None,
        foundation_weights: Tensors | None = None,
        mask_sample_stride: int = 1,
    ) -> None:
        """It gets a head for each of `tasks` that `spec` names."""
        super().__init__()
        self.spec, self.tasks = spec, tuple(task for task in tasks if task.name in spec.heads)
        self.colour_jitter = colour_jitter
        self.text_encoder = text_encoder  # no part of the state dict: a head that fine-tunes it has a copy
        finest_stride = min(task.finest_stride(spec) for task in self.tasks)
        self.foundation = Foundation(spec.foundation, foundation_weights) if spec.foundation else None
        deepest = self.foundation.channels if self.foundation else {}
        coarsest_stride = min(deepest, default=64) // 2
        channels = spec.preprocessing.channels
        self.encoder = Encoder(spec.encoder, channels, pretrained, finest_stride, dropout, coarsest_stride)
        self.decoder = Decoder(self.encoder.channels | deepest, finest_stride)
        options = HeadOptions(dropout, text_encoder, mask_sample_stride)
        self.heads: Any = nn.ModuleDict({task.name: task.build_head(spec, options) for task in self.tasks})
        self.to(memory_format=torch.channels_last)

    @property
    def output_axes(self) -> dict[str, Axes]:
        return {name: axes for task in self.tasks for name, axes in task.outputs(self.spec).items()}

    def forward(self, batch: Batch, stages: Stages | None = None) -> Outputs:
        """The images' sides are multiples of 32."""
        stages = stages or self.stages()
        prompts = {name: prompt(batch) for name, prompt in stages.prompts.items()}
        features = stages.features(batch.images, batch.targets.get(MIRRORED))
        bases, outputs = {task.name: task.builds_on for task in self.tasks}, dict[str, Any]()
        for name, head in stages.heads.items():
            outputs[name] = head(outputs[base].tokens if (base := bases[name]) else features, prompts.get(name))
        return Outputs(features, outputs)

    def stages(self) -> Stages:
        prompts = {task.name: self.heads[task.name].prompt for task in self.tasks if task.reads_boxes}
        return Stages(prompts, self.features, dict(self.heads))

    def features(self, images: Tensor, mirrored: Tensor | None = None) -> Features:
        """From raw B x H x W x C pixels."""
        images = self._normalise(images)
        return self.decoder(self.encoder(images) | (self.foundation(images) if self.foundation else {}), mirrored)

    def decode(self, outputs: Outputs, limits: Tensor, threshold: float = 0.0) -> Tensors:
        """The tensors of `output_axes`. `Decoding` explains the arguments."""
        return self.decode_into(outputs, Decoding(outputs.features, limits, threshold, {}))

    def decode_into(self, outputs: Outputs, decoding: Decoding) -> Tensors:
        for task in self.tasks:
            decoding.tensors |= task.decode(self.heads[task.name], outputs.heads[task.name], decoding)
        return decoding.tensors

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.uint8]:
        """A row for each text, as a batch and the exported graph take it."""
        if self.text_encoder is None:
            return encode_texts(texts)
        return self.text_encoder.encode(texts, self.encoder.mean.device)

    def _normalise(self, pixels: Tensor) -> Tensor:
        preprocessing = self.spec.preprocessing
        low, high = preprocessing.intensity_range
        jitter = self.colour_jitter if self.training else 0.0
        if jitter and not preprocessing.detail_gain and pixels.shape[3] <= 4 and (functions := fused()):
            return functions.recolour(
                pixels, low, high, draw_colours(len(pixels), pixels.shape[3], jitter, pixels.device)
            )
        images = pixels.float().permute(0, 3, 1, 2)
        images = (images - low if low else images) / (high - low)
        if preprocessing.detail_gain:
            images = images + 0.25 * torch.tanh(preprocessing.detail_gain * (images - _local_mean(images)))
        return jitter_colours(images, jitter) if jitter else images


def _local_mean(images: Tensor) -> Tensor:
    margin = DETAIL_WINDOW // 2
    rows = F.avg_pool2d(images, (1, DETAIL_WINDOW), 1, (0, margin), count_include_pad=False)
    return F.avg_pool2d(rows, (DETAIL_WINDOW, 1), 1, (margin, 0), count_include_pad=False)
