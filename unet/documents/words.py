"""The one record that every source of words gives: `Boxes` with text, in the pixels of the upright page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from unet.documents.turn import Quads, Turn, bounds, main_direction
from unet.errors import InputError
from unet.structures.boxes import MAX_BOXES_PER_IMAGE, OCR_CONFIDENCE, Boxes
from unet.structures.records import Pixels


@dataclass(frozen=True)
class PageImage:
    path: Path
    pixels: Pixels
    number: int = 1
    count: int = 1  # of pages in its file
    is_pdf: bool = False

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
    turn = Turn.of(page.size, main_direction(quads[:, 1] - quads[:, 0]), quads.clip(0, page.size[::-1]))
    corners = bounds(turn.points(reading.quads)).clip(0, turn.upright_size[::-1] * 2)
    confidences = np.asarray(reading.confidences, np.float32).clip(0, 1)
    words = Boxes.of(corners, None, texts, **{OCR_CONFIDENCE: confidences})
    return PageWords(words.select(kept & (words.corners[:, 2:] > words.corners[:, :2]).all(1)), turn)
