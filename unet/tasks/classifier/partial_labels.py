"""Boxes whose class is not fully known. The model's own odds fill in the rest, as in expectation-maximisation."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
from unet.structures.links import CHOICE, FIELD, POSSIBLE, RIVALS, ids_of, sharing

_MOST_ODDS = 30.0  # as a logarithm
_DOUBT = math.log(2)  # of a class that is only possible, or one that is rarely given would soak up the background


def is_partial(boxes: Boxes) -> bool:
    return any(boxes.extras[name].any() for name in (CHOICE, POSSIBLE) if name in boxes.extras)


def partial_targets(boxes: Boxes, classes: int) -> dict[str, np.ndarray]:
    choices, fields = ids_of(boxes, CHOICE), ids_of(boxes, FIELD)
    numbers = [(np.unique(ids, return_inverse=True)[1] + 1) * (choices > 0) for ids in (choices, fields)]
    # Where a crop took some of the places away, the one that is meant may be gone.
    cropped = sharing(choices) < boxes.extras.get(RIVALS, 0)
    return {
        "possible": boxes.extras.get(POSSIBLE, np.zeros((len(boxes), classes), bool)),
        "choices": np.stack([*numbers, sharing(fields), cropped], 1),
    }


@torch.no_grad()
def likely_classes(logits: Tensor, batch: Batch, other: int) -> Tensor:
    """B x N x classes: the probabilities of `logits`, given what the labels allow."""
    labelled = F.one_hot(batch.labels.clamp(min=0), logits.shape[2]) > 0
    allowed = labelled | batch.targets["possible"]
    logits = logits - _DOUBT * (batch.targets["possible"] & ~labelled)
    as_meant = logits.masked_fill(~allowed, -torch.inf)
    choice, place, words, cropped = batch.targets["choices"].unbind(-1)

    def total(values: Tensor, groups: Tensor) -> Tensor:
        return values.new_zeros(len(values), values.shape[1] + 1).scatter_add(1, groups, values).gather(1, groups)

    is_other = torch.arange(logits.shape[2], device=logits.device) == other
    as_not_meant = logits.masked_fill(~(allowed & ~labelled | is_other), -torch.inf)
    share = 1 / words.clamp(min=1)
    log_odds = (logits * labelled).sum(-1) - as_not_meant.logsumexp(-1)
    odds = total(log_odds * share, place).clamp(-_MOST_ODDS, _MOST_ODDS).exp()
    meant = (odds / (total(odds * share, choice) + cropped))[..., None]
    chosen = meant * labelled + (1 - meant) * as_not_meant.softmax(-1)
    return chosen.where(choice[..., None] > 0, as_meant.softmax(-1))
