"""Whether a PDF page's text is in its pictures, and not in its text layer."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.documents.direction import ink_of, region_of
from unet.documents.pdf import POINTS_PER_INCH, render_page
from unet.documents.words import PageImage

_LEAST_SHARE, _MOST_OF_PAGE = 0.05, 0.5  # of the page, that pictures cover
_FEW_WORDS = 20  # on a picture that fills the page, so few are a scanner's stamp and not the page's text
_FEW_LETTERS = 30  # as a logo has
_DPI, _LONGEST_SIDE = 120, 2000  # at which letters are counted
_LETTER_SIDES = (5, 50)  # in pixels


def picture_bounds(page: Any) -> NDArray[np.float64]:
    """In the page's points. PDFium gives those of a picture inside a form in that form's own space."""
    from pypdfium2 import raw

    found = []
    for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        box, form = picture.get_bounds(), picture.container
        while form is not None:
            box, form = form.get_matrix().on_rect(*box), form.container
        found.append(box)
    return np.reshape(found, (-1, 4))


def is_scan(page: PageImage, points: float, pictures: NDArray[np.float64], words: NDArray, texts: list[str]) -> bool:
    """Compares the letters that no word covers with those of the words, which may be a stamp or a scan's hidden text.

    `pictures` and `words` are corners in the page's pixels, and `points` is the length of its longer side.
    """
    sides = np.diff(pictures.clip(0, page.size[::-1] * 2).reshape(-1, 2, 2), axis=1)
    share = sides.prod(2).sum() / np.prod(page.size)
    if share < _LEAST_SHARE:
        return False
    if share > _MOST_OF_PAGE and len(words) < _FEW_WORDS:
        return True
    scale = min(points * _DPI / POINTS_PER_INCH, _LONGEST_SIDE) / max(page.size)
    # The answer must not depend on a low --dpi.
    pixels = page.pixels if scale <= 1 else render_page(page.path, page.number, _DPI, page.data)
    ink = ink_of(pixels, scale * max(page.size) / max(pixels.shape[:2]))
    unread = region_of(pictures * scale, ink.shape) & ~region_of(words * scale + (-2, -2, 2, 2), ink.shape)
    typed = sum(map(len, texts))
    return _count_letters(ink * unread) > max(_FEW_LETTERS, typed / 4 if share > _MOST_OF_PAGE else typed)


def _count_letters(ink: NDArray[np.uint8]) -> int:
    """Blots of a letter's size and weight, whichever way up. Letters that touch count by their length."""
    statistics = cv2.connectedComponentsWithStats(ink)[2][1:]
    (short, long), area = np.sort(statistics[:, 2:4], 1).T, statistics[:, 4]
    fits = (short >= 3) & (long >= _LETTER_SIDES[0]) & (long <= _LETTER_SIDES[1]) & (area > 0.25 * short * long)
    return int((long // short)[fits & (long < 6 * short)].sum())
