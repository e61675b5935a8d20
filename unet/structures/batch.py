"""Samples stacked into fixed-shape tensors."""

from typing import NamedTuple

from torch import Tensor

PADDING = -1  # the label of a box that only fills the bucket
SEARCH_STRIDE = 8


class Batch(NamedTuple):
    images: Tensor  # B x H x W x C, uint8 or uint16
    masks: Tensor  # B x H x W, uint8; all IGNORE where unlabelled; B x 0 x 0 without a mask head
    boxes: Tensor  # B x N x 4, float32 corners on the canvas; N is at least 1
    labels: Tensor  # B x N, int64 or PADDING
    text: Tensor  # B x N x the bytes of a `TextCoder`'s row, uint8
    # B x H/8 x W/8, bool: where a missing box means that there is none. False in crowds and in unlabelled images.
    searched: Tensor
