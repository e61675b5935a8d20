"""A class for each pixel."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from torch import Tensor

from unet.imaging.canvas import pad
from unet.model.task import Axes, Decoding, HeadOptions, Task
from unet.settings import Criterion
from unet.structures.batch import Tensors
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import IGNORE, ClassCounts, Dataset, Sample, Truth
from unet.structures.scores import Dispute
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage
from unet.tasks.masks.head import MaskHead
from unet.tasks.masks.loss import MaskLoss
from unet.tasks.masks.merging import MaskMerger
from unet.tasks.masks.metrics import MaskMetric, mask_disputes


class MaskTask(Task):
    name, title, loss_name, headlines = "masks", "masks", "segmentation", ("foreground_miou",)
    metrics: ClassVar = {
        "miou": "mean IoU of the mask classes, background included",
        "foreground_miou": "mean IoU of the mask classes, without the background",
    }
    is_fully_fused = True

    def has_labels(self, dataset: Dataset, split: str) -> bool:
        return bool(dataset.pixel_counts(split).any())

    def measurable(self, spec: ModelSpec, dataset: Dataset, split: str) -> list[str]:
        names = super().measurable(spec, dataset, split)
        return names if dataset.pixel_counts(split)[1:].any() else names[:1]

    def specify(self, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
        return replace(spec, mask_classes=dataset.mask_classes)

    def finest_stride(self, spec: ModelSpec) -> int:
        return spec.output_stride

    def build_head(self, spec: ModelSpec, options: HeadOptions) -> MaskHead:
        return MaskHead(spec.output_stride, spec.mask_classes, options.mask_sample_stride)

    def targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        """H x W classes; IGNORE in the padding, and wherever there is no label."""
        if sample.mask is None:
            return {"masks": np.full(canvas, IGNORE, np.uint8)}
        return {"masks": pad(sample.mask, canvas, IGNORE)}

    def build_loss(self, spec: ModelSpec, options: Criterion, counts: ClassCounts) -> MaskLoss:
        return MaskLoss(options, spec.mask_classes, counts.pixels)

    def outputs(self, spec: ModelSpec) -> dict[str, Axes]:
        return {"mask_logits": (None, "height", "width")}

    def decode(self, head: MaskHead, output: Tensor, decoding: Decoding) -> Tensors:
        return {"mask_logits": output}

    def build_merger(self, spec: ModelSpec, image: PreparedImage, threshold: float, detail: MaskDetail) -> MaskMerger:
        return MaskMerger(image, detail)

    def build_metric(self, spec: ModelSpec) -> MaskMetric:
        return MaskMetric(spec.mask_classes)

    def disputes(self, spec: ModelSpec, truth: Truth, prediction: Prediction) -> Iterable[Dispute]:
        return mask_disputes(truth, prediction, spec.mask_classes)
