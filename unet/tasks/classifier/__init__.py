"""A class for each box, given or found."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from unet.documents.field_plan import plan_fields
from unet.evaluation import field_metrics
from unet.model.task import Axes, Decoding, HeadOptions, Task
from unet.settings import Criterion
from unet.structures.batch import Tensors
from unet.structures.boxes import Boxes
from unet.structures.prediction import CONFIDENT_SCORE, MaskDetail, Prediction
from unet.structures.records import ClassCounts, Dataset, Truth
from unet.structures.scores import Dispute
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage
from unet.tasks.classifier.head import BoxClassifier, Classified
from unet.tasks.classifier.loss import ClassifierLoss
from unet.tasks.classifier.merging import GivenMerger
from unet.tasks.classifier.metrics import ClassifierMetric, mislabelled_boxes
from unet.tasks.classifier.partial_labels import is_partial, partial_targets

# The classifier learns from true boxes, so it is too sure of found ones. This softening fits their real odds.
FOUND_TEMPERATURE = 1.5
_OF_BOXES = {
    "box_accuracy": "share of the given boxes that get their true class",
    "box_macro_f1": "mean F1 of the classes of given boxes",
}


class ClassifierTask(Task):
    name, title, loss_name, headlines = "classifier", "box classifier", "box", ("box_macro_f1",)
    metrics: ClassVar = _OF_BOXES | field_metrics.MEANINGS
    reads_boxes = side_stream = True

    def has_labels(self, dataset: Dataset, split: str) -> bool:
        return bool(dataset.box_counts(split).any())

    def measurable(self, spec: ModelSpec, dataset: Dataset, split: str) -> list[str]:
        """With one class, nothing can be got wrong."""
        of_boxes = list(_OF_BOXES) if np.count_nonzero(dataset.box_counts(split)) > 1 else []
        return of_boxes + field_metrics.measurable(spec, dataset, split)

    def specify(self, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
        spec = replace(
            spec,
            box_classes=dataset.box_classes,
            category_ids=dataset.category_ids,
            reads_text=dataset.has_text("train"),
            partial_labels=any(is_partial(record.boxes) for record in dataset.splits["train"] if record.boxes),
        )
        return plan_fields(spec, dataset)

    def build_head(self, spec: ModelSpec, options: HeadOptions) -> BoxClassifier:
        return BoxClassifier(spec, options)

    def box_targets(self, spec: ModelSpec, boxes: Boxes) -> dict[str, np.ndarray]:
        return partial_targets(boxes, len(spec.box_classes)) if spec.partial_labels else {}

    def build_loss(self, spec: ModelSpec, options: Criterion, counts: ClassCounts) -> ClassifierLoss:
        return ClassifierLoss(options, spec.box_classes, counts.boxes)

    def outputs(self, spec: ModelSpec) -> dict[str, Axes]:
        found = {"found_probabilities": ("found", None)} if "finder" in spec.heads else {}
        return {**found, "given_probabilities": ("given", None)}

    def decode(self, head: BoxClassifier, output: Classified, decoding: Decoding) -> Tensors:
        decoded = {"given_probabilities": output.logits.float().softmax(-1)}
        if "found_boxes" not in decoding.tensors:
            return decoded
        corners, scores = decoding.tensors["found_boxes"], decoding.tensors["found_scores"]
        # Only confident boxes inform their neighbours' classes.
        logits = head(decoding.features, head.queries(corners, scores > CONFIDENT_SCORE)).logits
        probabilities = (logits.float() / FOUND_TEMPERATURE).softmax(-1)
        return decoded | {"found_probabilities": probabilities, "found_scores": scores * probabilities.amax(-1)}

    def build_merger(self, spec: ModelSpec, image: PreparedImage, threshold: float, detail: MaskDetail) -> GivenMerger:
        return GivenMerger(image.given, len(spec.box_classes))

    def build_metric(self, spec: ModelSpec) -> ClassifierMetric:
        return ClassifierMetric(spec.box_classes)

    def disputes(self, spec: ModelSpec, truth: Truth, prediction: Prediction) -> Iterable[Dispute]:
        return mislabelled_boxes(truth, prediction, spec.box_classes)
