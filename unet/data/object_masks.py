"""Masks in which each value is one object: turning them into shapes, and telling them from masks of classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from unet.data.class_lines import COLOUR
from unet.data.label_masks import DEFAULT_IGNORE_VALUE, NO_CLASS, MaskContents, read_keys
from unet.data.readers.entry import IGNORED, Bitmap, Shape
from unet.errors import InputError
from unet.structures.boxes import MAX_BOXES_PER_IMAGE

_NOT_OBJECTS = {0, COLOUR, NO_CLASS, DEFAULT_IGNORE_VALUE}  # COLOUR is black
_MASKS_LOOKED_AT = 16
_VALUES_LOOKED_AT = 12  # in each of those
_MANY_VALUES = 6


def objects_in(keys: NDArray[Any], label: str, ignore_value: int | None) -> list[Shape]:
    """A shape for each key but 0 and black."""
    shapes = shapes_by_key(keys, label, skipped=(0, COLOUR))
    ignored = {NO_CLASS, _outline_value(list(shapes)) if ignore_value is None else ignore_value}
    return [replace(shape, label=IGNORED) if key in ignored else shape for key, shape in shapes.items()]


def shapes_by_key(keys: NDArray[Any], label: str, skipped: Sequence[int] = ()) -> dict[int, Shape]:
    """It works on the runs, so that its cost is not objects x pixels."""
    height = keys.shape[0]
    flat = keys.T.ravel()  # COCO's runs go down the columns
    is_start = np.concatenate([[True], flat[1:] != flat[:-1]])
    is_start[::height] = True
    starts = np.flatnonzero(is_start)
    lengths, values = np.diff(starts, append=len(flat)), flat[starts].astype(np.int32)
    drawn = np.flatnonzero(~np.isin(values, skipped))
    drawn = drawn[np.argsort(values[drawn], kind="stable")]
    ids, firsts = np.unique(values[drawn], return_index=True)
    if len(ids) > MAX_BOXES_PER_IMAGE:
        raise InputError(f"has {len(ids):,} objects, over the limit of {MAX_BOXES_PER_IMAGE:,} an image. Cut it up.")
    return {
        key: _shape(label, starts[runs] // height, starts[runs] % height, lengths[runs])
        for key, runs in zip(ids.tolist(), np.split(drawn, firsts[1:]), strict=False)
    }


def _outline_value(ids: list[int]) -> int | None:
    """255 after 1, 2, 3 is no object but Pascal VOC's unscored rim."""
    count = len(ids) - 1
    is_apart = 0 < count < DEFAULT_IGNORE_VALUE - 1 and ids == [*range(1, count + 1), DEFAULT_IGNORE_VALUE]
    return DEFAULT_IGNORE_VALUE if is_apart else None


def _shape(label: str, columns: NDArray[Any], rows: NDArray[Any], lengths: NDArray[Any]) -> Shape:
    """From an object's vertical runs, in order."""
    left, top, right, bottom = int(columns[0]), int(rows.min()), int(columns[-1]) + 1, int((rows + lengths).max())
    height, width = bottom - top, right - left
    starts = (columns - left) * height + rows - top
    # An edge that occurs twice is a run that goes on in the next column.
    edges, repeats = np.unique(np.concatenate([starts, starts + lengths]), return_counts=True)
    counts = np.trim_zeros(np.diff(edges[repeats == 1], prepend=0, append=height * width), "b")
    rle = coco_mask.frPyObjects({"size": [height, width], "counts": counts.tolist()}, height, width)
    return Shape(label, (left, top, right, bottom), bitmaps=[Bitmap(rle, (left, top))])


def look_like_objects(masks: Sequence[MaskContents]) -> bool:
    """An object is mostly in one piece, and objects are many, or counted from 1 to a number that differs by image."""
    used = [(mask.path, values) for mask in masks if (values := sorted(mask.counts.keys() - _NOT_OBJECTS))]
    lengths = {len(values) for _, values in used}
    counted_up = sum(values[0] == 1 and values[-1] == len(values) for _, values in used)
    is_counted = len(lengths) > 1 and max(lengths) > 2 and counted_up >= 0.9 * len(used)
    if not is_counted and len({value for _, values in used for value in values}) < _MANY_VALUES:
        return False
    whole = []
    for path, values in _spread(used, _MASKS_LOOKED_AT):
        keys = read_keys(path)[0]
        whole += [_pieces(keys == value) == 1 for value in _spread(values, _VALUES_LOOKED_AT)]
    return sum(whole) >= (0.7 if is_counted else 0.9) * len(whole)


def are_scattered(shapes: Sequence[Shape]) -> bool:
    """Whether most are in several pieces, as classes are."""
    pieces = [_pieces(coco_mask.decode(shape.bitmaps[0].rle)) for shape in _spread(shapes, _VALUES_LOOKED_AT)]
    return 2 * pieces.count(1) < len(pieces)


def _pieces(inside: NDArray[Any]) -> int:
    return int(cv2.connectedComponents(np.ascontiguousarray(inside).view(np.uint8))[0]) - 1


def _spread[T](items: Sequence[T], most: int) -> Sequence[T]:
    return items[:: len(items) // most + 1]
