"""A mask for each object, found or given."""

from typing import ClassVar

import numpy as np

from unet.evaluation.average_precision import MaskAveragePrecision
from unet.model.task import Axes, Decoding, HeadOptions, Task
from unet.settings import Criterion
from unet.structures.batch import Tensors
from unet.structures.object_masks import has_mask
from unet.structures.prediction import MaskDetail
from unet.structures.preprocessing import Size
from unet.structures.records import ClassCounts, Dataset, Sample
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage
from unet.tasks.instances.head import InstanceHead, InstanceOutputs, widened
from unet.tasks.instances.loss import InstanceLoss, mask_targets
from unet.tasks.instances.merging import InstanceMerger

# Fewer outlines are strays among boxes, and teach nothing.
_LEAST_OUTLINES, _LEAST_SHARE = 50, 0.2


class InstanceTask(Task):
    name, title, loss_name, headlines = "instances", "objects' masks", "instance", ("mask_ap",)
    metrics: ClassVar = {
        "mask_ap": "COCO average precision of the masks of found objects, at IoU 0.5 to 0.95",
        "mask_ap50": "average precision of the masks of found objects, at IoU 0.5",
    }
    reads_boxes = side_stream = True

    def has_labels(self, dataset: Dataset, split: str) -> bool:
        outlined = _outlined(dataset, split)
        return outlined > 0 and outlined >= min(_LEAST_OUTLINES, _LEAST_SHARE * int(dataset.box_counts(split).sum()))

    def measurable(self, spec: ModelSpec, dataset: Dataset, split: str) -> list[str]:
        return list(self.metrics) if "finder" in spec.heads and _outlined(dataset, split) else []

    def build_head(self, spec: ModelSpec, options: HeadOptions) -> InstanceHead:
        return InstanceHead()

    def targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        return mask_targets(sample)

    def build_loss(self, spec: ModelSpec, options: Criterion, counts: ClassCounts) -> InstanceLoss:
        return InstanceLoss()

    def outputs(self, spec: ModelSpec) -> dict[str, Axes]:
        outputs: dict[str, Axes] = {"object_bases": (None, "height", "width")}
        for kind in ("found", "given") if "finder" in spec.heads else ("given",):
            outputs |= {f"{kind}_regions": (kind, None), f"{kind}_blends": (kind, None, None, None)}
        return outputs

    def decode(self, head: InstanceHead, output: InstanceOutputs, decoding: Decoding) -> Tensors:
        decoded = {"object_bases": output.bases, "given_regions": output.regions, "given_blends": output.blends}
        if "found_boxes" in decoding.tensors:
            regions = widened(decoding.tensors["found_boxes"])
            decoded |= {"found_regions": regions, "found_blends": head.blends(output.maps, regions)}
        return decoded

    def build_merger(
        self, spec: ModelSpec, image: PreparedImage, threshold: float, detail: MaskDetail
    ) -> InstanceMerger:
        return InstanceMerger(image, threshold)

    def build_metric(self, spec: ModelSpec) -> MaskAveragePrecision:
        return MaskAveragePrecision(spec.box_classes)


def _outlined(dataset: Dataset, split: str) -> int:
    return sum(int(has_mask(record.boxes).sum()) for record in dataset.splits[split] if record.boxes)
