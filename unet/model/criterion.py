"""The three losses, weighted. Each is a sum over a total, so that a batch can be split over steps or GPUs."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from unet import settings
from unet.errors import InputError
from unet.model.network import Outputs
from unet.structures.batch import PADDING, Batch
from unet.structures.records import IGNORE
from unet.tasks.class_weights import class_weights
from unet.tasks.finder.loss import detection_loss
from unet.tasks.masks.loss import segmentation_loss

TERMS = ("box", "segmentation", "detection")


class JointCriterion(nn.Module):
    box_weights: Tensor
    mask_weights: Tensor

    def __init__(
        self, options: settings.Criterion, box_counts: NDArray[np.int64], pixel_counts: NDArray[np.int64]
    ) -> None:
        super().__init__()
        self.options = options
        self._sampled = slice(None, None, options.mask_sample_stride)
        box_weights = class_weights(box_counts, options.box_class_constant)
        mask_weights = class_weights(pixel_counts, options.mask_class_constant)
        self.register_buffer("box_weights", torch.tensor(box_weights, dtype=torch.float32))
        self.register_buffer("mask_weights", torch.tensor(mask_weights, dtype=torch.float32))

    def terms(self, sums: Tensor, batch: Batch, totals: Tensor | None = None) -> Tensor:
        """The weighted TERMS; the loss is their sum. For part of a batch, pass the whole batch's `totals`."""
        return sums / (self.totals(batch) if totals is None else totals).clamp(min=1)

    def totals(self, batch: Batch) -> Tensor:
        """What each term is divided by: the boxes' weight, the images with a mask, and the boxes to find."""
        boxes = (batch.labels != PADDING).sum(1)
        masked = (batch.masks[:, self._sampled, self._sampled] != IGNORE).flatten(1).any(1)
        # An image labelled as empty counts as one box, or a batch of them would have nothing to divide by.
        sought = torch.maximum(boxes, batch.searched.flatten(1).any(1))
        return torch.stack([self._weight_of_each_box(batch.labels).sum(), masked.sum(), sought.sum()])

    def sums(self, outputs: Outputs, batch: Batch) -> Tensor:
        box = segmentation = detection = batch.boxes.new_zeros(())
        if outputs.box_logits is not None:
            box = self.options.box_weight * self._box_sum(outputs.box_logits.float(), batch.labels)
        if outputs.mask_logits is not None:
            segmentation = self.options.segmentation_weight * self._mask_sum(outputs.mask_logits, batch.masks)
        if outputs.finder is not None:
            detection = self.options.detection_weight * detection_loss(outputs.finder, batch)
        return torch.stack([box, segmentation, detection])

    def _weight_of_each_box(self, labels: Tensor) -> Tensor:
        if not self.options.box_weight or not len(self.box_weights):
            return torch.zeros_like(labels, dtype=torch.float32)
        return self.box_weights[labels.clamp(min=0)] * (labels != PADDING)

    def _box_sum(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, classes = logits.flatten(0, 1), labels.flatten().clamp(min=0)
        if self.options.box_loss is None:
            losses = F.cross_entropy(logits, classes, reduction="none")
        else:
            losses = _one_each("box_loss", self.options.box_loss(logits, classes), classes, "box")
        return (losses * self._weight_of_each_box(labels).flatten()).sum()

    def _mask_sum(self, logits: Tensor, masks: Tensor) -> Tensor:
        logits, masks = logits[..., self._sampled, self._sampled].float(), masks[:, self._sampled, self._sampled]
        if self.options.segmentation_loss is None:
            # Class weights swell the rare regions. Half of that push is made here, so the model need not learn it.
            pushed = logits + self.mask_weights.log()[:, None, None] / 2
            return segmentation_loss(pushed, masks, self.mask_weights).sum()
        labelled = (masks != IGNORE).flatten(1).any(1)
        # An image without a mask can give 0 / 0, which must reach neither the loss nor the gradients.
        losses = self.options.segmentation_loss(logits.where(labelled[:, None, None, None], 0), masks.long())
        return _one_each("segmentation_loss", losses, masks, "image").where(labelled, 0).sum()


def _one_each(setting: str, losses: Tensor, targets: Tensor, thing: str) -> Tensor:
    if losses.shape != targets.shape[:1]:
        raise InputError(
            f"Criterion.{setting} must return one value per {thing} ({len(targets)} here), "
            f"but returned shape {tuple(losses.shape)}. Leave the reduction to the criterion."
        )
    return losses
