"""Names boxes, found and given alike, from their looks, place, text and neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import RoIPool

from unet.model.decoder import WIDTHS
from unet.model.layers import mlp
from unet.structures.spec import ModelSpec
from unet.tasks.classifier.attention import BoxAttention
from unet.tasks.classifier.text_embedding import TextEmbedding

POOLED_STRIDES = (4, 16)
POOLED_SIZE = 3
_FREQUENCIES = 4

# Training imitates found boxes, which are a little off and have no text, and boxes that come alone.
_JITTER = 0.04
_IMAGE_WITHOUT_TEXT = 0.2
_BOX_WITHOUT_TEXT = 0.05
_BOX_ALONE = 0.1
_NEIGHBOUR_MISSING = 0.1


class Queries(NamedTuple):
    """All that is known about some boxes without their image."""

    boxes: Tensor  # B x N x 4, fp32
    tokens: Tensor  # B x N x width
    bias: Tensor  # B x heads x N x N


def feature_regions(boxes: Tensor, stride: int, height: int, width: int) -> Tensor:
    """Rows for `roi_pool`: the image's index, then the first and last cell that each box touches, inside the map."""
    first = (boxes[..., :2] / stride).floor()
    last = torch.maximum((boxes[..., 2:] / stride).ceil() - 1, first)
    # roi_pool checks nothing, so nothing outside the map, and no NaN, may reach it.
    left, top, right, bottom = torch.cat([first, last], -1).nan_to_num().clamp(min=0).unbind(-1)
    images = torch.arange(boxes.shape[0], device=boxes.device, dtype=boxes.dtype)[:, None].expand_as(left)
    right_edge, bottom_edge = width - 1, height - 1
    columns = [left.clamp(max=right_edge), top.clamp(max=bottom_edge), right.clamp(max=right_edge)]
    return torch.stack([images, *columns, bottom.clamp(max=bottom_edge)], -1).flatten(0, 1)


class BoxClassifier(nn.Module):
    def __init__(self, spec: ModelSpec, dropout: float, width: int = 256) -> None:
        super().__init__()
        self.canvas_side = max(spec.preprocessing.canvas)
        # A page's pixels are soon learnt by heart, which would leave text and layout nothing to learn from.
        self.pages_without_looks = 2 * dropout if spec.reads_text else 0.0
        self.pool = RoIPool(POOLED_SIZE, spatial_scale=1.0)
        self.looks = nn.Linear(sum(WIDTHS[stride] for stride in POOLED_STRIDES) * POOLED_SIZE**2, width)
        self.looks_norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.geometry = mlp(8 + 8 * _FREQUENCIES, width, width)
        self.text = TextEmbedding(width, spec.meaning_width) if spec.reads_text else None
        self.attention = BoxAttention(width)
        self.norm = nn.LayerNorm(width)
        self.predict = nn.Linear(width, len(spec.box_classes))

    def queries(self, boxes: Tensor, context: Tensor, text: Tensor | None) -> Queries:
        boxes = boxes.float()
        visible = context[:, None, :]
        if self.training:
            boxes, visible, text = _degrade(boxes, visible, text)
        dtype = self.looks.weight.dtype
        bias, surroundings = self.attention.survey(boxes, visible, dtype)
        tokens = self.geometry(self._describe(boxes).to(dtype)) + surroundings
        if self.text is not None:
            text = boxes.new_zeros(1, 1, self.text.row_bytes) if text is None else text
            tokens = tokens + self.text(text, boxes[..., 2] - boxes[..., 0])
        return Queries(boxes, tokens, bias)

    def forward(self, features: dict[int, Tensor], queries: Queries) -> Tensor:
        pooled = torch.cat([self._pool(features[stride], queries.boxes, stride) for stride in POOLED_STRIDES], -1)
        looks = self.looks_norm(self.looks(pooled.to(self.looks.weight.dtype)))
        if self.training and self.pages_without_looks:
            looks = looks * (torch.rand(len(looks), 1, 1, device=looks.device) > self.pages_without_looks)
        return self.predict(self.norm(self.attention(looks + queries.tokens, queries.bias)))

    def _pool(self, features: Tensor, boxes: Tensor, stride: int) -> Tensor:
        _, channels, height, width = features.shape
        # One copy gives the dtype and the layout that roi_pool needs.
        features = _summable(features).to(torch.float32, memory_format=torch.contiguous_format)
        pooled = self.pool(features, feature_regions(boxes, stride, height, width))
        return pooled.reshape(*boxes.shape[:2], channels * POOLED_SIZE**2)

    def _describe(self, boxes: Tensor) -> Tensor:
        # Scaled by the training canvas, not by this batch's, so that padding changes nothing.
        corners = boxes / self.canvas_side
        sizes = (corners[..., 2:] - corners[..., :2]).clamp(min=1e-3)
        angles = (corners[..., None] * torch.pi * 2 ** torch.arange(_FREQUENCIES, device=boxes.device)).flatten(-2)
        return torch.cat([corners, sizes, sizes.log() / 2 + 1, angles.sin(), angles.cos()], -1)


def _summable(features: Tensor) -> Tensor:
    """The same map, whose gradient comes back channels-last, as the other heads' do. They then add up quickly."""
    rows = features.permute(0, 2, 3, 1)
    return rows.flatten(1).view_as(rows).permute(0, 3, 1, 2) if features.requires_grad else features


def _degrade(boxes: Tensor, visible: Tensor, text: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    sizes = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
    company, neighbour, own_text, image_text = torch.rand_like(boxes).unbind(-1)
    visible = visible & (company > _BOX_ALONE)[:, :, None] & (neighbour > _NEIGHBOUR_MISSING)[:, None, :]
    if text is not None:
        text = text * ((own_text > _BOX_WITHOUT_TEXT) & (image_text[:, :1] > _IMAGE_WITHOUT_TEXT))[..., None]
    return boxes + torch.randn_like(boxes) * sizes * _JITTER, visible, text
