"""Warns when fitting an image to the model takes its objects far from the size that the model learned.

An image's size cannot tell that: a large photo may show the usual scene more finely, or many times as much of it.
So an unusual size only prompts a trial, on a few parts of the image at the training scale.
"""

import logging
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Pixels
from unet.structures.tiles import PreparedImage

logger = logging.getLogger(__name__)

_FAR = 2.5  # times the sides of the training images; augmentation covers up to 2
_GUESSED_ZOOM = 4  # to try on a large image, where the training images' sizes are unknown
_TRIALS = 2  # for each range of sizes, so that a folder of large photos costs next to nothing more
_PLACES = (0.25, 0.5, 0.75)  # of the parts, along the diagonal


class ScaleCheck:
    """For a model that sees whole images."""

    def __init__(self, preprocessing: Preprocessing, training_sizes: Sequence[Size]) -> None:
        self._preprocessing = preprocessing
        scales = [self._scale(size) for size in training_sizes if min(size)]
        self._training = np.percentile(scales, (5, 50, 95)).tolist() if scales else None

    def check(
        self,
        image: PreparedImage,
        pixels: Pixels,
        count: Callable[[Pixels, Preprocessing], int],
        claim: Callable[[Hashable, int], bool],
    ) -> None:
        """`image` is made of `pixels`. `count` gives the number of objects that the model finds."""
        scale = self._scale(pixels.shape[:2])
        usual, bracket = self._usual(scale), round(2 * math.log2(scale))
        if usual is None or not claim(("scale trial", bracket), _TRIALS):
            return
        tiled = replace(self._preprocessing, fit=None, tile_scale=usual)
        is_shrunk = scale < usual
        parts = [self._part(pixels, usual, place) for place in _PLACES] if is_shrunk else [pixels]
        whole, found = count(image.sample.image, self._preprocessing), sum(count(part, tiled) for part in parts)
        # One object may be chance. A part is a sixth of the image at most, so it should hold far fewer than the whole.
        if found > max(1, whole * (len(parts) if is_shrunk else 2)) and claim(("scale warning", bracket), 1):
            logger.warning(
                "%s: is %d x %d pixels, and far from the training scale once it is %s to fit the model, which then "
                "misses objects. Pass --tile-scale %.2g (in Python, tile_scale=%.2g), or less if its objects span "
                "more pixels than in the training images.",
                *(image.sample.id, *pixels.shape[1::-1], "shrunk" if is_shrunk else "enlarged", usual, usual),
            )

    def _scale(self, size: Sequence[int]) -> float:
        return max(self._preprocessing.scaled_size(*size)) / max(size)

    def _usual(self, scale: float) -> float | None:
        """What the training images were scaled by, if `scale` is far from that."""
        if self._training is None:
            return min(_GUESSED_ZOOM * scale, 1) if scale * _FAR < 1 else None
        low, median, high = self._training
        return None if low / _FAR < scale < high * _FAR else median

    def _part(self, pixels: Pixels, scale: float, place: float) -> Pixels:
        """As much as fills one tile."""
        sides = np.minimum(np.divide(self._preprocessing.canvas, scale).astype(int).clip(1), pixels.shape[:2])
        top, left = ((pixels.shape[:2] - sides) * place).astype(int)
        return np.ascontiguousarray(pixels[top : top + sides[0], left : left + sides[1]])
