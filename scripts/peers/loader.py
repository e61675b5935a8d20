"""The usual albumentations loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler

from unet.parallel import usable_cpus
from unet.process import without_telemetry
from unet.structures.batch import PADDING
from unet.structures.records import Record

with without_telemetry():
    import albumentations as A


@dataclass
class UsualDataset:
    """Decodes, augments and normalises each sample when it is asked for."""

    records: Sequence[Record]

    def __post_init__(self) -> None:
        moves = A.Affine(scale=(0.7, 1.3), translate_percent=(-0.1, 0.1), p=1)
        boxes = A.BboxParams("pascal_voc", ["labels"], min_visibility=0.3, clip=True)
        self._augment = A.Compose([moves, A.RandomBrightnessContrast(p=1), A.Normalize(), A.ToTensorV2()], boxes)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[object, ...]:
        record = self.records[index]
        image = cv2.cvtColor(cv2.imread(str(record.image)), cv2.COLOR_BGR2RGB)
        mask = record.mask.render(record.height, record.width)
        moved = self._augment(image=image, mask=mask, bboxes=record.boxes.corners, labels=record.boxes.labels)
        boxes, labels = np.zeros_like(record.boxes.corners), np.full_like(record.boxes.labels, PADDING)
        kept = len(moved["labels"])
        boxes[:kept], labels[:kept] = np.reshape(moved["bboxes"], (-1, 4)), moved["labels"]
        return moved["image"], moved["mask"].long(), boxes, labels


def usual_batches(records: Sequence[Record], batch_size: int, device: torch.device) -> Iterator[list[Tensor]]:
    cv2.setNumThreads(0)
    loader = DataLoader(
        UsualDataset(records),
        batch_size,
        sampler=RandomSampler(records, replacement=True, num_samples=10**9),  # no pauses between epochs
        num_workers=max(usable_cpus() - 2, 0),
        pin_memory=device.type == "cuda",
    )
    for batch in loader:  # closing this generator stops the workers
        yield [tensor.to(device, non_blocking=True) for tensor in batch]
