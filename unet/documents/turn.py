"""The rotation that makes a page upright, for its pixels and for what lies on it."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Size
from unet.structures.records import Pixels

LEAST_SKEW = 1.0  # degrees; less is not worth resampling a page

Quads = NDArray[np.float64]  # N x 4 x (x, y): top left, top right, bottom right, bottom left, as the text is read


@dataclass(frozen=True)
class Turn:
    """Turns a page anticlockwise about its centre. It is false if it changes nothing."""

    size: Size
    degrees: float
    upright_size: Size

    @classmethod
    def of(cls, size: Size, degrees: float = 0.0, holding: ArrayLike = ()) -> "Turn":
        """A slight skew is left as it is. The page grows only as far as the points that it is `holding` need."""
        quarters = round(degrees / 90)
        skew = round(degrees - 90 * quarters, 1)
        sides = size[::-1] if quarters % 2 else size
        if abs(skew) < LEAST_SKEW:
            return cls(size, 90.0 * (quarters % 4), sides)
        turn = cls(size, (90 * quarters + skew) % 360, sides)
        reach = np.abs(turn.points(np.reshape(holding, (-1, 2)))[:, ::-1] - np.divide(sides, 2)).max(0, initial=0)
        height, width = np.maximum(sides, np.ceil(2 * reach)).astype(int).tolist()
        return cls(size, turn.degrees, (height, width))

    def __bool__(self) -> bool:
        return bool(self.degrees)

    @property
    def inverse(self) -> "Turn":
        return Turn(self.upright_size, -self.degrees % 360, self.size)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """2 x 3, on pixel edges."""
        rotation = rotation_by(self.degrees)
        return np.c_[rotation, (self.upright_size[::-1] - rotation @ self.size[::-1]) / 2]

    def points(self, points: ArrayLike) -> NDArray[np.float64]:
        matrix = self.matrix
        return np.asarray(points, np.float64) @ matrix[:, :2].T + matrix[:, 2]

    def boxes(self, boxes: Boxes) -> Boxes:
        """The boxes around the turned ones, within the page."""
        if not self:
            return boxes
        corners = bounds(self.points(quads_of(boxes.corners)))
        return boxes.moved(corners.clip(0, self.upright_size[::-1] * 2)).following(self.matrix)

    def image(self, pixels: Pixels) -> Pixels:
        """New corners take the usual colour of the page's edge."""
        if not self.degrees % 90:
            return self._quarters(pixels)
        paper = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), 0)
        parts = [
            self._warp(pixels[..., at : at + 4], cv2.INTER_LINEAR, borderValue=paper[at : at + 4].tolist())
            for at in range(0, len(paper), 4)  # OpenCV takes four channels at a time
        ]
        return np.dstack(parts)

    def mask(self, mask: NDArray[Any], fill: int | None = None) -> NDArray[Any]:
        """A height x width map, whose values are never blended. New corners get `fill`, or the nearest value."""
        if not self.degrees % 90:
            return self._quarters(mask)
        border = {"borderMode": cv2.BORDER_REPLICATE} if fill is None else {"borderValue": fill}
        return self._warp(mask, cv2.INTER_NEAREST, **border)

    def _quarters(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(np.rot90(array, int(self.degrees // 90))) if self else array

    def _warp(self, array: NDArray[Any], interpolation: int, **border: Any) -> NDArray[Any]:
        matrix = np.c_[self.matrix[:, :2], self.points((0.5, 0.5)) - 0.5]  # OpenCV counts from pixel centres
        return cv2.warpAffine(array, matrix, self.upright_size[::-1], flags=interpolation, **border)


def rotation_by(degrees: float) -> NDArray[np.float64]:
    """Anticlockwise as seen, with y pointing down. Exact for quarter turns."""
    cos, sin = (round(each(math.radians(degrees)), 15) for each in (math.cos, math.sin))
    return np.array([[cos, sin], [-sin, cos]])


def quads_of(corners: ArrayLike) -> Quads:
    return np.asarray(corners, np.float64).reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def bounds(quads: Quads) -> NDArray[np.float64]:
    return np.concatenate([quads.min(1), quads.max(1)], 1)


def main_direction(steps: NDArray[np.float64]) -> float:
    """The degrees, clockwise from the right, in which most of these (x, y) vectors point. Long ones count more."""
    lengths, degrees = np.hypot(*steps.T), np.degrees(np.arctan2(steps[:, 1], steps[:, 0]))
    if not lengths.any():
        return 0.0
    quarters = np.round(degrees / 90).astype(int) % 4
    quarter = int(np.bincount(quarters, lengths).argmax())
    skews = (degrees - 90 * quarter + 180) % 360 - 180
    median = np.quantile(skews, 0.5, weights=lengths * (quarters == quarter), method="inverted_cdf")
    return 90 * quarter + float(median)
