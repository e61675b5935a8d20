"""The classifier's loss: class-weighted cross-entropy."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from unet.documents.fields import is_field
from unet.model.task import Loss
from unet.settings import Criterion
from unet.structures.batch import Batch
from unet.tasks.classes import class_weights, describe_weights, one_loss_each
from unet.tasks.classifier.head import Classified
from unet.tasks.classifier.partial_labels import likely_classes


class ClassifierLoss(Loss):
    weights: Tensor

    def __init__(self, options: Criterion, classes: tuple[str, ...], box_counts: NDArray[np.int64]) -> None:
        super().__init__()
        self._own_loss, self._classes = options.box_loss, classes
        self._other = next((index for index, name in enumerate(classes) if not is_field(name)), 0)
        self.register_buffer("weights", class_weights(box_counts, options.box_class_constant))

    def total(self, batch: Batch) -> Tensor:
        return self._weight_of_each_box(batch).sum()

    def forward(self, output: Classified, batch: Batch) -> Tensor:
        logits, labels = output.logits.float(), batch.labels.flatten().clamp(min=0)
        likely = likely_classes(logits, batch, self._other).flatten(0, 1) if "possible" in batch.targets else None
        logits = logits.flatten(0, 1)
        if self._own_loss is None:
            losses = F.cross_entropy(logits, labels if likely is None else likely, reduction="none")
        else:
            labels = labels if likely is None else likely.argmax(1)
            losses = one_loss_each("box_loss", self._own_loss(logits, labels), labels, "box")
        return (losses * self._weight_of_each_box(batch).flatten()).sum()

    def describe(self) -> list[str]:
        return describe_weights("Box", self._classes, self.weights)

    def _weight_of_each_box(self, batch: Batch) -> Tensor:
        return self.weights[batch.labels.clamp(min=0)] * batch.valid
