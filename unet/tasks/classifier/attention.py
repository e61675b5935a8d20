"""Lets the boxes of an image inform each other, guided by where they lie relative to one another."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unet.model.layers import is_exporting, mlp
from unet.tasks import geometry

HEADS = 8
_WRONG_SIDE = 12.0
_ITSELF = 30.0  # finite, so that a box with no neighbour within reach falls back on itself, at no offset
_PAIRS_AT_ONCE = 2**22  # a batch with more pairs of boxes goes by blocks of rows, so that its memory stays bounded
_ALL = slice(None)


class Layout(NamedTuple):
    boxes: Tensor  # B x N x 4, fp32
    visible: Tensor  # B x N: the boxes that others attend to
    sighted: Tensor | None = None  # B x N: the boxes that attend to others; None is all
    bias: Tensor | None = None  # B x heads x N x N, where that is small enough to keep


class BoxAttention(nn.Module):
    def __init__(self, width: int, layers: int = 2) -> None:
        super().__init__()
        self.affinity = mlp(8, 16, HEADS)
        self.describe = mlp(8 * HEADS, width, width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(layers))

    def lay_out(self, layout: Layout) -> tuple[Layout, Tensor]:
        """The layout with its attention bias, and B x N tokens that say where each head's neighbours lie."""
        count, boxes = layout.visible.shape
        if is_exporting() or count * boxes**2 <= _PAIRS_AT_ONCE:
            bias, offsets = self._bias_and_offsets(layout, _ALL)
            return Layout(*layout[:3], bias), self.describe(offsets)  # torch 2.11 cannot compile _replace
        return layout, self.describe(self._by_blocks(lambda rows: self._bias_and_offsets(layout, rows)[1], layout))

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, partial(self._attend, layout))
        return tokens

    def _attend(self, layout: Layout, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """B x heads x N x head width, three times, to B x N x width."""

        def attend(rows: slice, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            bias = self._bias(layout, rows)[0] if layout.bias is None else layout.bias
            attention = (queries[:, :, rows] @ keys.transpose(-1, -2) + bias).softmax(-1)
            return (attention @ values).transpose(1, 2).flatten(2)

        if layout.bias is None:
            return self._by_blocks(attend, layout, queries, keys, values)
        return attend(_ALL, queries, keys, values)

    @torch.compiler.disable
    def _by_blocks(self, function: Callable[..., Tensor], layout: Layout, *inputs: Tensor) -> Tensor:
        size, boxes = max(_PAIRS_AT_ONCE // 8 // layout.visible.numel(), 1), layout.visible.shape[1]
        blocks = [slice(start, min(start + size, boxes)) for start in range(0, boxes, size)]
        return _Blockwise.apply(function, blocks, len(inputs), *inputs, *self.affinity.parameters())

    def _bias(self, layout: Layout, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        """The B x heads x rows x N bias, the B x rows x N x 8 relations, and which pairs are a box and itself."""
        index = torch.arange(layout.boxes.shape[1], device=layout.boxes.device)
        itself, visible = index[rows, None] == index, layout.visible[:, None]
        if layout.sighted is not None:
            visible = visible & layout.sighted[:, rows, None]
        relations = geometry.relations(layout.boxes[:, rows], layout.boxes[:, None])
        rounded = relations.to(next(self.parameters()).dtype)
        learnt = self.affinity(rounded) * 4  # sharp enough to single out a neighbour
        bias = (learnt + _nearness(relations).to(learnt.dtype)).masked_fill(~(visible | itself)[..., None], -torch.inf)
        return bias.permute(0, 3, 1, 2).contiguous(), rounded, itself

    def _bias_and_offsets(self, layout: Layout, rows: slice) -> tuple[Tensor, Tensor]:
        bias, relations, itself = self._bias(layout, rows)
        neighbours = (bias - _ITSELF * itself.to(bias.dtype)).softmax(-1).transpose(1, 2)
        return bias, (neighbours @ relations).flatten(2)


class _Blockwise(torch.autograd.Function):
    """`function(rows, *inputs)` of all rows, which the backward pass computes again block by block.

    Unlike a checkpoint for each block, it leaves nothing behind between blocks, which would fragment the heap.
    """

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], blocks: list[slice], count: int, *tensors: Tensor) -> Tensor:
        """The first `count` tensors are the inputs, and the rest the parameters that `function` uses."""
        device = tensors[0].device.type
        ctx.function, ctx.blocks, ctx.parameters = function, blocks, tensors[count:]
        ctx.autocast = torch.autocast(
            device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device), cache_enabled=False
        )
        ctx.save_for_backward(*tensors[:count])
        first = function(blocks[0], *tensors[:count])
        output = first.new_empty(len(first), blocks[-1].stop, first.shape[2])
        output[:, blocks[0]] = first
        for rows in blocks[1:]:
            output[:, rows] = function(rows, *tensors[:count])
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [each.detach().requires_grad_() for each in ctx.saved_tensors]
        leaves = [*inputs, *ctx.parameters]
        totals = [torch.zeros_like(each, dtype=torch.float32) for each in leaves]
        for rows in ctx.blocks:
            with torch.enable_grad(), ctx.autocast:
                block = ctx.function(rows, *inputs)
            torch._foreach_add_(totals, torch.autograd.grad(block, leaves, gradient[:, rows]))
        return None, None, None, *totals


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

    def forward(self, tokens: Tensor, attend: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
        queries, keys, values = self.project(tokens).unflatten(-1, (3, HEADS, self.head_width)).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.merge(attend(queries * self.head_width**-0.5, keys, values))
        return tokens + self.feed_forward(tokens)
