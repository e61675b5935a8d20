"""Finding the vectors that point the same way, without comparing every pair of a large set."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # one a row, of length 1 or 0
Indices = NDArray[np.intp]

_MOST_COMPARED = 4096  # vectors that are compared each with each
_CELLS_PER_VECTOR = 3


def nearest(vectors: Vectors, count: int, least: float) -> tuple[Indices, Indices, NDArray[np.float32]]:
    """Each row with up to `count` others and their cosines, if those are above `least`. By row, the nearest first."""
    found = [_nearest_within(vectors, cell, count, least) for cell in _cells(vectors)]
    rows, others, cosines = map(np.concatenate, zip(*found, strict=True))
    once = np.unique(rows * len(vectors) + others, return_index=True)[1]
    order = once[np.lexsort((-cosines[once], rows[once]))]
    kept = order[np.arange(len(order)) - np.searchsorted(rows[order], rows[order]) < count]
    return rows[kept], others[kept], cosines[kept]


def _cells(vectors: Vectors) -> Iterator[Indices]:
    """Overlapping subsets. Each vector joins those of its nearest few pivots, so two close ones meet in some cell."""
    if len(vectors) <= _MOST_COMPARED:
        yield np.arange(len(vectors))
        return
    pivots = vectors[np.linspace(0, len(vectors) - 1, 2 * math.isqrt(len(vectors)), dtype=np.intp)]
    joined = np.empty((len(vectors), _CELLS_PER_VECTOR), np.intp)
    for start in range(0, len(vectors), _MOST_COMPARED):
        cosines = vectors[start : start + _MOST_COMPARED] @ pivots.T
        for best in joined[start : start + _MOST_COMPARED].T:
            best[:] = cosines.argmax(1)
            cosines[np.arange(len(best)), best] = -2
    members = np.argsort(joined, axis=None, kind="stable") // _CELLS_PER_VECTOR
    for cell in np.split(members, np.bincount(joined.ravel()).cumsum()[:-1]):
        yield from (cell[start : start + _MOST_COMPARED] for start in range(0, len(cell), _MOST_COMPARED))


def _nearest_within(
    vectors: Vectors, cell: Indices, count: int, least: float
) -> tuple[Indices, Indices, NDArray[np.float32]]:
    chosen = vectors[cell]
    cosines = chosen @ chosen.T
    np.fill_diagonal(cosines, -1)
    rows = np.flatnonzero(cosines.max(1, initial=-1) > least)
    cosines, count = cosines[rows], min(count, len(cell))
    others = np.argpartition(cosines, -count, axis=1)[:, -count:] if len(rows) else np.empty((0, count), np.intp)
    cosines = np.take_along_axis(cosines, others, 1)
    is_near = cosines > least
    return cell[rows.repeat(count)[is_near.ravel()]], cell[others[is_near]], cosines[is_near]
