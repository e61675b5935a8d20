"""The torch-free records that data flows through: a `Dataset` of `Record`s, each of which loads into a `Sample`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

IGNORE = 255  # the mask value that no loss or metric sees
MAX_BOXES_PER_IMAGE = 5000

Pixels = NDArray[Any]  # height x width x channels, uint8 or uint16, RGB order
Mask = NDArray[np.uint8]  # height x width, mask class or IGNORE
TextUnit = Literal["entities", "words"]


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


@dataclass(frozen=True, slots=True)
class TrueFields:
    """The user's rectangles, in a record whose boxes are words."""

    boxes: Boxes
    rows: tuple[int, ...]  # of words in each; 0 where no word covers it
    borrowed: int  # how many had no text, and took that of their words


class MaskSource(Protocol):
    """Whatever can give an image's mask on demand. It must pickle."""

    def render(self, height: int, width: int) -> Mask: ...


@dataclass(frozen=True, slots=True)
class Record:
    """One checked image and its labels, without pixels. None is unlabelled, which differs from empty."""

    id: str  # unique in the dataset, and the same wherever the dataset lies
    image: Path
    height: int
    width: int
    channels: int
    bits: int
    digest: str  # changes when the image or any of its labels does
    boxes: Boxes | None = None
    crowd: Boxes = NO_BOXES  # regions that no loss sees and where detections are not scored
    mask: MaskSource | None = None
    mask_pixels: NDArray[np.int64] | None = None  # per mask class
    fields: TrueFields | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    message: str


@dataclass(frozen=True)
class Dataset:
    format: str
    splits: dict[str, list[Record]]  # 'train', 'valid', 'test'
    box_classes: tuple[str, ...]  # empty without box labels
    mask_classes: tuple[str, ...]  # empty without masks, else the background first
    category_ids: tuple[int, ...]  # per box class: the dataset's own id, else from 1
    problems: list[Problem] = field(default_factory=list)  # repairs and warnings
    text_unit: TextUnit = "entities"
    ignore_value: int | None = None  # that its mask files were read with, if they agree on one

    def box_counts(self, split: str) -> NDArray[np.int64]:
        labels = [record.boxes.labels for record in self.splits[split] if record.boxes is not None]
        return np.bincount(np.concatenate([NO_BOXES.labels, *labels]), minlength=len(self.box_classes))

    def pixel_counts(self, split: str) -> NDArray[np.int64]:
        counts = (record.mask_pixels for record in self.splits[split] if record.mask_pixels is not None)
        return sum(counts, np.zeros(len(self.mask_classes), np.int64))


@dataclass(frozen=True, slots=True)
class Sample:
    """An image's pixels and labels, all at one size."""

    id: str
    image: Pixels
    mask: Mask | None = None
    boxes: Boxes | None = None
    crowd: Boxes = NO_BOXES
