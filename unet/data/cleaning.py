"""Checking an image's shapes against its size: harmless slips are repaired and counted, the rest are errors."""

from array import array
from collections import Counter
from dataclasses import replace
from math import isfinite

import numpy as np

from unet.data.problems import READING_ERRORS, describe
from unet.data.readers.entry import Corners, Shape
from unet.data.shapes import bounds, compressed, is_rectangle, ordered, rotated
from unet.errors import InputError
from unet.structures.boxes import MAX_BOXES_PER_IMAGE

MAX_OVERSHOOT = 0.5  # of the image's side. Further out, the labels were made for another size or in another unit
_ROUNDING = 0.01  # pixels: an overshoot below this is not worth a note


def clean_shapes(shapes: list[Shape], size: tuple[int, int], normalised: bool, repairs: Counter[str]) -> list[Shape]:
    """Shapes that each have a box with an area inside the image. Rectangles lose their polygons."""
    if len(shapes) > MAX_BOXES_PER_IMAGE:
        raise InputError(f"has {len(shapes):,} boxes, over the limit of {MAX_BOXES_PER_IMAGE:,} an image. Cut it up.")
    kept: dict[object, Shape] = {}
    for place, shape in enumerate(shapes, 1):
        try:
            cleaned = _clean(_scaled(shape, size) if normalised else shape, size, repairs)
        except READING_ERRORS as error:
            number = place if shape.id is None else shape.id
            raise InputError(f"annotation {number} ('{shape.label}') {describe(error)}") from error
        if cleaned is None:
            repairs["Shapes with no area left out"] += 1
        elif kept.setdefault(_identity(cleaned), cleaned) is not cleaned:
            repairs["Repeats of a shape left out"] += 1
    if (
        kept
        and min(size) > 8
        and all(shape.box and max(shape.box) <= 1.5 and shape.box[2] % 1 for shape in kept.values())
    ):
        raise InputError("has all its boxes in its first pixel. Give coordinates in pixels, not from 0 to 1.")
    return list(kept.values())


def _identity(shape: Shape) -> object:
    if not shape.polygons and not shape.bitmaps:
        return shape.label, shape.box and tuple(shape.box), shape.text, shape.crowd
    outline = [*map(tuple, shape.polygons), *((each.rle["counts"], each.origin) for each in shape.bitmaps)]
    return shape.label, shape.box and tuple(shape.box), shape.text, shape.crowd, *outline


def _scaled(shape: Shape, size: tuple[int, int]) -> Shape:
    height, width = size
    polygons = [(np.reshape(polygon, (-1, 2)) * (width, height)).ravel().tolist() for polygon in shape.polygons]
    box = shape.box and (shape.box[0] * width, shape.box[1] * height, shape.box[2] * width, shape.box[3] * height)
    box = rotated(box, shape.degrees) if box and shape.degrees else box
    return replace(shape, box=box, polygons=polygons, degrees=0.0)


def _clean(shape: Shape, size: tuple[int, int], repairs: Counter[str]) -> Shape | None:
    box = shape.box
    if shape.polygons or shape.bitmaps:
        shape = _clean_outline(shape, size, repairs)
        if box is None or box[0] == box[2] or box[1] == box[3]:
            box = bounds(shape)
        if not shape.bitmaps and all(map(is_rectangle, shape.polygons)):
            shape.polygons = ()
        else:
            shape.polygons = [array("d", polygon) for polygon in shape.polygons]  # a quarter of the memory
    if box is None:
        return None
    left, top, right, bottom = box
    if not (0 <= left < right <= size[1] and 0 <= top < bottom <= size[0]):
        left, top, right, bottom = box = _repaired(box, size, repairs)
    if min(right - left, bottom - top) < _ROUNDING:
        return None
    return shape if box is shape.box else replace(shape, box=box)


def _clean_outline(shape: Shape, size: tuple[int, int], repairs: Counter[str]) -> Shape:
    polygons = []
    for polygon in shape.polygons:
        is_nested = len(polygon) and not isinstance(polygon[0], int | float | str | np.number)
        values = list(map(float, np.ravel(polygon) if is_nested else polygon))
        if len(values) % 2:
            raise InputError(f"has a polygon of {len(values)} numbers. They must come in pairs.")
        if len(values) >= 6:
            xs, ys = values[0::2], values[1::2]
            _check_near((min(xs), min(ys), max(xs), max(ys)), size, sum(values))
            polygons.append(values)
        elif values and (shape.box or len(shape.polygons) > 1):
            repairs["Polygons with fewer than three points left out"] += 1
    bitmaps = [compressed(bitmap) for bitmap in shape.bitmaps]
    for bitmap in bitmaps:
        if bitmap.origin is None and tuple(bitmap.rle["size"]) != size:
            height, width = bitmap.rle["size"]
            raise InputError(
                f"has an RLE of {width} x {height} in an image of {size[1]} x {size[0]}. Use the labelled one."
            )
    return replace(shape, polygons=polygons, bitmaps=bitmaps)


def _repaired(box: Corners, size: tuple[int, int], repairs: Counter[str]) -> Corners:
    left, top, right, bottom = ordered(box)
    _check_near((left, top, right, bottom), size, sum(box))
    if box[0] > box[2] or box[1] > box[3]:
        repairs["Boxes with swapped corners put in order"] += 1
    if max(-left, -top, right - size[1], bottom - size[0]) > _ROUNDING:
        repairs["Boxes over the edge clipped to the image"] += 1
    return max(left, 0), max(top, 0), min(right, size[1]), min(bottom, size[0])


def _check_near(box: Corners, size: tuple[int, int], total: float) -> None:
    """Refuses a shape far outside the image. `total` sums its coordinates, as `min` and `max` can skip a NaN."""
    if not isfinite(total):
        raise InputError("has a coordinate that is not a finite number. Fix or remove the shape.")
    (left, top, right, bottom), (height, width) = box, size
    if max(-left / width, -top / height, right / width - 1, bottom / height - 1) > MAX_OVERSHOOT:
        raise InputError(
            f"lies at ({left:g}, {top:g}) to ({right:g}, {bottom:g}), far outside the image's {width} x "
            f"{height} pixels. Was the image resized? YOLO's coordinates run from 0 to 1, and the others' are pixels."
        )
