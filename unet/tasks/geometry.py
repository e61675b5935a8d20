"""Where boxes lie relative to one another, in heights of the first, so that the scale of a page does not matter."""

import torch
from torch import Tensor


def in_heights(lengths: Tensor, boxes: Tensor) -> Tensor:
    """B x N x M x K lengths over the heights of the B x N boxes."""
    return lengths / (boxes[..., 3] - boxes[..., 1]).clamp(min=1)[..., None, None]


def relations(boxes: Tensor, others: Tensor) -> Tensor:
    """The offsets of the four sides on a log scale, with and without their signs. `others` is B x (1 or N) x M x 4."""
    offsets = in_heights(others - boxes[:, :, None], boxes)
    distances = offsets.abs().log1p()
    return torch.cat([distances * offsets.sign(), distances], -1)


def gaps(boxes: Tensor, others: Tensor) -> Tensor:
    """How far each of `others` lies to the right, below, to the left and above. Where it does not, that is negative."""
    own = boxes[:, :, None]
    return in_heights(torch.cat([others[..., :2] - own[..., 2:], own[..., :2] - others[..., 2:]], -1), boxes)


def gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    """B x N x C values at B x ... rows, as B x ... x C."""
    picked = values.gather(1, rows.flatten(1)[..., None].expand(-1, -1, values.shape[2]))
    return picked.view(*rows.shape, values.shape[2])
