"""Non-maximum suppression of a whole batch, as an exported graph does it."""

import torch
import torch.nn.functional as F
from torch import Tensor


def suppress(corners: Tensor, scores: Tensor, iou: float, most: int) -> tuple[Tensor, Tensor]:
    """The B x `most` rows that survive non-maximum suppression, and their scores, best first. Padding scores 0."""
    kept, rows = F.pad(scores * survivors(corners, scores, iou, most), (0, most)).topk(most)
    return rows.where(kept > 0, 0), kept


@torch.library.custom_op("unet::survivors", mutates_args=())
def survivors(corners: Tensor, scores: Tensor, iou: float, most: int) -> Tensor:
    """1 for each box that survives. torchvision's `nms` takes one image, which would fix the batch's size."""
    raise NotImplementedError("Only its translation runs. See onnx_translations.py.")


survivors.register_fake(lambda corners, scores, iou, most: torch.empty_like(scores))
