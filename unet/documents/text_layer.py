"""The words that a PDF itself holds. Their boxes hug the ink, as Tesseract's do."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.documents.direction import tilted
from unet.documents.pdf import open_page
from unet.documents.pictures import is_scan, picture_bounds
from unet.documents.turn import bounds, main_direction, quads_of
from unet.documents.words import PageImage, PageWords, Reading, words_on
from unet.errors import InputError
from unet.structures.boxes import MAX_BOXES_PER_IMAGE

MAX_CHARACTERS = 40 * MAX_BOXES_PER_IMAGE
_CURE = "Use the OCR 'auto', 'rapidocr' or 'tesseract', with --ocr or Data.ocr."
_UNREADABLE_SHARE = 0.1
_WORD_GAP = 0.3  # of the font's height
_LINE_END_HYPHENS = "\x02\ufffe"  # PDFium's marks for one
_GRID = 1000  # any size will do


class NoTextLayerError(InputError):
    """The page needs OCR."""


class _Letter(NamedTuple):
    text: str
    place: int  # in the text layer
    ink: tuple[float, ...]  # left, bottom, right, top, in the PDF's own space
    cell: tuple[float, ...]  # the room that the font gives it


def read_text_layer(page: PageImage) -> PageWords:
    if not page.is_pdf:
        raise NoTextLayerError(f"{page}: is an image, so it has no text layer. {_CURE}")
    with (
        open_page(page.path, page.number, flattened=True, data=page.data) as opened,
        closing(opened.get_textpage()) as layer,
    ):
        if layer.count_chars() > MAX_CHARACTERS:
            raise InputError(f"{page}: has more than the limit of {MAX_CHARACTERS:,} characters. Cut it into parts.")
        spelt = list(_words(_letters(layer)))
        to_pixels, points = _to_pixels(opened, page.size), max(opened.get_size())
        corners, pictures = (
            bounds(to_pixels(quads_of(boxes))) for boxes in ([_bounds(word) for word in spelt], picture_bounds(opened))
        )
        steps = to_pixels(np.reshape([_step(layer, word) for word in spelt], (-1, 2))) - to_pixels(np.zeros(2))
    is_shown = (corners[:, 2:] > 0).all(1) & (corners[:, :2] < page.size[::-1]).all(1)
    texts = [_text(word) for word, shown in zip(spelt, is_shown, strict=True) if shown]
    words = words_on(page, Reading(tilted(corners[is_shown], main_direction(steps[is_shown])), texts, [1] * len(texts)))
    text = "".join(words.boxes.texts)
    if is_scan(page, points, pictures, corners[is_shown], texts) if text else page.pixels.min() < page.pixels.max():
        raise NoTextLayerError(f"{page}: is a scan or a drawing, whose text is not in its text layer. {_CURE}")
    if sum(not letter.isprintable() or letter == "\ufffd" for letter in text) > _UNREADABLE_SHARE * len(text):
        raise NoTextLayerError(f"{page}: its fonts do not say which letters they draw. {_CURE}")
    return words


def _letters(layer: Any) -> Iterator[_Letter | None]:
    """Each letter with its boxes, or None for white space."""
    from pypdfium2 import raw

    for index in range(layer.count_chars()):
        code = raw.FPDFText_GetUnicode(layer.raw, index)
        text = chr(code) if 0 < code <= 0x10FFFF else "\ufffd"
        if text.isspace():
            yield None
            continue
        ink, cell = layer.get_charbox(index), layer.get_charbox(index, loose=True)
        has_ink = ink[0] < ink[2] and ink[1] < ink[3]  # the hidden text of a searchable scan may have none
        yield _Letter("-" if text in _LINE_END_HYPHENS else text, index, ink if has_ink else cell, cell)


def _words(letters: Iterator[_Letter | None]) -> Iterator[list[_Letter]]:
    word: list[_Letter] = []
    for letter in letters:
        if word and (letter is None or _are_apart(word[-1].cell, letter.cell)):
            yield word
            word = []
        if letter is not None:
            word.append(letter)
    if word:
        yield word


def _are_apart(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Whether a word's gap lies between two letters, in any direction, since text may run up the page."""
    gap = max(other[0] - one[2], one[0] - other[2], other[1] - one[3], one[1] - other[3])
    return gap > _WORD_GAP * max(one[2] - one[0], one[3] - one[1], other[2] - other[0], other[3] - other[1])


def _bounds(word: list[_Letter]) -> tuple[float, ...]:
    lefts, bottoms, rights, tops = zip(*(letter.ink for letter in word), strict=True)
    return min(lefts), min(bottoms), max(rights), max(tops)


def _text(word: list[_Letter]) -> str:
    """Joins the letters, and the UTF-16 surrogate pairs that PDFium gives for rare ones."""
    return "".join(letter.text for letter in word).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _step(layer: Any, word: list[_Letter]) -> tuple[float, float]:
    """Points the way that the word is written, and is as long as it has letters."""
    from pypdfium2 import raw

    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(layer.raw, word[0].place, matrix)
    length = math.copysign(len(word), raw.FPDFText_GetFontSize(layer.raw, word[0].place))
    scale = length / (math.hypot(matrix.a, matrix.b) or 1)
    return matrix.a * scale, matrix.b * scale


def _to_pixels(page: Any, size: tuple[int, int]) -> Callable[[NDArray[np.float64]], NDArray[np.float64]]:
    """Converts points to pixels by PDFium's own mapping, which knows the page's rotation and crop box."""
    from pypdfium2 import raw

    def on_page(across: int, down: int) -> tuple[float, float]:
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDF_DeviceToPage(page.raw, 0, 0, _GRID, _GRID, 0, across, down, x, y)
        return x.value, y.value

    origin, *ends = np.array([on_page(0, 0), on_page(_GRID, 0), on_page(0, _GRID)])
    matrix = np.linalg.inv(np.array(ends) - origin)
    return lambda points: (points - origin) @ matrix * size[::-1]
