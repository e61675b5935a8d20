"""The generated inputs that the speed benchmarks share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from unet.loading.cache import SampleCache
from unet.loading.data_plan import plan_data
from unet.loading.loader import TrainingLoader
from unet.model.foundation import DEFAULT_FOUNDATION
from unet.model.task import collator_for
from unet.settings import Augmentation, Config, Data
from unet.structures.batch import MIRRORED, Batch
from unet.structures.boxes import Boxes
from unet.structures.links import FIELD, KEYS, MOST_KEYS, NONE, ROW
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Dataset, Record, Sample
from unet.structures.spec import ModelSpec
from unet.tasks import TASKS

BOX_CLASSES, MASK_CLASSES = 14, 9
HEADS = ("masks", "finder", "classifier")


@dataclass(frozen=True)
class MaskFile:
    path: Path

    def render(self, height: int, width: int) -> np.ndarray:
        return cv2.imread(str(self.path), cv2.IMREAD_GRAYSCALE)


@dataclass(frozen=True)
class Workload:
    batch_size: int
    canvas: tuple[int, int]
    boxes: int
    largest_box: tuple[int, int] = (112, 42)  # width, height
    encoder: str = "resnet18"
    has_text: bool = True
    heads: tuple[str, ...] = HEADS
    foundation: str = ""
    mirrored: bool = False

    def spec(self) -> ModelSpec:
        names, preprocessing = tuple(map(str, range(BOX_CLASSES))), Preprocessing(self.canvas, self.canvas)
        spec = ModelSpec(self.encoder, 4, preprocessing, self.heads, names[:MASK_CLASSES], names)
        return replace(spec, reads_text=self.has_text, foundation=self.foundation, trained_mirrored=self.mirrored)

    def sample(self, random: np.random.Generator) -> Sample:
        height, width = self.canvas
        sizes = random.uniform(12, self.largest_box, (self.boxes, 2))
        starts = random.uniform(0, (width, height) - sizes)
        texts = [f"Item {number}" * self.has_text for number in random.integers(10**6, size=self.boxes)]
        boxes = Boxes.of(np.hstack([starts, starts + sizes]), random.integers(BOX_CLASSES, size=self.boxes), texts)
        # Smooth, so that it costs about as much to decode as a photo.
        image = cv2.resize(random.integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8), (width, height))
        mask = np.zeros(self.canvas, np.uint8)
        for (left, top, right, bottom), label in zip(boxes.corners.astype(int), boxes.labels, strict=True):
            mask[top:bottom, left:right] = label % MASK_CLASSES
        if "instances" in self.heads:
            boxes = with_masks(boxes, [ObjectMask.filling(corners, self.canvas) for corners in boxes.corners])
        if "links" in self.heads:
            boxes = replace(boxes, extras={**boxes.extras, **_links(self.boxes)})
        return Sample("", image, mask, boxes)

    def batch(self, device: torch.device, rows: int) -> Batch:
        """Each image's boxes are padded to `rows`."""
        random = np.random.default_rng(0)
        samples = [self.sample(random) for _ in range(self.batch_size)]
        batch = collator_for(self.spec(), TASKS)(samples, self.canvas, rows)
        flags = {MIRRORED: torch.from_numpy(random.random((self.batch_size, 2)) < 0.5)} if self.mirrored else {}
        return Batch.of(batch.tensors() | flags).map(lambda tensor: tensor.to(device))

    def write(self, folder: Path, count: int = 64) -> list[Record]:
        """JPEG images with PNG masks."""
        random, records = np.random.default_rng(0), []
        for index in range(count):
            sample, image, mask = self.sample(random), folder / f"{index}.jpg", folder / f"{index}.png"
            cv2.imwrite(str(image), sample.image)
            cv2.imwrite(str(mask), sample.mask)
            records.append(Record(image.name, image, *self.canvas, 3, 8, image.name, sample.boxes, mask=MaskFile(mask)))
        return records


def _links(count: int) -> dict[str, np.ndarray]:
    """Fields of two boxes, each of which is the next one's key, in rows of four fields."""
    fields = np.arange(count) // 2 + 1
    keys = np.full((count, MOST_KEYS), NONE)
    keys[2:, 0] = fields[:-2]
    return {FIELD: fields, KEYS: keys, ROW: (fields + 3) // 4}


def training_loader(
    records: Sequence[Record],
    settings: Data,
    folder: Path,
    device: torch.device,
    workers: int,
    like: Workload | None = None,
) -> TrainingLoader:
    """Ours, with the augmentation that a GPU run would plan. Its batches hold the same tensors as those of `like`."""
    moves = Augmentation(mirror=like and ("horizontal" if like.mirrored else "none"))
    dataset = Dataset("generated", {"train": list(records)}, (), (), ())
    plan = plan_data(dataset, Config(data=settings, augmentation=moves), True)
    cache = SampleCache(records, plan.preprocessing, folder, settings.cache_gigabytes)
    spec = like.spec() if like else ModelSpec("", 4, plan.preprocessing, HEADS)
    return TrainingLoader(records, cache, plan, collator_for(spec, TASKS), seed=0, device=device, workers=workers)


WORKLOADS = {
    "pages": Workload(2, (1024, 768), 200),
    "photos": Workload(16, (512, 512), 50, has_text=False),
    "untuned": Workload(6, (640, 832), 24, (500, 400), "resnet34", has_text=False),
    "small": Workload(2, (384, 288), 64),
}
# With all that a default run on such data gets. The peers have none of it, and stay as they are.
WORKLOADS["photos-default"] = replace(
    WORKLOADS["photos"], heads=(*HEADS, "instances"), foundation=DEFAULT_FOUNDATION, mirrored=True
)
WORKLOADS["pages-links"] = replace(WORKLOADS["pages"], heads=(*HEADS, "links"))
