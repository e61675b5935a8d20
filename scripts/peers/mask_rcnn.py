"""The Mask R-CNN peer. It also gets our colour jitter and our weight average."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.roi_heads import paste_masks_in_image

from scripts.peers.faster_rcnn import ANCHOR_SIZES, FasterRCNNPeer
from scripts.peers.models import build_faster_rcnn
from scripts.peers.training import scored
from unet.imaging.colour import jitter_colours
from unet.loading.batching import box_bucket
from unet.structures.batch import Batch, Tensors
from unet.structures.boxes import Boxes, box_areas, scale_boxes
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import Record, Sample
from unet.tasks.instances.loss import mask_targets, target_regions
from unet.workflows.run_builder import RunParts

_SIDE = 64  # of each object's mask on its way through the loader; the peer learns from 28


class MaskRCNNPeer(FasterRCNNPeer):
    heads = ("finder", "instances")

    def __init__(self, run: RunParts, device: torch.device) -> None:
        super().__init__(run, device)
        self._live = [tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()]
        self._average, self._steps = [tensor.clone() for tensor in self._live], 0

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

    def loss(self, batch: Batch) -> Tensor:
        images = jitter_colours(batch.images.permute(0, 3, 1, 2) / 255, self.run.config.augmentation.colour)
        return super().loss(replace(batch, images=255 * images.permute(0, 2, 3, 1)))

    def step(self, batch: Batch) -> None:
        super().step(batch)
        share = max(9 / (self._steps + 10), 1 - self.run.config.trainer.average_decay)
        torch._foreach_lerp_(self._average, self._live, share)
        self._steps += 1

    def validate(self) -> dict[str, float]:
        """Scores the average, and keeps it if it is the best."""
        live = [tensor.clone() for tensor in self._live]
        torch._foreach_copy_(self._live, self._average)
        metrics = super().validate()
        torch._foreach_copy_(self._live, live)
        return metrics

    def predict(self, batch: Batch, sample: Sample, record: Record) -> Prediction:
        (found,), _ = self.detect(batch, sample.image.shape[:2], None)
        size, labels = (record.height, record.width), found["labels"].cpu() - 1
        boxes = scale_boxes(Boxes.of(found["boxes"].cpu(), labels), sample.image.shape[:2], size)
        pasted = paste_masks_in_image(found["masks"].float().cpu(), torch.from_numpy(boxes.corners), size) > 0.5
        masks = [ObjectMask.of(pixels.numpy(), 0, 0, size) for pixels in pasted[:, 0]]
        return Prediction((), (), found=scored(with_masks(boxes, masks), found["scores"].cpu()))
