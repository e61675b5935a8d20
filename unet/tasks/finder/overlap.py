"""Overlap of paired boxes. torchvision's version selects by a boolean mask, which a CUDA graph cannot replay."""

import torch
from torch import Tensor


def paired_iou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes that broadcast against each other."""
    lower, upper = torch.minimum(first, second), torch.maximum(first, second)
    overlap = _area(upper[..., :2], lower[..., 2:])
    hull = _area(lower[..., :2], upper[..., 2:]).clamp(min=1e-6)
    union = (_area(*first.split(2, -1)) + _area(*second.split(2, -1)) - overlap).clamp(min=1e-6)
    iou = overlap / union
    return iou, iou - 1 + union / hull


def _area(start: Tensor, end: Tensor) -> Tensor:
    width, height = (end - start).clamp(min=0).unbind(-1)
    return width * height
