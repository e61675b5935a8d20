"""Says where boxes are, and nothing about their classes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from unet.model.decoder import WIDTHS
from unet.model.layers import conv_block
from unet.model.task import Features, Head

STRIDES = (8, 16, 32)
# Each side is a distribution over these distances from the cell's centre, in strides. They are dense near zero for
# lines of text, and one is negative because a thin box need not contain any cell's centre.
DISTANCES = (-0.5, 0.0, 0.3, 0.6, 1.0, 1.5, 2.0, 2.75, 3.5, 4.5, 6.0, 8.0, 10.5, 14.0, 18.0, 24.0)
_RARE_LOGIT = -4.6  # 1%: most cells hold no box


class FinderOutputs(NamedTuple):
    """One row per cell: the levels in the order of STRIDES, each row by row."""

    score_logits: Tensor  # B x cells
    side_logits: Tensor  # B x cells x 4 x distances
    cells: Tensor  # (B x) cells x 3, float32: centre x, centre y, stride
    distances: Tensor

    def corners(self) -> Tensor:
        """B x cells x 4, in fp32 whatever the precision."""
        sides = (self.side_logits.float().softmax(-1) * self.distances).sum(-1) * self.cells[..., 2:]
        centres = self.cells[..., :2]
        return torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], -1)


class BoxFinder(Head):
    distances: Tensor

    def __init__(self, max_detections: int, dropout: float, width: int = 96) -> None:
        super().__init__()
        self.max_detections = max_detections
        self.descents = nn.ModuleList(conv_block(WIDTHS[s // 2], WIDTHS[s], stride=2) for s in STRIDES[1:])
        self.towers = nn.ModuleList(
            nn.Sequential(conv_block(WIDTHS[stride], width), nn.Dropout2d(dropout), conv_block(width, width))
            for stride in STRIDES
        )
        self.scores = nn.Linear(width, 1)
        self.sides = nn.Linear(width, 4 * len(DISTANCES))
        nn.init.constant_(self.scores.bias, _RARE_LOGIT)
        self.register_buffer("distances", torch.tensor(DISTANCES))

    def forward(self, features: Features, prompt: None = None) -> FinderOutputs:
        levels = [features[STRIDES[0]]]
        for stride, descent in zip(STRIDES[1:], self.descents, strict=True):
            levels.append(features[stride] + descent(levels[-1]))
        towers = zip(self.towers, levels, strict=True)
        rows = torch.cat([tower(level).permute(0, 2, 3, 1).flatten(1, 2) for tower, level in towers], 1)
        cells = torch.cat([_cells(level, stride) for level, stride in zip(levels, STRIDES, strict=True)])
        return FinderOutputs(self.scores(rows)[..., 0], self.sides(rows).unflatten(-1, (4, -1)), cells, self.distances)


def _cells(level: Tensor, stride: int) -> Tensor:
    down, across = ((torch.arange(size, device=level.device) + 0.5) * stride for size in level.shape[2:])
    y, x = torch.meshgrid(down, across, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1)
