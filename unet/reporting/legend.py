"""A key to an overlay's colours, as a strip along its bottom edge."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.reporting.captions import Picture, line_height, paint, shortened, text_ink


class Entry(NamedTuple):
    name: str
    colour: NDArray[np.uint8]
    filled: bool = False  # a mask class; box classes are outlined


def with_legend(picture: Picture, entries: Sequence[Entry], size: int, keep_size: bool) -> Picture:
    """The picture with a strip below it, or, to `keep_size`, painted in place over its bottom left corner."""
    height, width = picture.shape[:2]
    if not entries or width < 10 * size or (keep_size and height < 4 * _row_height(size)):
        return picture
    rows = _rows(entries, size, width, most_rows=max(1, height // 6 // _row_height(size)))
    top = height - len(rows) * _row_height(size)
    if not keep_size:
        top, picture = height, np.pad(picture, ((0, height - top), (0, 0), (0, 0)), constant_values=255)
    for row in rows:
        picture[top : top + len(row), : row.shape[1]] = row
        top += len(row)
    return picture


def _rows(entries: Sequence[Entry], size: int, width: int, most_rows: int) -> list[Picture]:
    """Fills rows from left to right. If they run out, the last ends with how many entries are left out."""
    rows: list[list[Picture]] = [[]]
    for index, entry in enumerate(entries):
        item = _item(entry.name, tuple(entry.colour.tolist()), entry.filled, size, width - 6 * size)
        is_last_row = len(rows) == most_rows
        room = width - sum(each.shape[1] for each in rows[-1]) - (4 * size if is_last_row else 0)
        if item.shape[1] <= room:
            rows[-1].append(item)
        elif is_last_row:
            rows[-1].append(_label(f"+{len(entries) - index}", size, size // 3, 3 * size))
            break
        else:
            rows.append([item])
    return [np.hstack(row)[:, :width] for row in rows]


@lru_cache(maxsize=256)
def _item(name: str, colour: tuple[int, ...], filled: bool, size: int, widest: int) -> Picture:
    item = _label(shortened(name), size, size // 3 + line_height(size), widest)
    top, rim = (len(item) - size) // 2, max(2, size // 6)
    swatch = item[top : top + size, size // 3 : size // 3 + size]
    swatch[:] = colour
    if not filled:
        swatch[rim:-rim, rim:-rim] = 255
    return item


def _label(text: str, size: int, indent: int, widest: int) -> Picture:
    ink = text_ink(text, size, widest)
    label = np.full((_row_height(size), indent + ink.shape[1] + size // 3, 3), 255, np.uint8)
    paint(label, ink, indent, size // 6)
    return label


def _row_height(size: int) -> int:
    return line_height(size) + size // 3
