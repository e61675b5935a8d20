"""Scores each box against the boxes near it, so that time and memory grow with the boxes and not with their square."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.layers import is_exporting, mlp
from unet.model.task import Head
from unet.structures.batch import Batch
from unet.tasks.geometry import gaps, gather_rows, relations

KINDS = ("fields", "pairs", "rows")  # of link: the partner is in the box's field, is its key, or is in its line item
PARTNERS = 96
_PAIRS_AT_ONCE = 2**22
_RARE = -4.0


class Neighbourhood(NamedTuple):
    partners: Tensor  # B x N x PARTNERS: the box itself, then others, nearest first; -1 where there are no more
    places: Tensor  # B x N x PARTNERS x width: where each lies


class LinkOutputs(NamedTuple):
    partners: Tensor
    logits: Tensor  # B x N x PARTNERS x KINDS


class LinkHead(Head):
    def __init__(self, inputs: int, width: int = 64) -> None:
        super().__init__()
        self.place = mlp(16, width, width)
        self.own, self.partner = mlp(inputs, inputs, 2 * width), mlp(inputs, inputs, 2 * width)
        self.blend, self.predict = nn.Linear(width, width), nn.Linear(width, len(KINDS))
        nn.init.constant_(self.predict.bias, _RARE)

    def prompt(self, batch: Batch) -> Neighbourhood:
        boxes = batch.boxes
        if not boxes.shape[1]:
            return Neighbourhood(batch.labels.new_zeros(len(boxes), 0, PARTNERS), boxes)
        partners = nearest_boxes(boxes, batch.valid)
        others = gather_rows(boxes, partners.clamp(min=0))
        apart = gaps(boxes, others)
        described = torch.cat(
            [relations(boxes, others), apart.abs().log1p() * apart.sign(), _ranks(apart, partners)], -1
        )
        return Neighbourhood(partners, self.place(described.to(self.predict.weight.dtype)))

    def forward(self, tokens: Tensor, near: Neighbourhood) -> LinkOutputs:
        if not tokens.shape[1]:
            return LinkOutputs(near.partners, tokens.new_zeros(len(tokens), 0, PARTNERS, len(KINDS)))
        own, own_factor = self.own(tokens)[:, :, None].chunk(2, -1)
        # In fp32, because the backward pass adds up a hundred parts for each box.
        theirs = gather_rows(self.partner(tokens).float(), near.partners.clamp(min=0)).to(own.dtype)
        partner, partner_factor = theirs.chunk(2, -1)
        hidden = (own + partner + own_factor * partner_factor + near.places).relu()
        return LinkOutputs(near.partners, self.predict(self.blend(hidden).relu()))


@torch.no_grad()
def nearest_boxes(boxes: Tensor, valid: Tensor) -> Tensor:
    """As `Neighbourhood.partners`. Nearness reaches far along a box's row, and some way along its column."""
    index = torch.arange(boxes.shape[1], device=boxes.device)

    def nearest(rows: Tensor) -> Tensor:
        own = boxes[:, rows]
        offsets = (boxes[:, None, :, :2] + boxes[:, None, :, 2:] - own[:, :, None, :2] - own[:, :, None, 2:]).abs() / 2
        across, down = offsets.unbind(-1)
        distances = torch.minimum(down + across / 8, down / 3 + across).masked_fill(~valid[:, None], torch.inf)
        distances = F.pad(distances.masked_fill(rows[:, None] == index, -1), (0, PARTNERS), value=torch.inf)
        distances, partners = distances.topk(PARTNERS, largest=False)
        return partners.where(distances < torch.inf, -1)

    if is_exporting():
        return nearest(index)
    return torch.cat([nearest(rows) for rows in index.split(max(_PAIRS_AT_ONCE // valid.numel(), 1))], 1)


def _ranks(apart: Tensor, partners: Tensor) -> Tensor:
    """For a partner straight to the right, below, to the left or above: 1 over its place in that direction."""
    beside, over = apart[..., 1::2].amax(-1) < -0.3, apart[..., ::2].amax(-1) < 0
    in_line = (apart > -0.3) & torch.stack([beside, over, beside, over], -1) & (partners >= 0)[..., None]
    return in_line / in_line.cumsum(2).clamp(min=1)
