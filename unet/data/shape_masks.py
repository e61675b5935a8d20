"""A labelled shape as the mask of one object."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unet.data.readers.entry import Shape
from unet.data.shapes import rasterise
from unet.imaging.raster import turn_upright
from unet.structures.object_masks import ObjectMask
from unet.structures.preprocessing import Size


@dataclass(frozen=True, eq=False)
class ShapeMask:
    """A `LazyMask`: reading a dataset does not pay for it."""

    shape: Shape
    size: Size  # of the upright image
    orientation: int  # of the pixels that the shape was drawn on

    def load(self) -> ObjectMask:
        return self._mask

    @cached_property
    def _mask(self) -> ObjectMask:
        height, width = self.size[::-1] if self.orientation >= 5 else self.size
        drawn = rasterise(self.shape, height, width)
        parts = [_trimmed(rows.start, columns.start, inside) for (rows, columns), inside in drawn if inside.any()]
        top, left = (min((part[axis] for part in parts), default=0) for axis in (0, 1))
        bottom, right = (max((part[axis] + part[2].shape[axis] for part in parts), default=0) for axis in (0, 1))
        pixels = np.zeros((bottom - top, right - left), bool)
        for y, x, inside in parts:
            pixels[y - top :, x - left :][: inside.shape[0], : inside.shape[1]] |= inside
        ((left, top, _, _),) = upright_corners(np.array([[left, top, right, bottom]]), self.orientation, self.size)
        return ObjectMask.of(turn_upright(pixels, self.orientation), int(left), int(top), self.size)


def upright_corners(corners: np.ndarray, orientation: int, size: Size) -> np.ndarray:
    """N x 4 corners on the stored pixels, in the upright image of `size`."""
    corners = corners[:, [1, 0, 3, 2]] if orientation >= 5 else corners.copy()
    if orientation in (2, 3, 6, 7):
        corners[:, [0, 2]] = size[1] - corners[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        corners[:, [1, 3]] = size[0] - corners[:, [3, 1]]
    return corners


def _trimmed(top: int, left: int, inside: np.ndarray) -> tuple[int, int, np.ndarray]:
    """Without the empty rows and columns around it."""
    rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    return top + int(rows[0]), left + int(columns[0]), inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
