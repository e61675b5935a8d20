"""Where the boxes are. The classifier names them."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from unet.evaluation.average_precision import AveragePrecision
from unet.model.task import Axes, Decoding, HeadOptions, Task
from unet.settings import Criterion
from unet.structures.batch import Tensors
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import ClassCounts, Dataset, Sample, Truth
from unet.structures.scores import Dispute
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage
from unet.tasks.finder.decoding import find_boxes
from unet.tasks.finder.disputes import unlabelled_boxes
from unet.tasks.finder.head import BoxFinder, FinderOutputs
from unet.tasks.finder.loss import FinderLoss, loss_mask
from unet.tasks.finder.merging import FoundMerger


class FinderTask(Task):
    name, title, loss_name, headlines = "finder", "box finder", "detection", ("ap",)
    metrics: ClassVar = {
        "ap": "COCO average precision of found boxes, at IoU 0.5 to 0.95",
        "ap50": "average precision of found boxes, at IoU 0.5",
    }
    side_stream = is_fully_fused = True

    def has_labels(self, dataset: Dataset, split: str) -> bool:
        return dataset.format != "values" and bool(dataset.box_counts(split).any())  # values have no boxes of their own

    def build_head(self, spec: ModelSpec, options: HeadOptions) -> BoxFinder:
        return BoxFinder(spec.max_detections, options.dropout)

    def targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        return {"detection_loss_mask": loss_mask(sample, canvas)}

    def build_loss(self, spec: ModelSpec, options: Criterion, counts: ClassCounts) -> FinderLoss:
        return FinderLoss()

    def outputs(self, spec: ModelSpec) -> dict[str, Axes]:
        return {"found_boxes": ("found", None), "found_scores": ("found",)}

    def decode(self, head: BoxFinder, output: FinderOutputs, decoding: Decoding) -> Tensors:
        corners, scores = find_boxes(output, decoding, head.max_detections)
        return {"found_boxes": corners, "found_scores": scores}

    def build_merger(self, spec: ModelSpec, image: PreparedImage, threshold: float, detail: MaskDetail) -> FoundMerger:
        return FoundMerger(image, threshold)

    def build_metric(self, spec: ModelSpec) -> AveragePrecision:
        return AveragePrecision(spec.box_classes)

    def disputes(self, spec: ModelSpec, truth: Truth, prediction: Prediction) -> Iterable[Dispute]:
        return unlabelled_boxes(truth, prediction, spec.box_classes)
