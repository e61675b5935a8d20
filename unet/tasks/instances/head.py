"""A mask for each box, after BlendMask (Chen et al., 2020).

The head gives a few bases at the image's full size, and for each box a coarse map of how to blend them. The map tells
an object from its neighbours, and the bases keep its edges sharp, however large or thin it is.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.decoder import WIDTHS
from unet.model.layers import Pointwise, conv_block, is_exporting, pixel_shuffle, shuffled_predictor
from unet.model.task import Features, Head
from unet.structures.batch import Batch

BASES = 3
TRAINED_BOXES = 64  # of an image, in each step
_CROP = 14  # cells along each side of a box's features; its blend has twice as many
_POOLED_STRIDES = (4, 16)
_JITTER = 0.06  # of a box's size: training imitates found boxes
_CELLS_AT_ONCE = 2**20


class InstanceOutputs(NamedTuple):
    bases: Tensor  # B x BASES x H x W
    regions: Tensor  # B x N x 4, fp32: the corners that each blend spans
    blends: Tensor  # B x N x (BASES + 1) x side x side: a weight for each base, then a bias
    maps: list[Tensor]  # what the blends are made from, for outlining further boxes


def widened(boxes: Tensor, share: float = 0.1, pixels: float = 1.0) -> Tensor:
    """An object can reach a little beyond its box."""
    margins = (boxes[..., 2:] - boxes[..., :2]) * share + pixels
    return torch.cat([boxes[..., :2] - margins, boxes[..., 2:] + margins], -1)


def trained_boxes(batch: Batch) -> Tensor:
    """Padding spans the canvas: the gradients of empty boxes would queue to be added to one pixel."""
    boxes, valid = batch.boxes[:, :TRAINED_BOXES], batch.valid[:, :TRAINED_BOXES, None]
    return torch.cat([boxes[..., :2], boxes[..., 2:].where(valid, min(batch.images.shape[1:3]))], -1)


def grid_points(regions: Tensor, side: int) -> Tensor:
    """... x side x side x (x, y): the centres of the cells of a grid over each region."""
    steps = (torch.arange(side, device=regions.device) + 0.5) / side
    shares = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
    start, end = regions[..., None, None, :2], regions[..., None, None, 2:]
    return start + (end - start) * shares


def sample_points(level: Tensor, points: Tensor, stride: int = 1) -> Tensor:
    """A B x C x H x W map at B x N x side x side x 2 points, as B x C x N x side x side in fp32."""
    x, y = points.unbind(-1)
    grid = torch.stack([x / (level.shape[3] * stride / 2) - 1, y / (level.shape[2] * stride / 2) - 1], -1)
    values = F.grid_sample(level.float(), grid.flatten(1, 2), padding_mode="border", align_corners=False)
    return values.unflatten(2, points.shape[1:3])


class InstanceHead(Head):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.hidden = conv_block(WIDTHS[4], WIDTHS[4])
        self.bases = shuffled_predictor(WIDTHS[4], BASES, 4)
        self.projections = nn.ModuleList(Pointwise(WIDTHS[stride], width) for stride in _POOLED_STRIDES)
        self.position = nn.Parameter(torch.randn(width, _CROP, _CROP) * 0.1)
        # No BatchNorm: most rows of a batch can be padding.
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=step, dilation=step) for step in (1, 2, 3, 1))
        self.blend = shuffled_predictor(width, BASES + 1, 2)

    def prompt(self, batch: Batch) -> Tensor:
        """The regions to outline."""
        boxes = batch.boxes
        if self.training:
            boxes = trained_boxes(batch)
            boxes = boxes + torch.randn_like(boxes) * (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2) * _JITTER
        return widened(boxes)

    def forward(self, features: Features, regions: Tensor) -> InstanceOutputs:
        hidden = self.hidden(features[4])
        maps = [self.projections[0](hidden), self.projections[1](features[16])]
        return InstanceOutputs(pixel_shuffle(self.bases(hidden), 4), regions, self.blends(maps, regions), maps)

    def blends(self, maps: list[Tensor], regions: Tensor) -> Tensor:
        """For B x N x 4 regions. Very many go in parts, to bound the memory."""
        if is_exporting():
            return self._blends(maps, regions)
        if not regions.shape[1]:
            return regions.new_zeros(len(regions), 0, BASES + 1, 2 * _CROP, 2 * _CROP)
        parts = regions.split(max(_CELLS_AT_ONCE // (len(regions) * _CROP**2), 1), 1)
        return torch.cat([self._blends(maps, part) for part in parts], 1)

    def _blends(self, maps: list[Tensor], regions: Tensor) -> Tensor:
        points = grid_points(regions, _CROP)
        fine, coarse = (sample_points(level, points, step) for level, step in zip(maps, _POOLED_STRIDES, strict=True))
        crops = (fine + coarse).to(maps[0].dtype).permute(0, 2, 3, 4, 1).flatten(0, 1).contiguous().permute(0, 3, 1, 2)
        crops = crops + self.position.to(crops.dtype)
        for block in self.blocks:
            crops = crops + block(crops.relu())
        return pixel_shuffle(self.blend(crops.relu()), 2).unflatten(0, regions.shape[:2])
