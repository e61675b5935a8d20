"""The classifier's loss: class-weighted cross-entropy."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from unet.model.task import Loss
from unet.settings import Criterion
from unet.structures.batch import Batch
from unet.tasks.classes import class_weights, describe_weights, one_loss_each


class ClassifierLoss(Loss):
    weights: Tensor

    def __init__(self, options: Criterion, classes: tuple[str, ...], box_counts: NDArray[np.int64]) -> None:
        super().__init__()
        self._own_loss, self._classes = options.box_loss, classes
        self.register_buffer("weights", class_weights(box_counts, options.box_class_constant))

    def total(self, batch: Batch) -> Tensor:
        return self._weight_of_each_box(batch).sum()

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        logits, labels = logits.float().flatten(0, 1), batch.labels.flatten().clamp(min=0)
        if self._own_loss is None:
            losses = F.cross_entropy(logits, labels, reduction="none")
        else:
            losses = one_loss_each("box_loss", self._own_loss(logits, labels), labels, "box")
        return (losses * self._weight_of_each_box(batch).flatten()).sum()

    def describe(self) -> list[str]:
        return describe_weights("Box", self._classes, self.weights)

    def _weight_of_each_box(self, batch: Batch) -> Tensor:
        return self.weights[batch.labels.clamp(min=0)] * batch.valid
