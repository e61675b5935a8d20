"""A language model reads the tokens of a whole page, with its attention biased by where their boxes lie."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.layers import is_exporting, mlp
from unet.model.text_encoder import TextEncoder
from unet.structures.text_rows import ROW_TOKENS, TEXT_BYTES, TOKEN_BYTES
from unet.tasks.geometry import gaps, gather_rows, relations

# A fuller page is read in bands from the top, so that memory grows with the boxes and not with their square.
_BAND_BOXES, _BAND_TOKENS = 512, 2048
_SPARE_TOKENS = 32
_FIRST_POSITION, _POSITIONS = 2, 62  # RoBERTa's start at 2
_PHRASE_GAP = 1.5  # in heights of the print
_PHRASE_DOUBLINGS = 5
_TOKEN_DROPOUT = 0.1
_UNSEEN = -1e4


class PageReader(nn.Module):
    def __init__(self, encoder: TextEncoder, tokens_per_box: int, width: int) -> None:
        super().__init__()
        self.language_model: Any = copy.deepcopy(encoder.network).requires_grad_().train()
        self.language_model.pooler = None
        self.language_model.get_input_embeddings().requires_grad_(False)  # a few pages hold too few of the words
        self.tokens_per_box, self.band = tokens_per_box, min(_BAND_BOXES, _BAND_TOKENS // tokens_per_box)
        self.affinity = mlp(8, 32, self.language_model.config.num_attention_heads)
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Linear(encoder.width, width))

    def forward(self, text: Tensor, boxes: Tensor, valid: Tensor) -> Tensor:
        """From B x N rows of text, B x N x width."""
        digits = text[..., TEXT_BYTES:].long().unflatten(-1, (ROW_TOKENS, TOKEN_BYTES))
        tokens = (digits * 256 ** torch.arange(TOKEN_BYTES, device=text.device)).sum(-1) * valid[..., None]
        count = boxes.shape[1]
        if not is_exporting() and count <= self.band:
            return self._read(tokens, boxes)
        order = boxes[..., 1].where(valid, torch.inf).argsort(dim=1)
        padding = 0, 0, 0, self.band * ((count - 1) // self.band + 1) - count
        bands = (F.pad(gather_rows(each, order), padding) for each in (tokens, boxes))
        read = self._read(*(each.reshape(-1, self.band, each.shape[2]) for each in bands))
        return gather_rows(read.reshape(boxes.shape[0], -1, read.shape[2]), order.argsort(dim=1))

    def _read(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        """`tokens` are ids plus 1, then zeros."""
        lengths = fair_lengths((tokens > 0).sum(-1), self.tokens_per_box)
        ends = lengths.cumsum(1)
        slots = torch.arange(self.tokens_per_box * boxes.shape[1] + _SPARE_TOKENS, device=boxes.device)
        used = slots < ends[:, -1:]
        owners = (slots[:, None] >= ends[:, None]).sum(-1) * used
        within = (slots - (ends - lengths).gather(1, owners)) * used
        ids = (tokens.flatten(1).gather(1, owners * ROW_TOKENS + within) - 1).clamp(min=0)
        positions = (phrase_starts(boxes, lengths).gather(1, owners) + within).clamp(max=_POSITIONS - 1)

        embedded = self.language_model.get_input_embeddings()(ids)
        if self.training:
            embedded = embedded * (torch.rand_like(embedded[..., :1]) > _TOKEN_DROPOUT)
        bias = self._bias(boxes, owners).masked_fill(~used[:, None, None], _UNSEEN)
        states = self.language_model(
            inputs_embeds=embedded, position_ids=positions + _FIRST_POSITION, attention_mask=bias
        ).last_hidden_state
        members = (owners[:, None] == torch.arange(boxes.shape[1], device=boxes.device)[:, None]) & used[:, None]
        return self.project((members / lengths.clamp(min=1)[..., None]).to(states.dtype) @ states)

    def _bias(self, boxes: Tensor, owners: Tensor) -> Tensor:
        """B x heads x tokens x tokens. At first, most heads keep to the row, as if they were reading a sentence."""
        related = relations(boxes, boxes[:, None])
        learnt = self.affinity(related.to(next(self.affinity.parameters()).dtype))
        across, down = related[..., 4:6].minimum(related[..., 6:]).unbind(-1)
        focus = torch.linspace(0.1, 1, learnt.shape[-1], device=boxes.device)
        bias = (4 * learnt - ((across + 3 * down)[..., None] * focus).to(learnt.dtype)).permute(0, 3, 1, 2)
        heads, sides = bias.shape[1], owners.shape[1]
        columns = bias.gather(3, owners[:, None, None].expand(-1, heads, bias.shape[2], -1))
        return columns.gather(2, owners[:, None, :, None].expand(-1, heads, -1, sides))


def fair_lengths(lengths: Tensor, tokens_per_box: int) -> Tensor:
    """Cuts the longest texts until the page has its share of tokens, which does not depend on the padding."""
    share = tokens_per_box * (lengths > 0).sum(1, keepdim=True) + _SPARE_TOKENS
    totals = torch.minimum(lengths[..., None], torch.arange(1, ROW_TOKENS + 1, device=lengths.device)).sum(1)
    return torch.minimum(lengths, (totals <= share).sum(1, keepdim=True))


def phrase_starts(boxes: Tensor, lengths: Tensor) -> Tensor:
    """For each box, how many tokens come before it in its run of close boxes on a row."""
    _, below, left, above = gaps(boxes, boxes[:, None]).unbind(-1)
    before = (boxes[:, None, :, 0] < boxes[..., :1]) & (torch.maximum(below, above) < -0.4) & (lengths > 0)[:, None]
    gap, previous = left.abs().where(before, torch.inf).min(2)
    linked = gap < _PHRASE_GAP
    previous = previous.where(linked, torch.arange(boxes.shape[1], device=boxes.device))
    starts = lengths.gather(1, previous) * linked
    for _ in range(_PHRASE_DOUBLINGS):
        starts, previous = starts + starts.gather(1, previous), previous.gather(1, previous)
    return starts
