"""The contract between a head and everything else. docs/extending.md walks through it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from unet.loading.batching import Collator
from unet.model.text_encoder import TextEncoder
from unet.settings import Criterion
from unet.structures.batch import Batch, Tensors
from unet.structures.boxes import Boxes
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import ClassCounts, Dataset, Sample, Truth
from unet.structures.scores import Dispute, Scores
from unet.structures.spec import ModelSpec
from unet.structures.statistics import Ratio, Statistics
from unet.structures.text_rows import TextCoder, encode_texts
from unet.structures.tiles import PreparedImage, Tile

Features = dict[int, Tensor]  # the decoder's B x C x H x W maps, by stride
# What each axis of an output runs over, after the batch's: 'height', 'width', 'found', 'given', or None if it is fixed.
Axes = tuple[str | None, ...]


class HeadOptions(NamedTuple):
    dropout: float = 0.0
    text_encoder: TextEncoder | None = None
    mask_sample_stride: int = 1


class Head(nn.Module):
    """`forward(features, prompt)` gives its raw outputs, the same in training and in use."""

    def prompt(self, batch: Batch) -> Any:
        """What it makes of the given boxes and text before there are features. Only asked if its task reads boxes."""

    def adapt(self, saved: Tensors, old: ModelSpec) -> Tensors:
        """For fine-tuning: the weights of this head in another model, as far as they suit this one."""
        return saved


class Loss(nn.Module, ABC):
    """`forward(output, batch)` is a sum. Over `total`, it is the same however a batch is split over steps or GPUs."""

    @abstractmethod
    def total(self, batch: Batch) -> Tensor:
        """The divisor, from the labels alone."""

    def describe(self) -> list[str]:
        """Lines for the log."""
        return []


@dataclass
class Decoding:
    """One batch, as it passes through the tasks in their order."""

    features: Features
    limits: Tensor  # B x 4: the largest corners inside each unpadded image
    threshold: float  # boxes that score less need not be found
    tensors: Tensors  # what the tasks before have decoded
    # In a CUDA graph no shape may depend on the data, so it has this many rows for an image's found boxes.
    rows: int | None = None
    overflows: list[Tensor] = field(default_factory=list)  # if any holds, the batch is decoded again without `rows`


class Merger(ABC):
    """Puts one image's answer together from its tiles, which arrive in the order of the grid."""

    @abstractmethod
    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        """The tile's part of the outputs, as arrays. An `inference.joining.DeviceMerger` gets tensors instead."""

    @abstractmethod
    def finish(self, prediction: Prediction) -> Prediction:
        """`prediction` with this head's answer, at the image's original size."""


class Metric(ABC):
    """Counts image by image. It must pickle."""

    @abstractmethod
    def add(self, truth: Truth, prediction: Prediction) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    @abstractmethod
    def scores(self) -> Scores: ...

    def statistics(self) -> Statistics:
        """What these images add to each overall metric, for its interval. This default suits a mean over images."""
        return {name: Ratio.of(value, 1, "any") for name, value in self.scores().metrics.items()}


class Task(ABC):
    """Answers everything about one head. It has no state."""

    name: ClassVar[str]  # in checkpoints
    title: ClassVar[str]  # in the log
    loss_name: ClassVar[str]
    metrics: ClassVar[dict[str, str]]  # with what each means
    headlines: ClassVar[tuple[str, ...]]  # the metrics that join `score`
    reads_boxes: ClassVar[bool] = False  # given boxes and their text reach only such heads
    builds_on: ClassVar[str | None] = None  # a task before it, whose output's `tokens` its head gets for features
    side_stream: ClassVar[bool] = False  # its kernels are small, so a GPU should run them beside the other heads'
    is_fully_fused: ClassVar[bool] = False  # our kernels serve its head and loss, so compiling would gain nothing

    @property
    def weight_setting(self) -> str:
        return f"{self.loss_name}_weight"

    def weight(self, options: Criterion) -> float:
        return getattr(options, self.weight_setting, 1.0)

    @abstractmethod
    def has_labels(self, dataset: Dataset, split: str) -> bool: ...

    def measurable(self, spec: ModelSpec, dataset: Dataset, split: str) -> list[str]:
        """The metrics that the split's labels give a value."""
        return list(self.metrics) if self.has_labels(dataset, split) else []

    def specify(self, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
        """`spec` with what this head must remember of the dataset."""
        return spec

    def finest_stride(self, spec: ModelSpec) -> int:
        """Of the features that it needs."""
        return 4

    @abstractmethod
    def build_head(self, spec: ModelSpec, options: HeadOptions) -> Head: ...

    def targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        """The sample's row of `Batch.targets`. Shapes depend on the canvas alone, with or without labels."""
        return {}

    def box_targets(self, spec: ModelSpec, boxes: Boxes) -> dict[str, np.ndarray]:
        """More of `Batch.targets`, with a row for each box. They are padded with zeros."""
        return {}

    @abstractmethod
    def build_loss(self, spec: ModelSpec, options: Criterion, counts: ClassCounts) -> Loss: ...

    @abstractmethod
    def outputs(self, spec: ModelSpec) -> dict[str, Axes]:
        """What `decode` adds, under the names that it has in the ONNX file."""

    @abstractmethod
    def decode(self, head: Any, output: Any, decoding: Decoding) -> Tensors:
        """From the head's raw output. Validation, prediction and export all run this."""

    @abstractmethod
    def build_merger(self, spec: ModelSpec, image: PreparedImage, threshold: float, detail: MaskDetail) -> Merger: ...

    @abstractmethod
    def build_metric(self, spec: ModelSpec) -> Metric: ...

    def disputes(self, spec: ModelSpec, truth: Truth, prediction: Prediction) -> Iterable[Dispute]:
        return ()


def collator_for(spec: ModelSpec, tasks: Sequence[Task], encode: TextCoder = encode_texts) -> Collator:
    """Its batches hold the targets of those `tasks` that the model has."""
    own = [task for task in tasks if task.name in spec.heads]
    box_targets = [partial(task.box_targets, spec) for task in own]
    return Collator(spec.preprocessing, [task.targets for task in own], encode, box_targets)
