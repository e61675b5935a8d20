"""Links between given boxes: which words form a field, which field is another's key, and which fields form a row."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from unet.model.task import Axes, Decoding, HeadOptions, Task
from unet.settings import Criterion
from unet.structures.batch import Tensors
from unet.structures.boxes import Boxes
from unet.structures.links import FIELD, KEYS, ROW, ids_of
from unet.structures.prediction import MaskDetail
from unet.structures.records import ClassCounts, Dataset
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage
from unet.tasks.classifier.head import WIDTH
from unet.tasks.links.head import KINDS, LinkHead, LinkOutputs
from unet.tasks.links.loss import LinkLoss, link_targets
from unet.tasks.links.merging import LinkMerger
from unet.tasks.links.metrics import LinkMetric


class LinkTask(Task):
    name, title, loss_name, builds_on = "links", "links between boxes", "link", "classifier"
    headlines = ("field_f1", "link_f1", "row_f1", "value_accuracy")
    metrics: ClassVar = {"link_f1": "F1 of key-value pairs whose two fields have exactly the true boxes"}
    reads_boxes = side_stream = True

    def has_labels(self, dataset: Dataset, split: str) -> bool:
        return bool(_labelled_kinds(dataset, split))

    def measurable(self, spec: ModelSpec, dataset: Dataset, split: str) -> list[str]:
        return list(self.metrics) if "pairs" in {*spec.link_kinds} & {*_labelled_kinds(dataset, split)} else []

    def specify(self, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
        return replace(spec, link_kinds=_labelled_kinds(dataset, "train"))

    def build_head(self, spec: ModelSpec, options: HeadOptions) -> LinkHead:
        return LinkHead(WIDTH)

    def box_targets(self, spec: ModelSpec, boxes: Boxes) -> dict[str, np.ndarray]:
        return link_targets(boxes)

    def build_loss(self, spec: ModelSpec, options: Criterion, counts: ClassCounts) -> LinkLoss:
        return LinkLoss()

    def outputs(self, spec: ModelSpec) -> dict[str, Axes]:
        return {"link_partners": ("given", None), "link_probabilities": ("given", None, None)}

    def decode(self, head: LinkHead, output: LinkOutputs, decoding: Decoding) -> Tensors:
        probabilities = output.logits.float().sigmoid() * (output.partners >= 0)[..., None]
        return {"link_partners": output.partners, "link_probabilities": probabilities}

    def build_merger(self, spec: ModelSpec, image: PreparedImage, threshold: float, detail: MaskDetail) -> LinkMerger:
        return LinkMerger(len(image.given or ()), spec.link_kinds)

    def build_metric(self, spec: ModelSpec) -> LinkMetric:
        return LinkMetric(spec.box_classes)


def _labelled_kinds(dataset: Dataset, split: str) -> tuple[str, ...]:
    """An entity is a whole field as it stands."""
    pages = [record.boxes for record in dataset.splits[split] if record.boxes]
    labels = zip(KINDS, (FIELD, KEYS, ROW), strict=True)
    found = (kind for kind, name in labels if any((ids_of(boxes, name) > 0).any() for boxes in pages))
    return tuple(kind for kind in found if kind != "fields" or dataset.text_unit == "words")
