"""Boxes with their per-box fields, and their geometry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

from unet.structures.preprocessing import Size

MAX_BOXES_PER_IMAGE = 5000
# A field that boxes have if others are tied to the original image: N x 3 x 3 matrices that lead back there.
TO_ORIGINAL = "to_original"
# Fields that words may have.
OCR_CONFIDENCE = "ocr_confidence"  # N float32, from 0 to 1
UPRIGHT = "upright"  # N x 4 float32: the corners on the page once it is turned and straightened


@dataclass(frozen=True, slots=True)
class Boxes:
    """Boxes with their classes, texts and any further per-box fields, always filtered together.

    Corners are (left, top, right, bottom) on pixel edges: (0, 0, 2, 2) covers 2 x 2 pixels.
    """

    corners: NDArray[np.float32]  # N x 4
    labels: NDArray[np.int64]
    texts: tuple[str, ...]
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # by name, each with a row for every box

    def __post_init__(self) -> None:
        lengths = {"corners": len(self.corners), "labels": len(self.labels), "texts": len(self.texts)}
        lengths |= {name: len(values) for name, values in self.extras.items()}
        if self.corners.shape[1:] != (4,) or len(set(lengths.values())) > 1:
            raise ValueError(f"Corners of shape {self.corners.shape}, and fields of lengths {lengths}")

    @classmethod
    def of(
        cls, corners: ArrayLike = (), labels: ArrayLike | None = None, texts: Sequence[str] = (), **extras: NDArray[Any]
    ) -> "Boxes":
        array = np.asarray(corners, np.float32).reshape(-1, 4)
        classes = np.zeros(len(array), np.int64) if labels is None else np.asarray(labels, np.int64)
        return cls(array, classes, tuple(texts) or ("",) * len(array), extras)

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        """A field that only some parts have is zero in the others."""
        examples = {name: values for part in parts for name, values in part.extras.items()}
        extras = {name: np.concatenate([part._extra(name, like) for part in parts]) for name, like in examples.items()}
        corners, labels = [part.corners for part in parts], [part.labels for part in parts]
        texts = tuple(text for part in parts for text in part.texts)
        return cls(np.concatenate(corners), np.concatenate(labels), texts, extras)

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: NDArray[Any]) -> "Boxes":
        """The boxes at `rows`: indices, or one boolean per box."""
        indices = np.arange(len(self))[rows]
        extras = {name: values[indices] for name, values in self.extras.items()}
        return Boxes(self.corners[indices], self.labels[indices], tuple(self.texts[i] for i in indices), extras)

    def moved(self, corners: ArrayLike) -> "Boxes":
        """Other corners in the same image. If the image moves too, see `following`."""
        return replace(self, corners=np.asarray(corners, np.float32).reshape(-1, 4))

    def following(self, matrix: NDArray[np.float64]) -> "Boxes":
        """For boxes whose corners have moved with their image, by this 2 x 3 matrix."""
        if TO_ORIGINAL not in self.extras:
            return self
        back = self.extras[TO_ORIGINAL] @ np.linalg.inv(np.vstack([matrix, (0, 0, 1)]))
        return replace(self, extras={**self.extras, TO_ORIGINAL: back})

    def shifted(self, right: float, down: float) -> "Boxes":
        offset = np.array([right, down, right, down], np.float32)
        return self.moved(self.corners + offset).following(np.array([[1.0, 0, right], [0, 1, down]]))

    def _extra(self, name: str, like: NDArray[Any]) -> NDArray[Any]:
        return self.extras[name] if name in self.extras else np.zeros((len(self), *like.shape[1:]), like.dtype)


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


def scale_boxes(boxes: Boxes, old: Size, new: Size) -> Boxes:
    if old == new or not len(boxes):
        return boxes
    down, across = np.divide(new, old)
    return boxes.moved(boxes.corners * (across, down, across, down)).following(np.array([[across, 0, 0], [0, down, 0]]))


def describe_box(corners: NDArray[np.float32]) -> str:
    return "box at ({:.0f}, {:.0f}, {:.0f}, {:.0f})".format(*corners)
