"""Builds the batches of given steps, in a worker or in the training process."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unet.imaging.canvas import padding_value, pixel_type
from unet.loading.affine import UNMIRRORED, Axes, draw_mirroring
from unet.loading.augmentation import Augmenter
from unet.loading.batching import Arrays, Collator, box_bucket
from unet.loading.cache import SampleCache
from unet.loading.crops import CropChooser
from unet.loading.data_plan import DataPlan
from unet.loading.order import Order
from unet.loading.splicing import splice
from unet.structures.batch import MIRRORED
from unet.structures.boxes import Boxes
from unet.structures.records import Record, Sample

Place = tuple[int, int]  # a step, and a row of its batch


@dataclass
class BatchBuilder:
    """Writes the canvas arrays into memory that it is lent, and returns the small box arrays."""

    records: Sequence[Record]
    cache: SampleCache
    plan: DataPlan
    order: Order
    collator: Collator
    few_shapes: bool

    def __post_init__(self) -> None:
        self._augment = Augmenter(self.plan)
        shape = self.plan.preprocessing
        blank = Sample("", np.zeros((1, 1, shape.channels), pixel_type(shape)))
        rows = self._canvas_arrays(blank, UNMIRRORED)
        fields = [(name, row.dtype, (self.order.step_size, *row.shape)) for name, row in rows.items()]
        self.step_type = np.dtype(fields, align=True)  # one step's canvas arrays, as one record

    def ids(self, step: int) -> tuple[str, ...]:
        """A sample that may be spliced is named after both of its images."""
        names = []
        for row, index in enumerate(self.order.images_at(step)):
            partner = self._partner(self.order.rng(step, row)) if self.plan.augmentation.splice else None
            names.append(self.records[index].id + (f" + {partner.id}" if partner else ""))
        return tuple(names)

    def fill(self, steps: range, memory: np.ndarray) -> list[Arrays]:
        """`memory` has a record of `step_type` for each step."""
        boxes = {}
        for (step, row), sample, mirrored in self._samples(steps):
            for name, array in self._canvas_arrays(sample, mirrored).items():
                memory[name][step - steps.start, row] = array
            boxes[step, row] = sample.boxes
        return [self._stack([boxes[step, row] for row in range(self.order.step_size)]) for step in steps]

    def join(self, memory: np.ndarray, boxes: Sequence[Arrays]) -> list[Arrays]:
        """The batches that `fill` made. Their pixels still lie in `memory`."""
        names = self.step_type.names or ()
        return [{name: memory[name][step] for name in names} | arrays for step, arrays in enumerate(boxes)]

    def build(self, steps: range) -> list[Arrays]:
        memory = np.empty(len(steps), self.step_type)
        return self.join(memory, self.fill(steps, memory))

    def _canvas_arrays(self, sample: Sample, mirrored: Axes) -> Arrays:
        arrays = self.collator.canvas_arrays(sample, self.plan.preprocessing.canvas)
        return arrays if self.plan.augmentation.mirror in (None, "none") else arrays | {MIRRORED: mirrored}

    def _samples(self, steps: range) -> Iterator[tuple[Place, Sample, Axes]]:
        """Goes image by image, so that each is decoded once and only one is held."""
        places = defaultdict(list)
        for step in steps:
            for row, index in enumerate(self.order.images_at(step)):
                places[index].append((step, row))
        for index, wanted in places.items():
            yield from self._augmented(self.records[index], wanted)

    def _augmented(self, record: Record, places: Sequence[Place]) -> Iterator[tuple[Place, Sample, Axes]]:
        source, shape = self.cache.get(record), self.plan.preprocessing
        chooser = CropChooser(source, shape.canvas) if shape.tiled else None
        for place in places:
            rng = self.order.rng(*place)
            sample, centre = self._spliced(source, rng), chooser.centre(rng) if chooser else None
            mirrored = draw_mirroring(self.plan.augmentation, rng)
            yield place, self._augment(sample, rng, centre, mirrored), mirrored

    def _partner(self, rng: np.random.Generator) -> Record | None:
        """The image to splice in, if any. These must be the sample's first draws, which `ids` repeats."""
        share = self.plan.augmentation.splice
        return self.records[int(rng.integers(len(self.records)))] if share and rng.random() < share else None

    def _spliced(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if (partner := self._partner(rng)) is None:
            return sample
        spliced = splice(sample, self.cache.get(partner), padding_value(self.plan.preprocessing), rng)
        # More boxes than planned would need another shape of batch, and so another compilation.
        return spliced if len(spliced.boxes or ()) <= box_bucket(self.plan.max_boxes) else sample

    def _stack(self, images: Sequence[Boxes | None]) -> Arrays:
        most = max(len(boxes or ()) for boxes in images)
        return self.collator.box_arrays(images, box_bucket(most, self.plan.max_boxes if self.few_shapes else None))
