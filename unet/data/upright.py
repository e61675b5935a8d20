"""Records of pages: those inside a PDF or a TIFF, and those that were turned or straightened."""

import math
from dataclasses import dataclass

import numpy as np

from unet.documents.pages import Page
from unet.documents.turn import Turn
from unet.imaging.raster import Alpha
from unet.structures.boxes import Boxes
from unet.structures.records import IGNORE, Mask, MaskSource, Pixels

_LEAST_SIDE = 0.25  # of a rectangle's, once it is straightened
_MOST_SKEW = 30  # degrees, beyond which a rectangle says little about the text in it


@dataclass(frozen=True)
class UprightPage:
    page: Page
    turn: Turn | None

    def load(self, alpha: Alpha | None) -> Pixels:
        pixels = self.page.load(alpha)
        return self.turn.image(pixels) if self.turn and pixels.shape[:2] == self.turn.size else pixels


@dataclass(frozen=True)
class UprightMask:
    source: MaskSource
    turn: Turn

    def render(self, height: int, width: int) -> Mask:
        return self.turn.mask(self.source.render(*self.turn.size), IGNORE)


def upright_rectangles(rectangles: Boxes, turn: Turn) -> Boxes:
    """A rectangle around slanted text is larger than the text, so it shrinks as the text is straightened."""
    turned, skew = turn.boxes(rectangles), abs((turn.degrees + 45) % 90 - 45)
    if not 0 < skew < _MOST_SKEW:
        return turned
    cos, sin = math.cos(math.radians(skew)), math.sin(math.radians(skew))
    drawn = rectangles.corners[:, 2:] - rectangles.corners[:, :2]
    sides = np.maximum(drawn @ np.linalg.inv([[cos, sin], [sin, cos]]), _LEAST_SIDE * drawn)
    sides = sides[:, ::-1] if round(turn.degrees / 90) % 2 else sides
    centres = turn.points((rectangles.corners[:, :2] + rectangles.corners[:, 2:]) / 2)
    return turned.moved(np.hstack([centres - sides / 2, centres + sides / 2]).clip(0, turn.upright_size[::-1] * 2))
