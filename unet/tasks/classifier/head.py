"""Names boxes, found and given alike, from their pixels, place, text and neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import RoIPool

from unet.model.decoder import WIDTHS
from unet.model.fusion import fused
from unet.model.layers import is_exporting, mlp
from unet.model.task import Features, Head, HeadOptions
from unet.structures.batch import Batch, Tensors
from unet.structures.spec import ModelSpec
from unet.tasks.classes import inherit_classes
from unet.tasks.classifier.attention import BoxAttention, Layout
from unet.tasks.classifier.page_reader import PageReader
from unet.tasks.classifier.pooling_by_lookup import roi_pool_by_lookup
from unet.tasks.classifier.text_embedding import TextEmbedding

WIDTH = 256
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

    layout: Layout
    tokens: Tensor  # B x N x width


class Classified(NamedTuple):
    logits: Tensor  # B x N x classes
    tokens: Tensor  # B x N x WIDTH: what they were made from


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


class BoxClassifier(Head):
    def __init__(self, spec: ModelSpec, options: HeadOptions, width: int = WIDTH) -> None:
        super().__init__()
        self.classes, self.canvas_side = spec.box_classes, max(spec.preprocessing.canvas)
        # A page's pixels are soon learnt by heart, which would leave text and layout nothing to learn from.
        self.pixel_dropout = 2 * options.dropout if spec.reads_text else 0.0
        self.pool = RoIPool(POOLED_SIZE, spatial_scale=1.0)
        self.roi_features = nn.Linear(sum(WIDTHS[stride] for stride in POOLED_STRIDES) * POOLED_SIZE**2, width)
        self.roi_norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.geometry = mlp(8 + 8 * _FREQUENCIES, width, width)
        frozen_width = 0 if spec.tokens_per_box else spec.text_encoder_width
        self.text = TextEmbedding(width, frozen_width) if spec.reads_text else None
        encoder = options.text_encoder
        self.page = PageReader(encoder, spec.tokens_per_box, width) if encoder and spec.tokens_per_box else None
        self.always_whole_pages = spec.text_unit == "words" and "finder" not in spec.heads
        self.attention = BoxAttention(width)
        self.norm = nn.LayerNorm(width)
        self.predict = nn.Linear(width, len(spec.box_classes))

    def prompt(self, batch: Batch) -> Queries:
        return self.queries(batch.boxes, batch.valid, batch.text)

    def queries(self, boxes: Tensor, context: Tensor, text: Tensor | None = None) -> Queries:
        """For B x N x 4 boxes. Each attends to itself and to those marked in `context`, which is B x N."""
        layout, dtype = Layout(boxes.float(), context), self.roi_features.weight.dtype
        if not boxes.shape[1]:
            return Queries(layout, boxes)
        if self.training:
            layout, text = _degrade(layout, text, self.always_whole_pages)
        boxes, exact = layout.boxes, boxes.float()
        layout, surroundings = self.attention.lay_out(layout)
        tokens = self.geometry(self._describe(boxes).to(dtype)) + surroundings
        if self.page is not None and text is not None:
            tokens = tokens + self.page(text, exact, context)
        if self.text is not None:
            text = boxes.new_zeros(1, 1, self.text.row_bytes) if text is None else text
            tokens = tokens + self.text(text, boxes[..., 2] - boxes[..., 0])
        return Queries(layout, tokens)

    def forward(self, features: Features, queries: Queries) -> Classified:
        boxes = queries.layout.boxes
        if not boxes.shape[1]:
            return Classified(boxes.new_zeros(len(boxes), 0, len(self.classes)), boxes)
        pooled = torch.cat([self._pool(features[stride], boxes, stride) for stride in POOLED_STRIDES], -1)
        visual = self.roi_norm(self.roi_features(pooled.to(self.roi_features.weight.dtype)))
        if self.training and self.pixel_dropout:
            visual = visual * (torch.rand(len(visual), 1, 1, device=visual.device) > self.pixel_dropout)
        tokens = self.norm(self.attention(visual + queries.tokens, queries.layout))
        return Classified(self.predict(tokens), tokens)

    def adapt(self, saved: Tensors, old: ModelSpec) -> Tensors:
        if not old.text_encoder_width:
            saved = {name: tensor for name, tensor in saved.items() if not name.startswith(("text.encoded.", "page."))}
        return inherit_classes(self.predict, saved, old.box_classes, self.classes)

    def _pool(self, features: Tensor, boxes: Tensor, stride: int) -> Tensor:
        _, channels, height, width = features.shape
        regions, shape = feature_regions(boxes, stride, height, width), (*boxes.shape[:2], channels * POOLED_SIZE**2)
        if is_exporting():
            return roi_pool_by_lookup(features, regions, POOLED_SIZE, self.canvas_side // stride).reshape(shape)
        # One copy gives the dtype and the layout that roi_pool needs.
        if functions := fused():
            features = functions.contiguous_fp32(features)
        else:
            features = _summable(features).to(torch.float32, memory_format=torch.contiguous_format)
        return self.pool(features, regions).reshape(shape)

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


def _degrade(layout: Layout, text: Tensor | None, whole_pages: bool) -> tuple[Layout, Tensor | None]:
    boxes = layout.boxes
    sizes = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
    company, neighbour, own_text, image_text = torch.rand_like(boxes).unbind(-1)
    if whole_pages:
        company = neighbour = image_text = torch.ones_like(own_text)
    if text is not None:
        text = text * ((own_text > _BOX_WITHOUT_TEXT) & (image_text[:, :1] > _IMAGE_WITHOUT_TEXT))[..., None]
    jittered = boxes + torch.randn_like(boxes) * sizes * _JITTER
    return Layout(jittered, layout.visible & (neighbour > _NEIGHBOUR_MISSING), company > _BOX_ALONE), text
