"""Samples stacked into arrays of a few fixed shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from unet.imaging.canvas import padding_value, paste
from unet.structures.batch import PADDING, SEARCH_STRIDE, Batch
from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Preprocessing, Size, canvas_for, round_up
from unet.structures.records import IGNORE, Mask, Pixels, Sample
from unet.structures.text_rows import TextCoder, encode_texts

BUCKET_MULTIPLE = 8
FIRST_LARGE_BUCKET = 256


class BoxLabels(NamedTuple):
    """What is left of a sample once its pixels are written."""

    boxes: Boxes | None
    crowd: Boxes


class BoxArrays(NamedTuple):
    """The last four fields of a `Batch`."""

    boxes: np.ndarray
    labels: np.ndarray
    text: np.ndarray
    searched: np.ndarray


def box_bucket(count: int, planned: int | None = None) -> int:
    """How many rows to pad `count` boxes to. Given the `planned` most, there are few sizes, as each costs a compile."""
    if planned is None:
        return round_up(max(count, 1), BUCKET_MULTIPLE)
    usual = min(box_bucket(planned), FIRST_LARGE_BUCKET)
    return usual if count <= usual else max(FIRST_LARGE_BUCKET, 1 << (count - 1).bit_length())


def most_boxes(samples: Sequence[Sample | BoxLabels]) -> int:
    return max(len(sample.boxes or ()) for sample in samples)


def write_pixels(sample: Sample, image: Pixels, mask: Mask, fill: int) -> None:
    paste(sample.image, image, fill)
    if sample.mask is not None and mask.size:
        paste(sample.mask, mask, IGNORE)
    else:
        mask[:] = IGNORE


def stack_boxes(samples: Sequence[Sample | BoxLabels], canvas: Size, bucket: int, encode: TextCoder) -> BoxArrays:
    rows = len(samples), bucket
    arrays = BoxArrays(
        np.zeros((*rows, 4), np.float32),
        np.full(rows, PADDING, np.int64),
        np.zeros((*rows, encode(()).shape[1]), np.uint8),
        np.zeros((len(samples), canvas[0] // SEARCH_STRIDE, canvas[1] // SEARCH_STRIDE), bool),
    )
    for index, sample in enumerate(samples):
        if sample.boxes is not None:
            used = index, slice(len(sample.boxes))
            arrays.boxes[used], arrays.labels[used] = sample.boxes.corners, sample.boxes.labels
            if any(sample.boxes.texts):
                arrays.text[used] = encode(sample.boxes.texts)
            _mark_searched(arrays.searched[index], sample.crowd)
    return arrays


def _mark_searched(cells: np.ndarray, crowd: Boxes) -> None:
    cells[:] = True
    corners = crowd.corners.clip(0) / SEARCH_STRIDE
    for (left, top), (right, bottom) in zip(
        corners[:, :2].astype(int), np.ceil(corners[:, 2:]).astype(int), strict=True
    ):
        cells[top:bottom, left:right] = False


def collate(
    samples: Sequence[Sample],
    canvas: Size,
    bucket: int,
    with_masks: bool,
    preprocessing: Preprocessing | None = None,
    encode: TextCoder = encode_texts,
) -> Batch:
    """A batch on the CPU. The canvas and the bucket grow if a sample needs more: nothing is cut off.

    16-bit samples need `preprocessing` to be padded as in training.
    """
    sizes = [canvas, *(sample.image.shape[:2] for sample in samples)]
    canvas, first = canvas_for(*np.max(sizes, axis=0)), samples[0].image
    fill = padding_value(preprocessing) if preprocessing else round(np.iinfo(first.dtype).max / 2)
    images = np.empty((len(samples), *canvas, first.shape[2]), first.dtype)
    masks = np.empty((len(samples), *(canvas if with_masks else (0, 0))), np.uint8)
    for sample, image, mask in zip(samples, images, masks, strict=True):
        write_pixels(sample, image, mask, fill)
    boxes = stack_boxes(samples, canvas, max(bucket, most_boxes(samples), 1), encode)
    return Batch(*map(torch.from_numpy, (images, masks, *boxes)))
