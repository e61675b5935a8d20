"""The geometry of labelled shapes, and their one rasteriser: pycocotools."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from unet.data.readers.entry import Bitmap, Corners, Shape
from unet.imaging.raster import MAX_PIXELS

_SUBPIXELS = 5  # pycocotools rounds vertices to fifths of a pixel
_CIRCLE = np.exp(2j * np.pi * np.arange(128) / 128)

Window = tuple[slice, slice]


def ordered(box: Corners) -> Corners:
    left, top, right, bottom = box
    return min(left, right), min(top, bottom), max(left, right), max(top, bottom)


def bounds(shape: Shape) -> Corners | None:
    """The box around a shape's polygons and bitmaps."""
    xs = [float(x) for polygon in shape.polygons for x in polygon[0::2]]
    ys = [float(y) for polygon in shape.polygons for y in polygon[1::2]]
    for bitmap in shape.bitmaps:
        left, top, width, height = coco_mask.toBbox(compressed(bitmap).rle) + np.array(
            [*(bitmap.origin or (0, 0)), 0, 0]
        )
        if width:
            xs += [left, left + width]
            ys += [top, top + height]
    return (min(xs), min(ys), max(xs), max(ys)) if xs and ys else None


def area(shape: Shape) -> float:
    """The area of a cleaned shape's outline, else of its box."""
    if shape.box and not shape.polygons and not shape.bitmaps:
        return (shape.box[2] - shape.box[0]) * (shape.box[3] - shape.box[1])
    polygons = (np.asarray(polygon, np.float32).reshape(-1, 2) for polygon in shape.polygons)
    return sum(map(cv2.contourArea, polygons)) + sum(float(coco_mask.area(bitmap.rle)) for bitmap in shape.bitmaps)


def is_rectangle(polygon: Sequence[float]) -> bool:
    if len(polygon) not in (8, 10):
        return False
    xs, ys = polygon[0::2], polygon[1::2]
    return len(set(xs)) == 2 == len(set(ys)) and len(set(zip(xs, ys, strict=True))) == 4


def rectangle(box: Corners) -> list[float]:
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def rotated(box: Corners, degrees: float) -> Corners:
    """The upright box around one that is turned about its centre."""
    left, top, right, bottom = box
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = right - left, bottom - top
    x, y = (width * cosine + height * sine - width) / 2, (width * sine + height * cosine - height) / 2
    return left - x, top - y, right + x, bottom + y


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> list[float]:
    """The polygon of an ellipse with these radii, turned clockwise about its centre."""
    points = across * _CIRCLE.real + 1j * down * _CIRCLE.imag
    return (complex(x, y) + points * np.exp(1j * math.radians(degrees))).view(np.float64).tolist()


def encoded(pixels: NDArray[np.bool_]) -> dict[str, Any]:
    """COCO's RLE of a mask."""
    return coco_mask.encode(np.asfortranarray(pixels, np.uint8))


def compressed(bitmap: Bitmap) -> Bitmap:
    """The bitmap with its runs as pycocotools' string. It trusts the runs to fill the size, so that is checked here."""
    height, width = map(int, bitmap.rle["size"])
    counts = bitmap.rle["counts"]
    counts = counts.encode() if isinstance(counts, str) else counts
    runs = _runs(counts) if isinstance(counts, bytes) else np.array(counts, np.int64)
    if not 0 < height * width <= MAX_PIXELS or runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"an RLE's runs do not add up to its size of {width} x {height}")
    rle = {"size": [height, width], "counts": counts}
    return Bitmap(rle if isinstance(counts, bytes) else coco_mask.frPyObjects(rle, height, width), bitmap.origin)


def _runs(counts: bytes) -> NDArray[np.int64]:
    """Decodes COCO's RLE string: signed 5-bit digits with a sixth bit for 'more', relative to the run two before."""
    digits = np.frombuffer(counts, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits & 32 == 0)
    if not len(ends) or ends[-1] != len(digits) - 1:
        raise ValueError("an RLE is cut short")
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    places = np.arange(len(digits)) - np.repeat(starts, lengths)
    runs = np.add.reduceat((digits & 31) << 5 * places, starts) - ((digits[ends] >> 4 & 1) << 5 * lengths)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def rasterise(shape: Shape, height: int, width: int) -> Iterator[tuple[Window, NDArray[np.bool_]]]:
    """Each part's pixels within a window around it, so that the cost follows the shape's size and not the image's."""
    for polygon in shape.polygons:
        points = np.trunc(np.reshape(polygon, (-1, 2)) * _SUBPIXELS + 0.5)
        left, top = (max(0, int(value) // _SUBPIXELS - 1) for value in points.min(0))
        right, bottom = (int(value) // _SUBPIXELS + 2 for value in points.max(0))
        right, bottom = min(right, width), min(bottom, height)
        if right > left and bottom > top:
            # A negative vertex is rounded towards zero, so it goes back one step to arrive where it was.
            local = (points - (left * _SUBPIXELS, top * _SUBPIXELS) - (points < 0)) / _SUBPIXELS
            rle = coco_mask.frPyObjects([local.ravel().tolist()], bottom - top, right - left)[0]
            yield (slice(top, bottom), slice(left, right)), _decode(rle)
    for bitmap in shape.bitmaps:
        x, y, pixels = _decode_window(bitmap.rle)
        left, top = np.add(bitmap.origin or (0, 0), (x, y)).tolist()
        pixels = pixels[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
        left, top = max(0, left), max(0, top)
        yield (slice(top, top + pixels.shape[0]), slice(left, left + pixels.shape[1])), pixels


def _decode_window(rle: dict[str, Any]) -> tuple[int, int, NDArray[np.bool_]]:
    """The left and top of the window around an RLE's pixels, and those in it. pycocotools would fill the whole size."""
    counts, height = rle["counts"], rle["size"][0]
    edges = _runs(counts.encode() if isinstance(counts, str) else counts).cumsum()
    spans = edges[: len(edges) // 2 * 2].reshape(-1, 2)
    columns, rows = np.divmod(spans[spans[:, 0] < spans[:, 1]] - (0, 1), height)  # of each run's first and last pixel
    if not len(rows):
        return 0, 0, np.zeros((0, 0), bool)
    left, right = int(columns.min()), int(columns.max()) + 1
    top, bottom = (0, height) if np.diff(columns).any() else (int(rows.min()), int(rows.max()) + 1)
    inside = (columns - left) * (bottom - top) + rows - top + (0, 1)
    runs = np.diff(inside.ravel(), prepend=0, append=(right - left) * (bottom - top))
    return left, top, np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(right - left, -1).T


def _decode(rle: object) -> NDArray[np.bool_]:
    return coco_mask.decode(rle).view(np.bool_)
