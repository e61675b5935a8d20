"""Writing short pieces of text, such as class names, onto pictures."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

Picture = NDArray[np.uint8]  # height x width x RGB
TextMask = NDArray[np.uint8]  # height x width, how much of each pixel the letters cover

DARK = (24, 24, 28)
WHITE = (255, 255, 255)
_LONGEST_NAME = 32


@cache
def _bundled_font() -> str:
    spec = find_spec("matplotlib")  # importing it would cost more than drawing a hundred overlays
    assert spec is not None and spec.origin is not None
    return str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@lru_cache(maxsize=1024)
def legible(text: str) -> tuple[str, str]:
    """The text on one line, and a font file with all its letters. Letters that no font has are spelt as escapes."""
    text = " ".join(text.split())
    if text.replace("…", "").isascii() and text.isprintable():
        return text, _bundled_font()
    from matplotlib.font_manager import fontManager

    # Last Resort has a placeholder for every letter
    fonts = [font for font in fontManager.ttflist if "Last Resort" not in font.name]
    fonts.sort(key=lambda font: (font.style != "normal", font.weight != 400))
    for path in (_bundled_font(), *(font.fname for font in fonts)):
        if _letters(path).issuperset(text):
            return text, path
    known = _letters(_bundled_font())
    return "".join(c if c in known else c.encode("unicode_escape").decode() for c in text), _bundled_font()


@lru_cache(maxsize=8)
def _letters(path: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    # matplotlib's list of fonts outlives their removal
    return frozenset(map(chr, FT2Font(path).get_charmap())) if Path(path).exists() else frozenset()


def shortened(name: str, length: int = _LONGEST_NAME) -> str:
    """The name cut in the middle, because similar names often differ at the end."""
    return name if len(name) <= length else name[: length // 2] + "…" + name[len(name) - (length - 1) // 2 :]


def line_height(size: int) -> int:
    return round(size * 1.25)


@lru_cache(maxsize=2048)
def text_ink(text: str, size: int, widest: int | None = None) -> TextMask:
    """One line of text, shortened until it is at most `widest` pixels wide."""
    text, path = legible(text)
    font, fitted, length = ImageFont.truetype(path, size), text, len(text)  # a font each, as threads cannot share one
    while widest is not None and length > 1 and (width := font.getlength(fitted)) > widest:
        length = max(1, min(length - 1, int(length * widest / width) + 1))
        fitted = shortened(text, length)
    ink = Image.new("L", (max(1, round(font.getlength(fitted))), line_height(size)))
    ImageDraw.Draw(ink).text((0, round(size * 0.97)), fitted, 255, font, "ls")
    return np.asarray(ink)


def paint(picture: Picture, ink: TextMask, left: int, top: int, colour: ArrayLike = DARK) -> None:
    """Paints in place; what falls outside the picture is left out."""
    ink = ink[max(0, -top) :, max(0, -left) :]
    left, top = max(0, left), max(0, top)
    area = picture[top : top + ink.shape[0], left : left + ink.shape[1]]
    share = ink[: area.shape[0], : area.shape[1], None] * np.float32(1 / 255)
    area[:] = area + (np.asarray(colour, np.float32) - area) * share + 0.5


def text_colour_on(background: NDArray[np.uint8]) -> tuple[int, int, int]:
    red, green, blue = background.tolist()
    return DARK if 0.3 * red + 0.59 * green + 0.11 * blue > 140 else WHITE
