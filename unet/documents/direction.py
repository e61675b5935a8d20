"""Which way the text runs, for sources that give only level boxes. Degrees are clockwise from the right."""

from collections.abc import Sequence
from unicodedata import bidirectional

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.documents.turn import LEAST_SKEW, Quads, quads_of, rotation_by
from unet.imaging.canvas import preview
from unet.structures.records import Pixels

MOST_SKEW = 15  # that is looked for in pixels

_SIDE, _SAMPLES = 1000, 15_000  # a skew is measured at this size, on this many pixels of ink
_CLEARLY = 1.5  # times better than the page as it lies
_FEW_PHRASES = 3


def ink_of(pixels: Pixels, scale: float) -> NDArray[np.uint8]:
    """1 where the scaled page is clearly darker than its surroundings. A page without a channel axis is 8-bit grey."""
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(preview(pixels, None), cv2.COLOR_RGB2GRAY)
    while grey.shape[1] >= 2 * size[0] > 2:
        grey = cv2.pyrDown(grey)
    ink = cv2.adaptiveThreshold(cv2.resize(grey, size), 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 25, 25)
    return np.asarray(ink, np.uint8)


def region_of(corners: NDArray[np.floating], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    region = np.zeros(shape, bool)
    for left, top, right, bottom in corners.clip(0).round().astype(int).tolist():
        region[top:bottom, left:right] = True
    return region


def skew_of(pixels: Pixels, within: NDArray[np.float64] | None = None) -> float:
    """The angle at which the ink, or that `within` some boxes, falls into the sharpest rows or columns."""
    scale = min(1, _SIDE / max(pixels.shape))
    ink = ink_of(pixels, scale)
    found = cv2.findNonZero(ink if within is None else ink * region_of(within * scale, ink.shape))
    if found is None:
        return 0.0
    random = np.random.default_rng(0)
    points = found.reshape(-1, 2)
    points = points[random.choice(len(points), min(len(points), _SAMPLES), replace=False)]
    spread = (points + random.random(points.shape)).T  # on the pixel grid, 0 degrees would always look sharp

    def sharpness(degrees: float) -> int:
        places = (rotation_by(degrees) @ spread + _SIDE).astype(np.intp)
        return max(int(np.square(np.diff(np.bincount(along))).sum()) for along in places)

    rough = max(np.arange(-MOST_SKEW, MOST_SKEW + 0.5, 0.5), key=sharpness)
    best = max(rough + np.arange(-0.4, 0.5, 0.1), key=sharpness)
    # Points that lie anyhow score twice their number.
    return round(float(best), 1) if sharpness(best) > _CLEARLY * max(sharpness(0), 3 * len(points)) else 0.0


def quarter_turns_of(corners: NDArray[np.float64], texts: Sequence[str]) -> int:
    """From words in reading order: the way that each leads to the next, if that is clear."""
    letters = np.array([len(text) * all(bidirectional(each) not in ("R", "AL") for each in text) for text in texts])
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    steps, reach = np.diff(centres, axis=0), (sizes[:-1] + sizes[1:]) / 2
    are_words = (np.minimum(letters[:-1], letters[1:]) > 0) & (letters[:-1] + letters[1:] >= 6)
    votes = []
    for along, sign in ((0, 1), (1, 1), (0, -1), (1, -1)):
        length, height = reach[:, along], reach[:, 1 - along]
        follows = np.abs(sign * steps[:, along] - length - height / 2) < height
        votes.append((are_words & follows & (length > height) & (np.abs(steps[:, 1 - along]) < height)).sum())
    best = int(np.argmax(votes))
    return best if votes[best] >= max(_FEW_PHRASES, 0.8 * sum(votes), 0.1 * are_words.sum()) else 0


def tilted(corners: NDArray[np.float64], degrees: float) -> Quads:
    """The words that these boxes enclose, given the direction of their text."""
    quarters = round(degrees / 90)
    quads, skew = quads_of(corners), degrees - 90 * quarters
    if abs(round(skew, 1)) >= LEAST_SKEW:
        centres, sizes = quads.mean(1, keepdims=True), corners[:, 2:] - corners[:, :2]
        # A box's width is w cos + h sin, and its height w sin + h cos. Near 45 degrees that has no solution.
        own = (sizes @ np.linalg.inv(np.abs(rotation_by(min(abs(skew), 30))))).clip(0.2 * sizes)
        quads = centres + quads_of(np.c_[-own, own] / 2) @ rotation_by(skew)
    return np.roll(quads, -quarters, 1)
