"""Samples stacked into fixed-shape tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

PADDING = -1  # the label of a box that only fills the bucket

MIRRORED = "mirrored"  # a target in training: B x 2 bool, whether left and right, and top and bottom, were swapped

Tensors = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Batch:
    images: Tensor  # B x H x W x C, uint8 or uint16
    boxes: Tensor  # B x N x 4, float32 corners on the canvas; N is 0 only when predicting without given boxes
    labels: Tensor  # B x N, int64 or PADDING
    text: Tensor  # B x N x the bytes of a `TextCoder`'s row, uint8
    targets: Tensors = field(default_factory=dict)  # what the tasks' losses need besides, each with B rows

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Batch":
        """The inverse of `tensors`."""
        targets = dict(tensors)
        inputs = {name: targets.pop(name) for name in ("images", "boxes", "labels", "text")}
        return cls(**inputs, targets=targets)

    def tensors(self) -> Tensors:
        return {"images": self.images, "boxes": self.boxes, "labels": self.labels, "text": self.text, **self.targets}

    @property
    def valid(self) -> Tensor:
        """B x N: which rows hold a box."""
        return self.labels != PADDING

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch.of({name: function(tensor) for name, tensor in self.tensors().items()})

    def rows(self, start: int, stop: int) -> "Batch":
        return self.map(lambda tensor: tensor[start:stop])
