"""Measurements of the training images that the plan rests on: how small the labels are, and how faint the detail."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from unet.imaging.canvas import load_scaled_image, local_detail, map_records, value_range
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import IGNORE, Mask, Pixels, Record

MASKS_PER_CLASS = 3
MAX_MASKS = 48
INTENSITY_IMAGES = 16
INTENSITY_PIXELS = 200_000_000
VARIETY_IMAGES = 32
PATCH = 192
MAD_TO_DEVIATION = 1.4826
LEAST_DEVIATION = 0.5  # in pixel values: what rounding alone leaves


@dataclass(frozen=True)
class LabelSize:
    """The narrow side of the smaller labels."""

    pixels: float
    share: float  # of the image's longest side


def label_size(records: Sequence[Record], *, boxes: bool, masks: bool) -> LabelSize | None:
    """Goes by each class's median, so that a rare class of small things counts and a few stray specks do not."""
    box_sizes, mask_sizes = _box_sizes(records) if boxes else [], _mask_sizes(records) if masks else []
    small = [np.quantile(sizes, 0.25, axis=0, method="lower") for sizes in (box_sizes, mask_sizes) if sizes]
    return LabelSize(*np.min(small, axis=0).tolist()) if small else None


def _box_sizes(records: Sequence[Record]) -> list[np.ndarray]:
    boxed = [(record.boxes, max(record.height, record.width)) for record in records if record.boxes]
    if not boxed:
        return []
    corners = np.concatenate([boxes.corners for boxes, _ in boxed])
    labels = np.concatenate([boxes.labels for boxes, _ in boxed])
    longest = np.repeat([side for _, side in boxed], [len(boxes) for boxes, _ in boxed])
    narrow = (corners[:, 2:] - corners[:, :2]).min(axis=1)
    sizes = np.column_stack([narrow, narrow / longest])
    return [np.median(sizes[labels == label], axis=0) for label in np.unique(labels)]


def _mask_sizes(records: Sequence[Record]) -> list[np.ndarray]:
    by_class = defaultdict(list)
    for sizes in map_records(_region_sizes, _masks_to_measure(records)):
        for label, size in sizes.items():
            by_class[label].append(size)
    return [np.median(sizes, axis=0) for sizes in by_class.values()]


def _masks_to_measure(records: Sequence[Record]) -> list[Record]:
    holders = defaultdict(list)
    for record in records:
        if record.mask is not None and record.mask_pixels is not None:
            for label in np.flatnonzero(record.mask_pixels[1:]):
                holders[label].append(record)
    chosen = {record.id: record for group in holders.values() for record in _spread(group, MASKS_PER_CLASS)}
    return _spread(list(chosen.values()), MAX_MASKS)


def _region_sizes(record: Record) -> dict[int, tuple[float, float]]:
    """Per class, four times the area over the outline: a square's side, or twice a line's width."""
    assert record.mask is not None
    mask = record.mask.render(record.height, record.width)
    areas = cv2.calcHist([mask], [0], None, [256], [0, 256]).ravel()
    outlines = _outlines(mask[1:], mask[:-1]) + _outlines(mask[:, 1:], mask[:, :-1])
    sides = {label: 4 * areas[label] / outlines[label] for label in range(1, IGNORE) if outlines[label]}
    return {label: (side, side / max(mask.shape)) for label, side in sides.items()}


def _outlines(mask: Mask, neighbours: Mask) -> np.ndarray:
    differs = mask != neighbours
    return np.bincount(np.concatenate([mask[differs], neighbours[differs]]), minlength=256)


def intensities(records: Sequence[Record], preprocessing: Preprocessing) -> tuple[tuple[float, float], float]:
    """The range of pixel values at the model's scale, and their usual deviation from the local mean."""

    def measure(record: Record) -> tuple[float, float, float]:
        image = load_scaled_image(record, preprocessing)
        return *value_range(image), _detail_deviation(image)

    affordable = int(INTENSITY_PIXELS // np.mean([record.height * record.width for record in records]))
    chosen = _spread(records, min(INTENSITY_IMAGES, max(3, affordable)))
    lows, highs, deviations = zip(*map_records(measure, chosen), strict=True)
    low = min(*lows, 2**preprocessing.bits - 2.0)
    return (low, max(*highs, low + 1)), max(float(np.median(deviations)), LEAST_DEVIATION)


def scene_variety(records: Sequence[Record], preprocessing: Preprocessing) -> float:
    """How much the images differ in where they are light and dark, as a share of the range of their pixels."""

    def layout(record: Record) -> np.ndarray:
        image = load_scaled_image(record, preprocessing)[..., :3].astype(np.float32)
        cells = cv2.resize(image, (8, 8), interpolation=cv2.INTER_AREA).reshape(64, -1)
        return cells - cells.mean(0)

    layouts = np.stack(list(map_records(layout, _spread(records, VARIETY_IMAGES))))
    low, high = preprocessing.intensity_range
    return float((layouts - layouts.mean(0)).std()) / (high - low)


def _detail_deviation(image: Pixels) -> float:
    tops, lefts = (np.unique(np.linspace(0, max(0, side - PATCH), 4).astype(int)) for side in image.shape[:2])
    patches = (image[top : top + PATCH, left : left + PATCH] for top in tops for left in lefts)
    detail = np.abs(np.concatenate([local_detail(patch.astype(np.float32)).ravel() for patch in patches]))
    varying = detail[detail > 0]  # blank margins and clipped regions say nothing about the noise
    return MAD_TO_DEVIATION * float(np.median(varying)) if varying.size else 0.0


def _spread(records: Sequence[Record], count: int) -> list[Record]:
    return [records[index] for index in np.linspace(0, len(records) - 1, min(count, len(records))).astype(int)]
