"""The mask loss: weighted cross-entropy plus Dice."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unet.model.fusion import fused
from unet.model.task import Loss
from unet.settings import Criterion
from unet.structures.batch import Batch
from unet.structures.records import IGNORE
from unet.tasks.classes import class_weights, describe_weights, one_loss_each
from unet.tasks.masks.sampling import as_image, in_windows

_DICE_WEIGHT = 2.0  # masks still improve when the other heads have stopped, and by then this is most of their loss


class MaskLoss(Loss):
    weights: Tensor

    def __init__(self, options: Criterion, classes: tuple[str, ...], pixel_counts: NDArray[np.int64]) -> None:
        super().__init__()
        self._own_loss, self._classes = options.segmentation_loss, classes
        self._step = options.mask_sample_stride or 1
        self.register_buffer("weights", class_weights(pixel_counts, options.mask_class_constant))

    def total(self, batch: Batch) -> Tensor:
        """The images with a mask."""
        return (self._masks(batch) != IGNORE).flatten(1).any(1).sum()

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        masks, step = self._masks(batch), self._step
        if logits.ndim == 4:
            logits = logits[..., ::step, ::step]
        elif self._own_loss is None:
            masks, logits = in_windows(masks, logits, step).flatten(1, 2).flatten(2), logits.flatten(1, 2).flatten(2, 3)
            logits = logits.permute(0, 3, 1, 2)
        else:
            logits = as_image(logits, masks, step)
        if self._own_loss is None:
            # Class weights swell the rare regions. Half of that push is made here, so the model need not learn it.
            return segmentation_loss(logits, masks, self.weights, self.weights.log() / 2).sum()
        labelled = (masks != IGNORE).flatten(1).any(1)
        # An image without a mask can give 0 / 0, which must reach neither the loss nor the gradients.
        losses = self._own_loss(_planes(logits).where(labelled[:, None, None, None], 0), masks.long())
        return one_loss_each("segmentation_loss", losses, masks, "image").where(labelled, 0).sum()

    def describe(self) -> list[str]:
        return describe_weights("Mask", self._classes, self.weights)

    def _masks(self, batch: Batch) -> Tensor:
        return batch.targets["masks"][:, :: self._step, :: self._step]


def segmentation_loss(logits: Tensor, masks: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """One value per image, so that a batch can be split without changing its loss. Zero where all is ignored.

    `offsets` are added to each class's logits.
    """
    if fused():
        from unet.tasks.masks.fused_loss import class_sums

        sums = class_sums(logits, offsets, masks)
    else:
        sums = _class_sums(logits, offsets, masks)
    areas, (_, class_losses, overlaps, predicted) = sums[:, 0].detach(), sums.unbind(1)
    cross_entropy = (class_losses * weights).sum(1) / (areas * weights).sum(1).clamp(min=1e-6)
    present = areas > 0
    dice = (1 - 2 * overlaps / (predicted + areas).clamp(min=1)) * present
    return cross_entropy + _DICE_WEIGHT * dice.sum(1) / present.sum(1).clamp(min=1)


def _class_sums(logits: Tensor, offsets: Tensor, masks: Tensor) -> Tensor:
    """B x 4 x classes: the true area, its cross-entropy, its overlap with the prediction, and the predicted area."""
    log_probabilities = (_planes(logits) + offsets[:, None, None]).log_softmax(1)
    probabilities = log_probabilities.exp()
    truth = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
    areas, losses = truth.sum((2, 3)).float(), -(log_probabilities * truth).sum((2, 3))
    overlaps, predicted = ((probabilities * each).sum((2, 3)) for each in (truth, (masks != IGNORE)[:, None]))
    return torch.stack([areas, losses, overlaps, predicted], 1)


def _planes(logits: Tensor) -> Tensor:
    return logits.to(torch.float32, memory_format=torch.contiguous_format)
