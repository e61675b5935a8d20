"""The loss of links: binary cross-entropy on each pair whose link is known."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unet.model.task import Loss
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
from unet.structures.links import FIELD, KEYS, ROW, UNKNOWN, ids_of, sharing
from unet.tasks.geometry import gather_rows
from unet.tasks.links.head import LinkOutputs


def link_targets(boxes: Boxes) -> dict[str, np.ndarray]:
    """For each box: its field, that field's number of boxes, its row, and its keys."""
    fields = ids_of(boxes, FIELD)
    return {"links": np.column_stack([fields, sharing(fields), ids_of(boxes, ROW), ids_of(boxes, KEYS)])}


def true_links(labels: Tensor, partners: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each link holds, and its weight: 0 if it is not known, and less between long fields."""
    own, theirs = labels[:, :, None], gather_rows(labels[..., :3], partners.clamp(min=0))
    (field, size, row), keys = own[..., :3].unbind(-1), own[..., 3:]
    their_field, their_size, their_row = theirs.unbind(-1)
    is_key = (keys == their_field[..., None]).any(-1) & (their_field > 0)
    truth = [field == their_field, is_key, (row == their_row) & (row > 0)]
    known = [
        (field != UNKNOWN) & (their_field != UNKNOWN) & ((field > 0) | (their_field > 0)),
        (keys[..., 0] != UNKNOWN) & (field > 0) & (their_field != UNKNOWN),
        (row != UNKNOWN) & (their_row != UNKNOWN),
    ]
    weights = (size * their_size).clamp(min=1).float().rsqrt() * (partners >= 0)
    return torch.stack(truth, -1), torch.stack(known, -1) * weights[..., None]


class LinkLoss(Loss):
    def total(self, batch: Batch) -> Tensor:
        return (batch.targets["links"][..., 0] > 0).sum()

    def forward(self, outputs: LinkOutputs, batch: Batch) -> Tensor:
        truth, weights = true_links(batch.targets["links"], outputs.partners)
        return F.binary_cross_entropy_with_logits(outputs.logits.float(), truth.float(), weights, reduction="sum")
