"""Which found boxes hit a true box, by COCO's rules."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import Boxes, box_iou

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_ROWS_AT_ONCE = 1024  # bounds the IoU matrix of a scan with tens of thousands of boxes


# The IoU of every pair of two sets of boxes, and whether the second are crowds.
Overlap = Callable[[Boxes, Boxes, bool], NDArray[np.float64]]


class Matches(NamedTuple):
    """Both are IoU thresholds x found boxes."""

    partners: NDArray[np.int64]  # the row of the true box that each hits, or -1
    ignored: NDArray[np.bool_]  # hit nothing, but lie in a crowd region


class _Pairs(NamedTuple):
    found: NDArray[np.int64]
    truth: NDArray[np.int64]
    iou: NDArray[np.float64]


def box_overlap(first: Boxes, second: Boxes, is_crowd: bool) -> NDArray[np.float64]:
    return box_iou(first.corners, second.corners, is_crowd)


def match_boxes(found: Boxes, truth: Boxes, crowd: Boxes, overlap: Overlap = box_overlap) -> Matches:
    """Each of `found`, which is sorted best first, takes the free true box of its class that it overlaps most."""
    partners = _greedy_partners(_close_pairs(found, truth, overlap, is_crowd=False), len(found), len(truth))
    in_crowd = np.zeros(len(found))
    pairs = _close_pairs(found, crowd, overlap, is_crowd=True)
    np.maximum.at(in_crowd, pairs.found, pairs.iou)
    return Matches(partners, (partners < 0) & (in_crowd >= IOU_THRESHOLDS[:, None]))


def _close_pairs(found: Boxes, truth: Boxes, overlap: Overlap, is_crowd: bool) -> _Pairs:
    parts = []
    for start in range(0, max(len(found), 1), _ROWS_AT_ONCE):
        iou = overlap(found.select(np.arange(len(found))[start : start + _ROWS_AT_ONCE]), truth, is_crowd)
        rows, columns = np.nonzero(iou >= IOU_THRESHOLDS[0])
        same = found.labels[rows + start] == truth.labels[columns]
        parts.append((rows[same] + start, columns[same], iou[rows, columns][same]))
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _greedy_partners(pairs: _Pairs, found_count: int, truth_count: int) -> NDArray[np.int64]:
    """The result of taking the pairs one by one, reached in a few rounds over all thresholds at once."""
    order = np.lexsort((-pairs.truth, -pairs.iou, pairs.found))  # COCO gives a tie to the later true box
    level, pair = np.nonzero(pairs.iou[order] >= IOU_THRESHOLDS[:, None])
    found = level * found_count + pairs.found[order][pair]
    truth = level * truth_count + pairs.truth[order][pair]
    partners = np.full(len(IOU_THRESHOLDS) * found_count, -1)
    taken = np.zeros(len(IOU_THRESHOLDS) * truth_count, bool)
    while len(found):
        # A pair is settled when no earlier pair wants either of its boxes.
        settled = _first_of_its_value(found) & _first_of_its_value(truth)
        partners[found[settled]], taken[truth[settled]] = truth[settled] % truth_count, True
        is_open = (partners[found] < 0) & ~taken[truth]
        found, truth = found[is_open], truth[is_open]
    return partners.reshape(len(IOU_THRESHOLDS), found_count)


def _first_of_its_value(values: NDArray[np.int64]) -> NDArray[np.bool_]:
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first
