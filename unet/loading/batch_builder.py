"""Builds the batches of given steps, in a worker or in the training process."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unet.imaging.canvas import padding_value, pixel_type
from unet.loading.augmentation import Augmenter
from unet.loading.batching import BoxArrays, BoxLabels, box_bucket, most_boxes, stack_boxes, write_pixels
from unet.loading.cache import SampleCache
from unet.loading.crops import CropChooser
from unet.loading.data_plan import DataPlan
from unet.loading.order import Order
from unet.loading.splicing import splice
from unet.structures.records import Record, Sample
from unet.structures.text_rows import TextCoder

HostBatch = tuple[np.ndarray, ...]  # the fields of a `Batch`
Place = tuple[int, int]  # a step, and a row of its batch


@dataclass
class BatchBuilder:
    """Writes pixels and masks into memory that it is lent, and returns the small arrays."""

    records: Sequence[Record]
    cache: SampleCache
    plan: DataPlan
    order: Order
    with_masks: bool
    few_shapes: bool
    encode: TextCoder

    def __post_init__(self) -> None:
        self._augment = Augmenter(self.plan)
        shape = self.plan.preprocessing
        self._images_shape = (self.order.step_size, *shape.canvas, shape.channels)
        self._masks_shape = (self.order.step_size, *(shape.canvas if self.with_masks else (0, 0)))
        self._images_bytes = math.prod(self._images_shape) * pixel_type(shape).itemsize
        self.step_bytes = self._images_bytes + math.prod(self._masks_shape)

    def ids(self, step: int) -> tuple[str, ...]:
        """A sample that may be spliced is named after both of its images."""
        names = []
        for row, index in enumerate(self.order.images_at(step)):
            partner = self._partner(self.order.rng(step, row)) if self.plan.augmentation.splice else None
            names.append(self.records[index].id + (f" + {partner.id}" if partner else ""))
        return tuple(names)

    def fill(self, steps: range, memory: np.ndarray) -> list[BoxArrays]:
        """`memory` has a row of `step_bytes` for each step."""
        pixels = {step: self._views(row) for step, row in zip(steps, memory, strict=False)}
        fill, labels = padding_value(self.plan.preprocessing), {}
        for (step, row), sample in self._samples(steps):
            images, masks = pixels[step]
            write_pixels(sample, images[row], masks[row], fill)
            labels[step, row] = BoxLabels(sample.boxes, sample.crowd)
        return [self._stack([labels[step, row] for row in range(self.order.step_size)]) for step in steps]

    def join(self, memory: np.ndarray, boxes: Sequence[BoxArrays]) -> list[HostBatch]:
        """The batches that `fill` made. Their pixels still lie in `memory`."""
        return [(*self._views(row), *arrays) for row, arrays in zip(memory, boxes, strict=False)]

    def build(self, steps: range) -> list[HostBatch]:
        memory = np.empty((len(steps), self.step_bytes), np.uint8)
        return self.join(memory, self.fill(steps, memory))

    def _views(self, row: np.ndarray) -> tuple[Any, Any]:
        images = row[: self._images_bytes].view(pixel_type(self.plan.preprocessing))
        return images.reshape(self._images_shape), row[self._images_bytes :].reshape(self._masks_shape)

    def _samples(self, steps: range) -> Iterator[tuple[Place, Sample]]:
        """Goes image by image, so that each is decoded once and only one is held."""
        places = defaultdict(list)
        for step in steps:
            for row, index in enumerate(self.order.images_at(step)):
                places[index].append((step, row))
        for index, wanted in places.items():
            yield from self._augmented(self.records[index], wanted)

    def _augmented(self, record: Record, places: Sequence[Place]) -> Iterator[tuple[Place, Sample]]:
        source, shape = self._load(record), self.plan.preprocessing
        chooser = CropChooser(source, shape.canvas) if shape.tiled else None
        for place in places:
            rng = self.order.rng(*place)
            yield place, self._augment(self._spliced(source, rng), rng, chooser.centre(rng) if chooser else None)

    def _load(self, record: Record) -> Sample:
        sample = self.cache.get(record)
        return sample if self.with_masks else replace(sample, mask=None)

    def _partner(self, rng: np.random.Generator) -> Record | None:
        """The image to splice in, if any. These must be the sample's first draws, which `ids` repeats."""
        share = self.plan.augmentation.splice
        return self.records[int(rng.integers(len(self.records)))] if share and rng.random() < share else None

    def _spliced(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if (partner := self._partner(rng)) is None:
            return sample
        spliced = splice(sample, self._load(partner), padding_value(self.plan.preprocessing), rng)
        # More boxes than planned would need another shape of batch, and so another compilation.
        return spliced if len(spliced.boxes or ()) <= box_bucket(self.plan.max_boxes) else sample

    def _stack(self, labels: Sequence[BoxLabels]) -> BoxArrays:
        bucket = box_bucket(most_boxes(labels), self.plan.max_boxes if self.few_shapes else None)
        return stack_boxes(labels, self.plan.preprocessing.canvas, bucket, self.encode)
