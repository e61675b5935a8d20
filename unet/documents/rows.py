"""Which words follow each other on a row. All lengths are relative to the print, so the resolution does not matter."""

from collections.abc import Sequence
from itertools import groupby
from unicodedata import bidirectional

import numpy as np
from numpy.typing import NDArray

from unet.documents.words import plain_text
from unet.structures.boxes import UPRIGHT, Boxes

MAX_GAP = 1.5  # in heights of the print: a typewriter's space fits, and the gap between two columns does not
_SAME_ROW = 0.5  # of the lower box's height
_BLOCK = 256  # words whose neighbours are sought at once
_SLOPES = sorted(np.arange(-70, 71) / 500, key=abs)  # up to 8 degrees; the flattest wins among equals

Corners = NDArray[np.float32]


def shared_height(boxes: Corners, other: Corners) -> NDArray[np.float32]:
    """The vertical overlap, as a share of the smaller height."""
    overlap = np.minimum(boxes[..., 3], other[..., 3]) - np.maximum(boxes[..., 1], other[..., 1])
    return overlap / np.minimum(boxes[..., 3] - boxes[..., 1], other[..., 3] - other[..., 1]).clip(1e-3)


def runs(words: Boxes, max_gap: float = MAX_GAP) -> list[list[int]]:
    """Neighbours of one class, each run from left to right. Another word between them, or a wide gap, ends a run."""
    corners = words.corners
    heights = corners[:, 3] - corners[:, 1]
    usual = float(np.median(heights)) if len(words) else 0.0
    following = {
        left: right
        for left, right in _neighbours(corners).items()
        if words.labels[left] == words.labels[right]
        and corners[right, 0] - corners[left, 2] <= max_gap * max(heights[left], heights[right], usual, 1e-3)
    }
    found = [[start] for start in sorted(set(range(len(words))) - set(following.values()))]
    for run in found:
        while run[-1] in following:
            run.append(following[run[-1]])
    return [found[index] for index in reading_order(corners[[run[0] for run in found]])]


def _neighbours(corners: Corners) -> dict[int, int]:
    """Each word's next on its row. Going from word to word follows the rows of a skewed scan."""
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    nearest_left: dict[int, tuple[float, int]] = {}
    for start in range(0, len(corners), _BLOCK):
        boxes, middles = corners[start : start + _BLOCK, None], centres[start : start + _BLOCK, None]
        is_ahead = (shared_height(corners, boxes) >= _SAME_ROW) & (centres[:, 0] > middles[..., 0])  # block x words
        distances = np.where(is_ahead, corners[:, 0] - boxes[..., 2] + np.abs(centres[:, 1] - middles[..., 1]), np.inf)
        for left, (right, distance) in enumerate(
            zip(distances.argmin(1).tolist(), distances.min(1).tolist(), strict=True), start
        ):
            if distance < np.inf:
                nearest_left[right] = min(nearest_left.get(right, (distance, left)), (distance, left))
    return {left: right for right, (_, left) in nearest_left.items()}


def upright(words: Boxes) -> Boxes:
    """The words where they lie once the page is turned and straightened."""
    return words.moved(words.extras[UPRIGHT]) if UPRIGHT in words.extras else words


def levelled(corners: Corners) -> Corners:
    """Moves words up or down until their rows are level: by the slope that puts most of them side by side."""
    if len(corners) < 2:
        return corners
    across, down = ((corners[:, :2] + corners[:, 2:]) / 2).T.astype(np.float64)
    reach = max(float(np.median(corners[:, 3] - corners[:, 1])), 1e-3) / 4

    def alignment(slope: float) -> int:
        heights = np.sort(down - slope * across)
        return int((np.searchsorted(heights, heights + reach) + np.searchsorted(heights, heights + 2 * reach)).sum())

    return corners - (max(_SLOPES, key=alignment) * across[:, None] * (0, 1, 0, 1)).astype(np.float32)


def text_of(words: Boxes) -> str:
    """Of one field's words, in reading order over its rows."""
    if len(words) == 1:
        return plain_text(words.texts[0])
    lines = runs(Boxes.of(upright(words).corners), max_gap=np.inf)
    return plain_text(" ".join(row_text([words.texts[index] for index in line]) for line in lines))


def reading_order(corners: Corners) -> list[int]:
    """Rows from the top, each from the left."""
    rows: list[list[int]] = []
    for index in np.argsort(corners[:, 1] + corners[:, 3], kind="stable").tolist():
        if rows and shared_height(corners[rows[-1][0]], corners[index]) >= _SAME_ROW:
            rows[-1].append(index)
        else:
            rows.append([index])
    return [index for row in rows for index in sorted(row, key=lambda each: corners[each, 0])]


def row_text(texts: Sequence[str]) -> str:
    """Joins words given from left to right. Hebrew and Arabic are read from the other end, but Latin within is not."""
    directions = [bidirectional(letter) for text in texts for letter in text]
    if directions.count("R") + directions.count("AL") > directions.count("L"):
        stretches = [(is_latin, list(words)) for is_latin, words in groupby(texts, _reads_from_the_left)]
        texts = [text for is_latin, words in stretches[::-1] for text in (words if is_latin else words[::-1])]
    return plain_text(" ".join(texts))


def _reads_from_the_left(text: str) -> bool:
    return set(map(bidirectional, text)) & {"L", "R", "AL"} == {"L"}
