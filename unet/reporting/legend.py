"""A key to an overlay's colours, drawn inside the picture where it hides the least."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.reporting.captions import Picture, line_height, paint, shortened, text_ink

_GRID = 96  # cells along the longer side, when looking for a quiet place
_SHAPES = ((0.25, 0.6), (0.5, 0.3), (1.0, 0.25))  # the most of the picture's width and height that a legend takes


class Entry(NamedTuple):
    name: str
    colour: NDArray[np.uint8] | None
    filled: bool = False  # a mask class; box classes are outlined


class _Panel(NamedTuple):
    placed: list[tuple[Entry, int, int]]  # with x and y
    width: int
    height: int
    left_out: int


def draw_legend(picture: Picture, entries: Sequence[Entry], size: int, keep_clear: NDArray[np.int32]) -> None:
    """Draws in place. `keep_clear` holds the corners of boxes and tags."""
    height, width = picture.shape[:2]
    if not entries or height < 2 * line_height(size) or width < 6 * size:
        return
    widest = width - 3 * size
    panels = [_arrange(entries, size, widest, int(width * across), int(height * down)) for across, down in _SHAPES]
    panels = [panel for panel in panels if panel.width * panel.height <= height * width / 4]
    if not panels:
        return
    fewest, detail = min(panel.left_out for panel in panels), _detail(picture, keep_clear)
    spots = [(_quietest(detail, panel, height, width), panel) for panel in panels if panel.left_out == fewest]
    (_, left, top), panel = min(spots, key=lambda spot: spot[0])
    area = picture[top : top + panel.height, left : left + panel.width]
    area[:] = area // 8 + 224
    cv2.rectangle(area, (0, 0), (panel.width - 1, panel.height - 1), (170, 170, 170))
    for entry, x, y in panel.placed:
        if entry.colour is not None:
            swatch, rim = area[y + size // 5 : y + size // 5 + size - 1, x : x + size - 1], max(2, size // 6)
            swatch[:] = entry.colour
            if not entry.filled:
                swatch[rim:-rim, rim:-rim] = 255
        paint(area, text_ink(shortened(entry.name), size, widest), x + line_height(size), y)


def _arrange(entries: Sequence[Entry], size: int, widest: int, width: int, height: int) -> _Panel:
    """Fills rows from left to right. If they run out, the last place says how many entries are left out."""
    margin, pitch = size // 3, line_height(size) + size // 6
    placed: list[tuple[Entry, int, int]] = []
    x = y = margin

    def end(entry: Entry, start: int) -> int:
        return start + line_height(size) + text_ink(shortened(entry.name), size, widest).shape[1] + margin

    for entry in entries:
        if placed and end(entry, x) > width:
            x, y = margin, y + pitch
            if y + pitch > height:
                break
        placed.append((entry, x, y))
        x = end(entry, x) + size // 2
    left_out = len(entries) - len(placed)
    if left_out and len(placed) > 1:
        placed[-1] = (Entry(f"+{left_out + 1}", None), *placed[-1][1:])
    right = max(end(entry, x) for entry, x, _ in placed)
    return _Panel(placed, right, placed[-1][2] + line_height(size) + margin, left_out)


def _detail(picture: Picture, keep_clear: NDArray[np.int32]) -> NDArray[np.float64]:
    """The summed-area table of how much there is to see in each cell of a coarse grid."""
    height, width = picture.shape[:2]
    scale = _GRID / max(height, width)
    columns, rows = max(1, round(width * scale)), max(1, round(height * scale))
    grey = cv2.cvtColor(cv2.resize(picture, (columns, rows)), cv2.COLOR_RGB2GRAY)
    detail = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
    for left, top, right, bottom in (keep_clear * scale).astype(int).tolist():
        detail[top : bottom + 1, left : right + 1] += min(500, 50_000 / ((bottom + 1 - top) * (right + 1 - left)))
    return np.asarray(cv2.integral(detail, sdepth=cv2.CV_64F))


def _quietest(table: NDArray[np.float64], panel: _Panel, height: int, width: int) -> tuple[float, int, int]:
    """How much the panel hides at best, and its left and top there."""
    rows, columns = table.shape[0] - 1, table.shape[1] - 1
    down, across = min(rows, -(-panel.height * rows // height)), min(columns, -(-panel.width * columns // width))
    hidden = table[down:, across:] - table[:-down, across:] - table[down:, :-across] + table[:-down, :-across]
    y, x = np.linspace(0, 1, hidden.shape[0])[:, None], np.linspace(0, 1, hidden.shape[1])
    hidden += (np.minimum(x, 1 - x) + np.minimum(y, 1 - y)) * 60 * down * across  # corners and edges look tidier
    row, column = np.unravel_index(hidden.argmin(), hidden.shape)
    left, top = x[column] * max(0, width - panel.width), y[row, 0] * max(0, height - panel.height)
    return float(hidden[row, column]), round(left), round(top)
