"""Samples stacked into arrays of a few fixed shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from unet.imaging.canvas import pad, padding_value, paste
from unet.structures.batch import PADDING, Batch
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.preprocessing import Preprocessing, Size, round_up
from unet.structures.records import Sample
from unet.structures.text_rows import TextCoder, encode_texts

BUCKET_MULTIPLE = 8
FIRST_LARGE_BUCKET = 256

Arrays = dict[str, np.ndarray]  # named as in `Batch.tensors`


def box_bucket(count: int, planned: int | None = None) -> int:
    """How many rows to pad `count` boxes to. Given the `planned` most, there are few sizes, as each costs a compile."""
    if planned is None:
        return round_up(max(count, 1), BUCKET_MULTIPLE)
    usual = min(box_bucket(planned), FIRST_LARGE_BUCKET)
    return usual if count <= usual else max(FIRST_LARGE_BUCKET, 1 << (count - 1).bit_length())


@dataclass(frozen=True)
class Collator:
    preprocessing: Preprocessing
    targets: Sequence[Callable[[Sample, Size], Arrays]] = ()  # each task's, where a loss is wanted
    encode: TextCoder = encode_texts
    box_targets: Sequence[Callable[[Boxes], Arrays]] = ()  # likewise

    def __call__(self, samples: Sequence[Sample], canvas: Size, bucket: int = 1, pinned: bool = False) -> Batch:
        """A batch on the CPU. The bucket grows if a sample has more boxes. Each image is copied only once."""
        dtype = torch.uint16 if self.preprocessing.bits > 8 else torch.uint8
        images = torch.empty(len(samples), *canvas, self.preprocessing.channels, dtype=dtype, pin_memory=pinned)
        for sample, row in zip(samples, images.numpy(), strict=True):
            paste(sample.image, row, padding_value(self.preprocessing))
        rows = [self._targets(sample, canvas) for sample in samples]
        arrays = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        boxes = [sample.boxes for sample in samples]
        arrays |= self.box_arrays(boxes, max(bucket, *(len(each or ()) for each in boxes)))
        return Batch.of({"images": images} | {name: torch.from_numpy(array) for name, array in arrays.items()})

    def canvas_arrays(self, sample: Sample, canvas: Size) -> Arrays:
        """One sample's row of the arrays whose shapes follow from the canvas."""
        return {"images": pad(sample.image, canvas, padding_value(self.preprocessing))} | self._targets(sample, canvas)

    def box_arrays(self, images: Sequence[Boxes | None], bucket: int) -> Arrays:
        """Each image's boxes, padded to `bucket` rows."""
        rows = len(images), bucket
        corners, labels = np.zeros((*rows, 4), np.float32), np.full(rows, PADDING, np.int64)
        text = np.zeros((*rows, self.encode(()).shape[1]), np.uint8)
        targets = {
            name: np.zeros((*rows, *empty.shape[1:]), empty.dtype)
            for name, empty in self._box_targets(NO_BOXES).items()
        }
        for index, boxes in enumerate(images):
            if boxes:
                used = index, slice(len(boxes))
                corners[used], labels[used] = boxes.corners, boxes.labels
                if any(boxes.texts):
                    text[used] = self.encode(boxes.texts)
                for name, values in self._box_targets(boxes).items():
                    targets[name][used] = values
        return {"boxes": corners, "labels": labels, "text": text, **targets}

    def _targets(self, sample: Sample, canvas: Size) -> Arrays:
        return {name: row for make in self.targets for name, row in make(sample, canvas).items()}

    def _box_targets(self, boxes: Boxes) -> Arrays:
        return {name: values for make in self.box_targets for name, values in make(boxes).items()}
