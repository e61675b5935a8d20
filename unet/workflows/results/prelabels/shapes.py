"""Predictions as shapes that a person can edit, whatever the tool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.data.readers.entry import Corners, Shape
from unet.data.shape_masks import ShapeMask
from unet.data.shapes import is_rectangle
from unet.imaging.raster import UPRIGHT
from unet.reporting.drawing import class_colours
from unet.structures.object_masks import ObjectMask, mask_iou
from unet.structures.preprocessing import Size

_TOLERANCES = (1.5, 0.9)  # pixels. The first straightens any staircase, but may be too coarse for a small object
_LEAST_IOU = 0.95  # of a polygon with the mask that it stands for
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Prelabel:
    """A polygon or a mask if it has one, else a box."""

    label: str
    box: Corners
    score: float
    polygon: Sequence[Sequence[int]] = ()
    mask: ObjectMask | None = None
    text: str = ""
    row: int | None = None  # its line item, from 1
    keys: Sequence[int] = ()  # the places of its captions among the image's shapes


class PrelabelledImage(NamedTuple):
    name: str  # of its file in images/
    size: Size
    confidence: float
    shapes: Sequence[Prelabel]


class Schema(NamedTuple):
    """What the tool must offer."""

    classes: tuple[str, ...]
    has_text: bool
    has_rows: bool

    def colours(self) -> dict[str, str]:
        colours = class_colours(len(self.classes))
        return {name: f"#{colour.tobytes().hex()}" for name, colour in zip(self.classes, colours, strict=True)}


def outline(mask: ObjectMask | None) -> dict[str, Any]:
    """The fields of a `Prelabel`. A polygon is easier to edit, and will do where it drops only specks and pinholes."""
    if mask is None or not mask.area:
        return {}
    # At twice the size, the centres of the border's pixels round to the edges of the mask's own.
    doubled = mask.pixels().repeat(2, 0).repeat(2, 1).astype(np.uint8)
    largest = max(cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    for tolerance in _TOLERANCES:
        points = cv2.approxPolyDP((largest + 1) // 2, tolerance, closed=True)[:, 0] + (mask.left, mask.top)
        flat = points.ravel().tolist()
        if len(points) >= 3 and not is_rectangle(flat):  # a rectangle would be read back as a box alone
            drawn = ShapeMask(Shape("", polygons=[flat]), mask.image_size, UPRIGHT).load()
            if drawn.area and mask_iou([drawn], [mask]).item() >= _LEAST_IOU:
                return {"polygon": points.tolist()}
    return {"mask": mask}


def runs_of(pixels: NDArray[np.bool_]) -> list[int]:
    """The lengths of the runs, row by row. The first is outside the mask."""
    edges = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    return np.diff(edges, prepend=0, append=pixels.size).tolist()


def printable(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)
