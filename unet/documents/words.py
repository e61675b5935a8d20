"""The one record that every source of words gives: `Boxes` with text, in the pixels of the upright page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike

from unet.errors import InputError
from unet.structures.boxes import MAX_BOXES_PER_IMAGE, Boxes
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


WordSource = Callable[[PageImage], Boxes]


def page_title(path: Path, number: int, count: int) -> str:
    return f"{path}, page {number}" if count > 1 else str(path)


def plain_text(text: str) -> str:
    """One spelling for texts that look the same."""
    return " ".join(normalize("NFC", text).split())


def words_on(page: PageImage, corners: ArrayLike, texts: Sequence[str]) -> Boxes:
    """The words as boxes clipped to the page, without those that are blank or lie outside it."""
    clipped = np.clip(np.reshape(corners, (-1, 4)), 0, page.size[::-1] * 2)
    words = Boxes.of(clipped, texts=[plain_text(text) for text in texts])
    has_text = np.array([bool(text) for text in words.texts], bool)
    words = words.select(has_text & (words.corners[:, 2:] > words.corners[:, :2]).all(1))
    if len(words) > MAX_BOXES_PER_IMAGE:
        raise InputError(
            f"{page}: has {len(words):,} words, over the limit of {MAX_BOXES_PER_IMAGE:,} a page. Cut it into parts."
        )
    return words
