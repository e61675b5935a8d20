"""A box's text as hashed character trigrams and an outline. It needs no vocabulary, so the model takes plain bytes.

Where a text encoder has added the text's embedding, that is projected and added.
"""

import string

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.structures.text_rows import EMBEDDING_SCALE, TEXT_BYTES

_BUCKETS = (4093, 1021)  # primes: for the spelling, and for the shape
_BAG_SIZE = 5120
_SHAPES = 128
_MEASURES = 5
_TRIGRAM_DROPOUT = 0.5  # a few hundred pages are easy to learn by heart from their rare words


def _alphabets() -> Tensor:
    """Two readings of each byte. 'Tax 12' is spelt 'tax 00' and has the shape 'Aaa 00'."""
    upper, lower, digits = string.ascii_uppercase.encode(), string.ascii_lowercase.encode(), string.digits.encode()
    spelling = bytes.maketrans(upper + digits, lower + b"0" * 10)
    shape = bytes.maketrans(
        upper + lower + digits + bytes(range(128, 256)), b"A" * 26 + b"a" * 26 + b"0" * 10 + b"x" * 128
    )
    return torch.tensor([list(spelling), list(shape)])


class TextEmbedding(nn.Module):
    alphabets: Tensor

    def __init__(self, width: int, encoder_width: int = 0, hidden: int = 128) -> None:
        super().__init__()
        self.register_buffer("alphabets", _alphabets(), persistent=False)
        self.trigrams = nn.Linear(_BAG_SIZE, hidden)
        self.project = nn.Sequential(nn.LayerNorm(hidden), nn.GELU(), nn.Linear(hidden, width))
        self.outline = nn.Linear(2 * _SHAPES + _MEASURES, width)
        self.encoded = nn.Sequential(nn.Dropout(0.3), nn.Linear(encoder_width, width)) if encoder_width else None
        self.row_bytes = TEXT_BYTES + encoder_width

    def forward(self, text: Tensor, box_widths: Tensor) -> Tensor:
        """B x N x `row_bytes`, or one row for all boxes, to B x N x width."""
        letters = text[..., :TEXT_BYTES].long()
        outlines = _outlines(self.alphabets[1][letters], box_widths)
        embedded = self._spelling(letters) + self.outline(outlines.to(self.outline.weight.dtype))
        if self.encoded is None:
            return embedded
        unsigned = text[..., TEXT_BYTES:].float()
        values = (unsigned - 256 * (unsigned > 127)) / EMBEDDING_SCALE
        return embedded + self.encoded(values.to(self.trigrams.weight.dtype)) / 2

    def _spelling(self, text: Tensor) -> Tensor:
        letters = F.pad(text, (1, 1))  # the zeros at both ends mark where the text starts and stops
        spelling, shape = (_hash_trigrams(self.alphabets[index][letters], _BUCKETS[index]) for index in range(2))
        present = (text > 0).float()
        weights = present * present.sum(-1, keepdim=True).clamp(min=1).rsqrt()
        bag = weights.new_zeros(*text.shape[:2], _BAG_SIZE).scatter_add(
            2,  # OpenCV takes no negative axis here
            torch.cat([spelling, shape + _BUCKETS[0]], -1),
            torch.cat([F.dropout(weights, _TRIGRAM_DROPOUT, self.training), weights], -1),
        )
        return self.project(self.trigrams(bag.to(self.trigrams.weight.dtype)))


def _outlines(shapes: Tensor, box_widths: Tensor) -> Tensor:
    """The first and last shape, one-hot, then length, spaces, the shares of capitals and digits, and pitch."""
    length = (shapes > 0).sum(-1, keepdim=True)
    ends = torch.cat([shapes[..., :1], shapes.gather(-1, (length - 1).clamp(min=0))], -1)
    ends = (ends[..., None] == torch.arange(_SHAPES, device=shapes.device)).flatten(-2).float()
    spaces, capitals, digits = ((shapes == ord(shape)).sum(-1, keepdim=True).float() for shape in " A0")
    count = length.clamp(min=1).float()
    pitch = (box_widths[..., None].clamp(min=1) / count).log() * (length > 0)
    rest = torch.cat([ends, (length + 1.0).log() / 2, spaces.log1p(), capitals / count, digits / count], -1)
    return torch.cat([rest.expand(*pitch.shape[:2], -1), pitch / 2], -1)


def _hash_trigrams(letters: Tensor, buckets: int) -> Tensor:
    """The factors are reduced first, because OpenVINO computes in 32 bits."""
    first, second, third = (factor % buckets for factor in (961_748_941, 15_485_863, 7919))
    return (letters[..., :-2] * first + letters[..., 1:-1] * second + letters[..., 2:] * third).fmod(buckets)
