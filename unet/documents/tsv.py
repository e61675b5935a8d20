"""Tesseract's TSV: a row for each page, which states its size, and a row for each word."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from unet.documents.turn import quads_of
from unet.documents.words import PageImage, PageWords, Reading, words_on
from unet.errors import InputError

FILE_COLUMN = "file_name"  # not Tesseract's own: it lets one table hold the words of many files

_NUMBERS = ("level", "page_num", "left", "top", "width", "height")
_PAGE_LEVEL, _WORD_LEVEL = 1, 5
_SHAPE_TOLERANCE = 0.01
_CURE = "Use the file as `tesseract IMAGE NAME tsv` writes it."


@dataclass
class TsvPage:
    size: tuple[float, float] | None = None  # height, width
    corners: list[tuple[float, float, float, float]] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)


TsvPages = dict[int, TsvPage]  # by page number


def parse_tsv(text: str, name: str) -> dict[str, TsvPages]:
    """The pages of each value in FILE_COLUMN, or of '' without it. A quotation mark is part of its word."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    header = [cell.strip().lower() for cell in lines[0][1].rstrip().split("\t")] if lines else []
    if missing := [column for column in (*_NUMBERS, "text") if column not in header]:
        raise InputError(f"{name}: its first line lacks the tab-separated columns {', '.join(missing)}. {_CURE}")
    if len(set(header)) < len(header):
        raise InputError(f"{name}: its first line names a column twice. {_CURE}")
    files: defaultdict[str, defaultdict[int, TsvPage]] = defaultdict(lambda: defaultdict(TsvPage))
    for number, line in lines[1:]:
        try:
            row = _cells(line, header)
            level, page, *box = (_number(row, column) for column in _NUMBERS)
            _add(
                files[row.get(FILE_COLUMN, "").strip()][int(page)],
                level,
                box,
                row["text"],
                float(row.get("conf") or 100),
            )
        except ValueError as error:
            raise InputError(f"{name}: line {number} {error}. {_CURE}") from error
    return {file: dict(pages) for file, pages in files.items()}


def _cells(line: str, header: list[str]) -> dict[str, str]:
    """A line's cells by column. Editors trim the tab before an empty last cell."""
    cells = line.rstrip().split("\t")
    if not len(header) - 1 <= len(cells) <= len(header):
        raise ValueError(f"has {len(cells)} cells, where the first line has {len(header)}")
    return dict(zip(header, [*cells, ""], strict=False))


def _number(row: dict[str, str], column: str) -> float:
    try:
        value = float(row[column])
    except ValueError:
        value = math.nan
    if not abs(value) < 1e9 or (value < 0 and column not in ("left", "top")):
        raise ValueError(f"has {row[column][:40]!r} as its {column}")
    return value


def _add(page: TsvPage, level: float, box: list[float], text: str, confidence: float) -> None:
    left, top, width, height = box
    if level == _PAGE_LEVEL:
        if page.size or not width * height:
            raise ValueError("starts a page that came before" if page.size else "gives its page no size")
        page.size = height, width
    elif level == _WORD_LEVEL:
        page.corners.append((left, top, left + width, top + height))
        page.texts.append(text)
        page.confidences.append(confidence / 100)
    elif level not in (2, 3, 4):
        raise ValueError(f"has the level {level:g}, which is not from 1 to 5")


def fit_to_page(pages: TsvPages, page: PageImage, name: str) -> PageWords:
    """The words of `page`, which the OCR may have seen at another resolution."""
    if page.number not in pages or max(pages) > page.count:
        held = f"pages {min(pages)} to {max(pages)}" if len(pages) > 1 else f"page {max(pages)}" if pages else "no page"
        raise InputError(f"{page}: has {page.count} page(s), but {name} holds {held}. Run the OCR on this very file.")
    found, (height, width) = pages[page.number], page.size
    corners = np.reshape(found.corners, (-1, 4))
    if found.size is None:
        if page.is_pdf or (corners > (width + 1, height + 1) * 2).any():
            raise InputError(f"{page}: {name} lacks the row of level 1, so its words cannot be scaled to it. {_CURE}")
        return words_on(page, Reading(quads_of(corners), found.texts, found.confidences))
    across, down = width / found.size[1], height / found.size[0]
    if abs(across / down - 1) > _SHAPE_TOLERANCE:
        raise InputError(
            f"{page}: is {width} x {height} pixels, but {name} is of a page of another shape, "
            f"{found.size[1]:g} x {found.size[0]:g}. Run the OCR on this page, upright and uncropped."
        )
    return words_on(page, Reading(quads_of(corners) * (across, down), found.texts, found.confidences))
