"""Boxes with their per-box fields, and their geometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

MAX_BOXES_PER_IMAGE = 5000


@dataclass(frozen=True, slots=True)
class Boxes:
    """Boxes with their classes and texts, always filtered together.

    Corners are (left, top, right, bottom) on pixel edges: (0, 0, 2, 2) covers 2 x 2 pixels.
    """

    corners: NDArray[np.float32]
    labels: NDArray[np.int64]
    texts: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.corners.shape != (len(self.labels), 4) or len(self.texts) != len(self.labels):
            raise ValueError(f"{self.corners.shape} corners, {len(self.labels)} labels and {len(self.texts)} texts")

    @classmethod
    def of(cls, corners: ArrayLike = (), labels: ArrayLike | None = None, texts: Sequence[str] = ()) -> "Boxes":
        array = np.asarray(corners, np.float32).reshape(-1, 4)
        classes = np.zeros(len(array), np.int64) if labels is None else np.asarray(labels, np.int64)
        return cls(array, classes, tuple(texts) or ("",) * len(array))

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: NDArray[Any]) -> "Boxes":
        """The boxes at `rows`: indices, or one boolean per box."""
        indices = np.arange(len(self))[rows]
        return Boxes(self.corners[indices], self.labels[indices], tuple(self.texts[i] for i in indices))

    def moved(self, corners: ArrayLike) -> "Boxes":
        return Boxes.of(corners, self.labels, self.texts)


NO_BOXES = Boxes.of()


class GivenBoxes(NamedTuple):
    boxes: Boxes
    size: tuple[int, int] | None = None  # (height, width) of the image that they were drawn on
    unit: str | None = None  # 'words' or 'entities', where the file tells


def clip_boxes(corners: NDArray[np.float32], window: NDArray[np.int64]) -> NDArray[np.float32]:
    return np.clip(corners, window[[0, 1, 0, 1]], window[[2, 3, 2, 3]]).astype(np.float32)


def box_areas(corners: NDArray[np.float32]) -> NDArray[np.float32]:
    return (corners[:, 2:] - corners[:, :2]).prod(1)


def box_iou(first: NDArray[np.floating], second: NDArray[np.floating], is_crowd: bool = False) -> NDArray[np.float64]:
    """The IoU of every pair of corner rows. Against crowds, the divisor is the first box's area alone."""
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    return coco_mask.iou(corner_and_size(first), corner_and_size(second), np.full(len(second), is_crowd, np.uint8))


def corner_and_size(corners: NDArray[np.floating]) -> NDArray[np.float64]:
    """COCO's (x, y, width, height)."""
    boxes = corners.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes
