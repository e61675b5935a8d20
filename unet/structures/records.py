"""The torch-free records that data flows through: a `Dataset` of `Record`s, each of which loads into a `Sample`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import NO_BOXES, Boxes

IGNORE = 255  # the mask value that no loss or metric sees

Pixels = NDArray[Any]  # height x width x channels, uint8 or uint16, RGB order
Mask = NDArray[np.uint8]  # height x width, mask class or IGNORE
TextUnit = Literal["entities", "words"]


@dataclass(frozen=True, slots=True)
class TrueFields:
    """The user's rectangles, in a record whose boxes are words."""

    boxes: Boxes
    rows: tuple[int, ...]  # of words in each; 0 where no word covers it
    borrowed: int  # how many had no text, and took that of their words


@dataclass(frozen=True, slots=True)
class TrueValues:
    """What the user's records say of one document, spelt as they are there. A class that is absent is not known."""

    values: dict[str, str]  # by class; '' where the document has none
    rows: dict[str, list[dict[str, str]]]  # line items, by their table's name
    unmatched: tuple[tuple[str, str], ...] = ()  # the class and text of each that its words do not show


class PageOf(NamedTuple):
    """A page's place in its document."""

    document: str  # an id, like a record's
    number: int  # from 1
    pages: int


class MaskSource(Protocol):
    """Whatever can give an image's mask on demand. It must pickle."""

    def render(self, height: int, width: int) -> Mask: ...


class PixelSource(Protocol):
    """Whatever can give a page's pixels on demand. It must pickle."""

    def load(self, alpha: Literal["transparency", "channel"] | None) -> Pixels: ...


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
    fingerprint: bytes = b""  # of the pixels alone, as unet.imaging.fingerprint makes it
    page: PageOf | None = None  # None: the image is a document by itself
    values: TrueValues | None = None  # of its whole document
    pixels: PixelSource | None = None  # None: `image` holds them as they are
    group: str = ""  # shared by a document's pages, and by what Data.group_by joins
    image_id: int | str | None = None  # in its COCO file


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    message: str


class ClassCounts(NamedTuple):
    boxes: NDArray[np.int64]
    pixels: NDArray[np.int64]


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
    left_out: dict[str, str] = field(default_factory=dict)  # sample id -> why it would have been a leak
    near_duplicates: dict[str, int] = field(default_factory=dict)  # by split: images with one in an earlier split
    ocr: str | None = None  # Data.ocr, as bound or planned

    def has_text(self, split: str) -> bool:
        return any(text.strip() for record in self.splits[split] if record.boxes for text in record.boxes.texts)

    def class_counts(self, split: str) -> ClassCounts:
        return ClassCounts(self.box_counts(split), self.pixel_counts(split))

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


@dataclass(frozen=True, slots=True)
class Truth:
    """An image's labels at its original size, to score a prediction against."""

    id: str
    mask: Mask | None = None
    boxes: Boxes | None = None
    crowd: Boxes = NO_BOXES
    fields: TrueFields | None = None
    page: PageOf | None = None
    values: TrueValues | None = None

    @classmethod
    def of(cls, record: Record, mask: Mask | None = None) -> "Truth":
        """A `mask` of the right size saves rendering the record's."""
        size = record.height, record.width
        if record.mask is not None and (mask is None or mask.shape != size):
            mask = record.mask.render(*size)
        return cls(record.id, mask, record.boxes, record.crowd, record.fields, record.page, record.values)
