"""A page of words as any format stores it, and fitting that to the page's pixels."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unet.documents.direction import quarter_turns_of, skew_of, tilted
from unet.documents.words import PageImage, PageWords, Reading, words_on
from unet.errors import InputError

_SHAPE_TOLERANCE = 0.01


@dataclass
class StoredPage:
    size: tuple[float, float] | None = None  # height, width; None: the corners are in the image's own pixels
    is_relative: bool = False  # the corners are shares of a page whose size is not stated
    corners: list[tuple[float, float, float, float]] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)

    def add(self, text: str, left: float, top: float, width: float, height: float, confidence: float = 1.0) -> None:
        """A negative confidence means that there is none."""
        if min(width, height) < 0:
            raise ValueError(f"gives {text[:40]!r} a negative size")
        self.corners.append((left, top, left + width, top + height))
        self.texts.append(text)
        self.confidences.append(1.0 if confidence < 0 else confidence)


StoredPages = dict[int, StoredPage]  # by page number


def number(value: Any, name: str) -> float:
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        parsed = math.nan
    if not abs(parsed) < 1e9:
        raise ValueError(f"has no {name}" if value is None else f"has {str(value)[:40]!r} as its {name}")
    return parsed


def page_size(height: float, width: float) -> tuple[float, float]:
    if min(height, width) <= 0:
        raise ValueError("gives its page no size")
    return height, width


def fit_to_page(pages: StoredPages, page: PageImage, name: str) -> PageWords:
    """The words of `page`, which the OCR may have seen at another resolution."""
    if page.number not in pages or max(pages) > page.count:
        held = f"pages {min(pages)} to {max(pages)}" if len(pages) > 1 else f"page {max(pages)}" if pages else "no page"
        raise InputError(f"{page}: has {page.count} page(s), but {name} holds {held}. Run the OCR on this very file.")
    found = pages[page.number]
    return words_of_boxes(page, found, _scale(found, page, name))


def words_of_boxes(page: PageImage, found: StoredPage, scale: tuple[float, float] = (1, 1)) -> PageWords:
    """The order of the words shows how the page is turned, and their ink how it is skewed."""
    corners = np.reshape(found.corners, (-1, 4)) * (scale * 2)
    degrees = 90 * quarter_turns_of(corners, found.texts) + skew_of(page.pixels, corners) if page.straighten else 0
    return words_on(page, Reading(tilted(corners, degrees), found.texts, found.confidences))


def _scale(found: StoredPage, page: PageImage, name: str) -> tuple[float, float]:
    height, width = page.size
    if found.is_relative:
        return width, height
    if found.size is None:
        if page.is_pdf or (np.reshape(found.corners, (-1, 4)) > (width + 1, height + 1) * 2).any():
            raise InputError(
                f"{page}: {name} does not state the page's size (in TSV, the row of level 1), so its words cannot be "
                "scaled to it. Use the file as the OCR wrote it."
            )
        return 1, 1
    across, down = width / found.size[1], height / found.size[0]
    if abs(across / down - 1) > _SHAPE_TOLERANCE:
        raise InputError(
            f"{page}: is {width} x {height} pixels, but {name} is of a page of another shape, "
            f"{found.size[1]:g} x {found.size[0]:g}. Run the OCR on this very page, unturned and uncropped."
        )
    return across, down
