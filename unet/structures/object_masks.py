"""The pixels of single objects. Their cost follows the object's size, never the image's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from unet.structures.boxes import TO_ORIGINAL, Boxes
from unet.structures.preprocessing import Size

MASKS = "masks"  # the field of `Boxes` that holds them, with 0 for a box that has none


@dataclass(frozen=True, eq=False)
class ObjectMask:
    """One object in an image of `image_size`. `np.asarray(mask)` gives the whole image's height x width booleans."""

    image_size: Size
    left: int  # of the window around the object
    top: int
    shape: Size  # of that window
    # Where a run starts or ends, counted down the window's columns, each of which has one spare row.
    edges: NDArray[np.int32]

    @classmethod
    def of(cls, pixels: NDArray[np.bool_], left: int, top: int, image_size: Size) -> "ObjectMask":
        """From the pixels of a window inside the image."""
        height, width = pixels.shape
        flat = np.zeros(width * (height + 1) + 1, bool)
        flat[1:].reshape(width, height + 1)[:, :height] = pixels.T
        return cls(image_size, left, top, (height, width), np.flatnonzero(flat[1:] != flat[:-1]).astype(np.int32))

    @classmethod
    def filling(cls, corners: NDArray[np.float32], image_size: Size) -> "ObjectMask":
        left, top, right, bottom = corners.clip(0, image_size[::-1] * 2).round().astype(int).tolist()
        return cls.of(np.ones((bottom - top, right - left), bool), left, top, image_size)

    def load(self) -> "ObjectMask":
        return self

    @property
    def area(self) -> int:
        return int((self.edges[1::2] - self.edges[::2]).sum())

    @property
    def window(self) -> tuple[slice, slice]:
        """Indexes the image: `image[mask.window][mask.pixels()]` are the object's pixels."""
        return slice(self.top, self.top + self.shape[0]), slice(self.left, self.left + self.shape[1])

    def pixels(self) -> NDArray[np.bool_]:
        """Of the window."""
        height, width = self.shape
        runs = _runs(self.edges, width * (height + 1))
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height + 1)[:, :height].T

    @cached_property
    def rle(self) -> dict[str, Any]:
        """COCO's run-length encoding, over the whole image."""
        height, width = self.image_size
        columns, rows = np.divmod(self.edges.astype(np.int64), self.shape[0] + 1)
        edges = (columns + self.left) * height + rows + self.top
        if self.shape[0] == height:  # a run can go on in the next column
            places, counts = np.unique(edges, return_counts=True)
            edges = places[counts == 1]
        runs = _runs(edges, height * width)
        encoded = {"size": [height, width], "counts": runs if runs[-1] else runs[:-1]}
        return {"size": [height, width], "counts": coco_mask.frPyObjects(encoded, height, width)["counts"].decode()}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        whole = np.zeros(self.image_size, dtype or bool)
        whole[self.window] = self.pixels()
        return whole


class LazyMask(Protocol):
    """An `ObjectMask`, or a label that is rasterised when it is first needed."""

    def load(self) -> ObjectMask: ...


def with_masks(boxes: Boxes, masks: Sequence[LazyMask | None]) -> Boxes:
    """The masks are of the image that the boxes now lie in. They follow the boxes from here on."""
    column = np.fromiter((0 if mask is None else mask for mask in masks), object, len(masks))
    unmoved = np.broadcast_to(np.eye(3), (len(masks), 3, 3))
    return replace(boxes, extras={**boxes.extras, MASKS: column, TO_ORIGINAL: unmoved})


def has_mask(boxes: Boxes) -> NDArray[np.bool_]:
    return boxes.extras[MASKS].astype(bool) if MASKS in boxes.extras else np.zeros(len(boxes), bool)


def masks_of(boxes: Boxes) -> list[ObjectMask | None]:
    return [mask.load() if mask else None for mask in boxes.extras.get(MASKS, [None] * len(boxes))]


def to_window(mask: ObjectMask, to_original: NDArray[np.float64]) -> NDArray[np.float64]:
    """The 3 x 3 matrix from where the mask's box now lies to the mask's window, both on pixel edges."""
    return np.array([[1, 0, -mask.left], [0, 1, -mask.top], [0, 0, 1.0]]) @ to_original


def mask_iou(first: Sequence[ObjectMask], second: Sequence[ObjectMask], is_crowd: bool = False) -> NDArray[np.float64]:
    """As `box_iou`."""
    if not first or not second:
        return np.zeros((len(first), len(second)))
    return coco_mask.iou([mask.rle for mask in first], [mask.rle for mask in second], [is_crowd] * len(second))


def _runs(edges: NDArray[Any], length: int) -> NDArray[np.int64]:
    bounds = np.concatenate([[0], edges, [length]])
    return bounds[1:] - bounds[:-1]
