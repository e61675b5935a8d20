"""The Mask R-CNN peer."""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torchvision.models.detection import MaskRCNN

from scripts.peers.faster_rcnn import ANCHOR_SIZES, FasterRCNNPeer
from scripts.peers.models import build_faster_rcnn
from unet.loading.batching import box_bucket
from unet.structures.batch import Batch, Tensors
from unet.structures.boxes import Boxes, box_areas, scale_boxes
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.preprocessing import Size
from unet.structures.records import Sample
from unet.tasks.instances.loss import mask_targets, target_regions
from unet.workflows.run_builder import RunParts

_SIDE = 64  # of each object's mask on its way through the loader; the peer learns from 28


class MaskRCNNPeer(FasterRCNNPeer):
    heads = ("finder", "instances")

    def anchor_sizes(self, run: RunParts) -> tuple[tuple[int], ...]:
        """Halved or quartered for small objects, as its users would."""
        shape, records = run.spec.preprocessing, [each for each in run.dataset.splits["train"] if each.boxes]
        sizes = [(each.height, each.width) for each in records]
        scaled = [
            scale_boxes(each.boxes, size, shape.scaled_size(*size)) for each, size in zip(records, sizes, strict=True)
        ]
        usual = np.median(np.sqrt(box_areas(Boxes.concatenate(scaled).corners)))
        return tuple((size // (4 if usual < 24 else 2 if usual < 48 else 1),) for (size,) in ANCHOR_SIZES)

    def build(self, box_classes: int, size: int, **options: object) -> MaskRCNN:
        return build_faster_rcnn(box_classes, size, MaskRCNN, **options)

    def sample_targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        return {"peer_masks": mask_targets(sample, box_bucket(self.run.plan.max_boxes), _SIDE)["object_masks"]}

    def targets(self, batch: Batch) -> list[Tensors]:
        """With each object's mask over the whole canvas."""
        targets = super().targets(batch)
        y, x = (torch.arange(side, device=self.device) + 0.5 for side in batch.images.shape[1:3])
        points = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
        for target, crops in zip(targets, batch.targets["peer_masks"], strict=True):
            start, end = target_regions(target["boxes"])[:, None, None].split(2, -1)
            grid = (points - start) / (end - start) * 2 - 1
            target["masks"] = F.grid_sample(crops[: len(grid), None] / 255, grid, align_corners=False)[:, 0] > 0.5
        return targets

    def found_boxes(self, found: Tensors, scaled: Size, original: Size) -> Boxes:
        boxes = super().found_boxes(found, scaled, original)
        crops = zip(found["masks"][:, 0].float().numpy(), boxes.corners.tolist(), strict=True)
        return with_masks(boxes, [pasted(odds, corners, original) for odds, corners in crops])


def pasted(odds: np.ndarray, corners: list[float], size: Size) -> ObjectMask:
    """A box's square of `odds`, within its window alone. torchvision would fill a whole image for each box."""
    left, top, right, bottom = corners
    x, y = min(int(left), size[1] - 1), min(int(top), size[0] - 1)
    window = max(min(math.ceil(right), size[1]) - x, 1), max(min(math.ceil(bottom), size[0]) - y, 1)
    across, down = len(odds) / max(right - left, 1e-3), len(odds) / max(bottom - top, 1e-3)
    matrix = np.array([[across, 0, (x + 0.5 - left) * across - 0.5], [0, down, (y + 0.5 - top) * down - 0.5]])
    pixels = cv2.warpAffine(odds, matrix, window, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return ObjectMask.of(pixels > 0.5, x, y, size)
