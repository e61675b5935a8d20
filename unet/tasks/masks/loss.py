"""The mask loss: weighted cross-entropy plus Dice."""

import torch
from torch import Tensor

from unet.structures.records import IGNORE

_DICE_WEIGHT = 2.0  # masks still improve when the other heads have stopped, and by then this is most of their loss


def segmentation_loss(logits: Tensor, masks: Tensor, weights: Tensor) -> Tensor:
    """One value per image, so that a batch can be split without changing its loss. Zero where all is ignored."""
    log_probabilities = logits.log_softmax(1)
    probabilities = log_probabilities.exp()
    truth = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
    areas = truth.sum((2, 3))

    surprise = -(log_probabilities * truth).sum((2, 3))
    cross_entropy = (surprise * weights).sum(1) / (areas * weights).sum(1).clamp(min=1e-6)

    overlaps = (probabilities * truth).sum((2, 3))
    predicted = (probabilities * (masks != IGNORE)[:, None]).sum((2, 3))
    present = areas > 0
    dice = (1 - 2 * overlaps / (predicted + areas).clamp(min=1)) * present
    return cross_entropy + _DICE_WEIGHT * dice.sum(1) / present.sum(1).clamp(min=1)
