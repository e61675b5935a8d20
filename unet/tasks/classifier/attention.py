"""Lets the boxes of an image inform each other, guided by where they lie relative to one another."""

import torch
from torch import Tensor, nn

from unet.model.layers import mlp

HEADS = 8
_WRONG_SIDE = 12.0
_ITSELF = 30.0  # finite, so that a box with no neighbour within reach falls back on itself, at no offset


class BoxAttention(nn.Module):
    def __init__(self, width: int, layers: int = 2) -> None:
        super().__init__()
        self.affinity = mlp(8, 16, HEADS)
        self.describe = mlp(8 * HEADS, width, width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(layers))

    def survey(self, boxes: Tensor, visible: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The attention bias, and a token for each box that says where the neighbours of each head lie.

        `visible` (B x N x N, or broadcast to it) says which boxes each box may attend to, besides itself.
        """
        index = torch.arange(boxes.shape[1], device=boxes.device)
        itself = index[:, None] == index
        relations = _relations(boxes)
        learnt = self.affinity(relations.to(dtype)) * 4  # sharp enough to single out a neighbour
        bias = learnt + _nearness(relations).to(learnt.dtype)
        bias = bias.masked_fill(~(visible | itself)[..., None], -torch.inf).permute(0, 3, 1, 2).contiguous()
        neighbours = (bias - _ITSELF * itself.to(bias.dtype)).softmax(-1).transpose(1, 2)
        return bias, self.describe((neighbours @ relations.to(dtype)).flatten(2))

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, bias)
        return tokens


def _relations(boxes: Tensor) -> Tensor:
    """For each pair, the offsets of the four sides on a log scale of line heights, with and without their signs."""
    heights = (boxes[..., 3] - boxes[..., 1]).clamp(min=1)
    offsets = (boxes[:, None] - boxes[:, :, None]) / heights[..., None, None]
    distances = offsets.abs().log1p()
    return torch.cat([distances * offsets.sign(), distances], -1)


def _nearness(relations: Tensor) -> Tensor:
    """Where each head looks at first: left, right, up, down, along the row, along the column, nearby, anywhere."""
    across, down = relations[..., 4:6].minimum(relations[..., 6:]).unbind(-1)
    row, near = -4 * down - across, -2 * (across + down)
    x, y = relations[..., 0], relations[..., 1]
    sided = torch.stack([row, row, near, near], -1) - _WRONG_SIDE * (torch.stack([x, -x, y, -y], -1) >= 0)
    return torch.cat([sided, torch.stack([row, -4 * across - 0.6 * down, near, torch.zeros_like(x)], -1)], -1)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), mlp(width, 2 * width, width))
        self.head_width = width // HEADS

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        queries, keys, values = self.project(tokens).unflatten(-1, (3, HEADS, self.head_width)).permute(2, 0, 3, 1, 4)
        attention = ((queries * self.head_width**-0.5) @ keys.transpose(-1, -2) + bias).softmax(-1)
        tokens = tokens + self.merge((attention @ values).transpose(1, 2).flatten(2))
        return tokens + self.feed_forward(tokens)
