"""What a reader yields: an image's labels as the file states them. Checking and cleaning come later."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from unet.documents.pages import Page
from unet.structures.boxes import Boxes
from unet.structures.records import PageOf, TrueValues

BACKGROUND = "_background_"
IGNORED = "__ignore__"
ERASED = "__none__"  # the class of what Data.class_map makes background
UNNAMED = "object"  # the class of boxes in a file that names no classes
OWN_WORDS = "dataset"  # as Data.ocr: the reader brings the words

Corners = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True)
class Bitmap:
    rle: dict[str, Any]  # COCO's run-length encoding: `size` and `counts`
    origin: tuple[int, int] | None = None  # (left, top) of a bitmap that covers only a part of the image


@dataclass(slots=True)
class Shape:
    """One labelled object. Without a box, it gets the bounds of its polygons or bitmaps."""

    label: str
    box: Corners | None = None  # left, top, right, bottom, on pixel edges
    polygons: Sequence[Sequence[float]] = ()  # each is x0, y0, x1, y1, ...
    bitmaps: Sequence[Bitmap] = ()
    text: str = ""
    crowd: bool = False
    id: object = None  # its number in the label file, for messages and for links
    degrees: float = 0.0  # by which a box in coordinates from 0 to 1 is turned about its centre
    keys: Sequence[object] = ()  # the ids of the shapes that caption it
    row: object = None  # the shapes of one line item share this
    part_of: object = None  # of a word: the id of its shape. None: the shape that it lies in


class ListedWords(NamedTuple):
    """As the results of a model of words hold them."""

    boxes: Boxes  # on the image as it lies
    degrees: float  # by which that is turned anticlockwise to make it upright


class Segment(NamedTuple):
    label: str
    is_thing: bool  # an object, and not stuff such as sky
    crowd: bool


@dataclass(frozen=True, slots=True)
class MaskDetails:
    """What the layout says of an image's masks, where that is more than one file of classes."""

    files: Sequence[tuple[Path, str | None]]  # each with the class that its path names
    is_file_an_object: bool = False
    is_value_an_object: bool = False
    segments: Mapping[int, Segment] | None = None  # of a panoptic mask, by id


@dataclass(slots=True)
class Entry:
    image: Path
    shapes: list[Shape] | None = None  # None is unlabelled, and [] is labelled as empty
    mask: Path | None = None
    split: str | None = None  # 'train', 'valid' or 'test'. None: as the folders and lists say
    size: tuple[int, int] | None = None  # (height, width) as the labels state it
    file: Path | None = None  # where the labels came from
    normalised: bool = False  # coordinates run from 0 to 1
    blank_mask: bool = False  # it has no mask file, and that means all background
    words: list[Shape] | None = None  # for OWN_WORDS, each with its text and its class
    mask_details: MaskDetails | None = None  # `mask` is then the first of its files
    name: str = ""  # what the labels call the image
    is_upright: bool = False  # its format's tool shows photos turned by their EXIF tag
    values: TrueValues | None = None  # of the whole file, which may then be a PDF or have several pages
    page: Page | None = None  # set later, for each page of such a file
    page_of: PageOf | None = None  # where the image is one page of a document
    listed_words: ListedWords | None = None  # which take the place of an OCR's
    image_id: int | str | None = None  # in its COCO file

    @property
    def own_file(self) -> Path:
        """What to name in a message about its labels: a file that labels many images would not say which."""
        return self.file if self.file and self.file.stem == self.image.stem else self.image


@lru_cache(maxsize=4096, typed=True)
def class_name(label: object) -> str:
    """One spelling for names that look the same."""
    name = unicodedata.normalize("NFC", str(label)) if isinstance(label, str | int) else ""
    name = " ".join(name.replace("\0", " ").split())
    if not name:
        raise ValueError(f"{label!r} is not a class name")
    return BACKGROUND if name == "__background__" else name


def stated_size(height: Any, width: Any) -> tuple[int, int] | None:
    """Tools that do not know an image's size leave it out, or write 0 or -1."""
    size = round(float(height or 0)), round(float(width or 0))
    return size if min(size) > 0 else None


def text_of(value: object) -> str:
    return "" if value is None else str(value)
