"""Text in the font that Pillow bundles, so that pages do not depend on the fonts installed."""

from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

_OVERSAMPLING = 3  # small sizes are hinted to whole pixels, which spaces letters unevenly and makes bold too coarse
_BASELINE = 0.84  # in ems, from the top of the line


@lru_cache(maxsize=64)
def _font(pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(pixels)


def _spaced(text: str) -> str:
    """The font's space is so narrow that OCR runs words together."""
    return text.replace(" ", "  ")


def text_extent(text: str, size: int) -> tuple[int, int]:
    """The width and height of a line, with its descenders and a little room at each end."""
    return round(_font(size * _OVERSAMPLING).getlength(_spaced(text)) / _OVERSAMPLING) + 2, round(size * 1.1)


@lru_cache(maxsize=256)
def _large_ink(text: str, size: int, weight: float, zoom: int) -> Image.Image:
    text, font, em = _spaced(text), _font(size * zoom), size * zoom
    ink = Image.new("L", (round(font.getlength(text)) + 2 * zoom, round(size * 1.1) * zoom))
    ImageDraw.Draw(ink).text((zoom, round(_BASELINE * em)), text, 255, font, "ls", stroke_width=weight * em)
    return ink


def text_ink(text: str, size: int, weight: float, width: int, height: int) -> Image.Image:
    """How much ink covers each pixel of a line that is fitted to `width` x `height`."""
    zoom = max(_OVERSAMPLING, round(height / size))
    return _large_ink(text, size, weight, zoom).resize((width, height), Image.Resampling.HAMMING)
