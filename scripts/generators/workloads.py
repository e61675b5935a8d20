"""The generated inputs that the speed benchmarks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from unet.loading.batching import Collator
from unet.loading.cache import SampleCache
from unet.loading.data_plan import plan_data
from unet.loading.loader import TrainingLoader
from unet.settings import Config, Data
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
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

    def spec(self, heads: tuple[str, ...] = HEADS) -> ModelSpec:
        names, preprocessing = tuple(map(str, range(BOX_CLASSES))), Preprocessing(self.canvas, self.canvas)
        return ModelSpec(self.encoder, 4, preprocessing, heads, names[:MASK_CLASSES], names, reads_text=self.has_text)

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
        return Sample("", image, mask, boxes)

    def batch(self, device: torch.device, rows: int, heads: tuple[str, ...] = HEADS) -> Batch:
        """Each image's boxes are padded to `rows`."""
        random = np.random.default_rng(0)
        samples = [self.sample(random) for _ in range(self.batch_size)]
        collate = _collator(self.spec().preprocessing, heads)
        return collate(samples, self.canvas, rows).map(lambda tensor: tensor.to(device))

    def write(self, folder: Path, count: int = 64) -> list[Record]:
        """JPEG images with PNG masks."""
        random, records = np.random.default_rng(0), []
        for index in range(count):
            sample, image, mask = self.sample(random), folder / f"{index}.jpg", folder / f"{index}.png"
            cv2.imwrite(str(image), sample.image)
            cv2.imwrite(str(mask), sample.mask)
            records.append(Record(image.name, image, *self.canvas, 3, 8, image.name, sample.boxes, mask=MaskFile(mask)))
        return records


def training_loader(
    records: Sequence[Record], settings: Data, folder: Path, device: torch.device, workers: int
) -> TrainingLoader:
    """Ours, with the augmentation that a GPU run would plan."""
    plan = plan_data(Dataset("generated", {"train": list(records)}, (), (), ()), Config(data=settings), True)
    cache = SampleCache(records, plan.preprocessing, folder, settings.cache_gigabytes)
    collator = _collator(plan.preprocessing, HEADS)
    return TrainingLoader(records, cache, plan, collator, seed=0, device=device, workers=workers)


def _collator(preprocessing: Preprocessing, heads: tuple[str, ...]) -> Collator:
    return Collator(preprocessing, [task.targets for task in TASKS if task.name in heads])


WORKLOADS = {
    "pages": Workload(2, (1024, 768), 200),
    "photos": Workload(16, (512, 512), 50, has_text=False),
    "untuned": Workload(6, (640, 832), 24, (500, 400), "resnet34", has_text=False),
    "small": Workload(2, (384, 288), 64),
}
