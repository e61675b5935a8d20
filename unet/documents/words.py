"""The one record that every source of words gives: `Boxes` with text, in the pixels of the upright page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from unet.documents.turn import Quads, Turn, bounds, main_direction
from unet.errors import InputError
from unet.structures.boxes import MAX_BOXES_PER_IMAGE, OCR_CONFIDENCE, Boxes
from unet.structures.preprocessing import Size
from unet.structures.records import Pixels

NO_WORDS = "has no words to classify, and so no fields. It is blank, or its print cannot be read."
_RELATIVE = 1.1  # the most that corners reach if they are shares of the page; some OCR engines overshoot


@dataclass(frozen=True)
class PageImage:
    path: Path
    pixels: Pixels
    number: int = 1
    count: int = 1  # of pages in its file
    is_pdf: bool = False
    straighten: bool = True  # False: its words stay as they lie
    data: bytes | None = field(default=None, repr=False)  # its file, if that is in memory and not at `path`

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def __str__(self) -> str:
        return page_title(self.path, self.number, self.count)


class Reading(NamedTuple):
    """Words as a source sees them, on the page as it lies."""

    quads: Quads
    texts: Sequence[str]
    confidences: Sequence[float]  # from 0 to 1


class PageWords(NamedTuple):
    boxes: Boxes  # on the upright page, with OCR_CONFIDENCE
    turn: Turn  # from the page as it lies to the upright one


WordSource = Callable[[PageImage], PageWords]


def page_title(path: Path, number: int, count: int) -> str:
    return f"{path}, page {number}" if count > 1 else str(path)


def plain_text(text: str) -> str:
    """One spelling for texts that look the same."""
    return " ".join(normalize("NFC", text).split())


def words_on(page: PageImage, reading: Reading) -> PageWords:
    """Turns the words as most of them ask, and leaves out those that are blank or lie outside the page."""
    texts = [plain_text(text) for text in reading.texts]
    inside = bounds(reading.quads).clip(0, page.size[::-1] * 2)
    kept = np.array([bool(text) for text in texts], bool) & (inside[:, 2:] > inside[:, :2]).all(1)
    quads = reading.quads[kept]
    if len(quads) > MAX_BOXES_PER_IMAGE:
        raise InputError(
            f"{page}: has {len(quads):,} words, over the limit of {MAX_BOXES_PER_IMAGE:,} a page. Cut it into parts."
        )
    degrees = main_direction(quads[:, 1] - quads[:, 0]) if page.straighten else 0
    turn = Turn.of(page.size, degrees, quads.clip(0, page.size[::-1]))
    corners = bounds(turn.points(reading.quads)).clip(0, turn.upright_size[::-1] * 2)
    confidences = np.asarray(reading.confidences, np.float32).clip(0, 1)
    words = Boxes.of(corners, None, texts, **{OCR_CONFIDENCE: confidences})
    return PageWords(words.select(kept & (words.corners[:, 2:] > words.corners[:, :2]).all(1)), turn)


def check_boxes(name: str, boxes: Boxes, size: Size) -> None:
    height, width = size
    if len(boxes) > MAX_BOXES_PER_IMAGE:
        raise InputError(
            f"{name}: has {len(boxes)} boxes, over the limit of {MAX_BOXES_PER_IMAGE}. Pass fewer at once."
        )
    start, end = boxes.corners[:, :2], boxes.corners[:, 2:]
    sound = np.isfinite(boxes.corners).all(1) & ((start <= end) & (end >= 0) & (start <= (width, height))).all(1)
    if not sound.all():
        raise InputError(
            f"{name}: the box with corners {boxes.corners[sound.argmin()].tolist()} is reversed or outside its "
            f"{width} x {height} pixels. Give the boxes in pixels of this very image."
        )
    if 0 < boxes.corners.max(initial=0) <= _RELATIVE < min(size) / 2:
        raise InputError(
            f"{name}: its boxes all lie from 0 to 1, but must be in pixels. "
            f"Multiply them by its width and height, {width} x {height}."
        )
