"""Blends each box's mask at the model's scale, joins its parts from tiles, and brings it to the original size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.model.task import Merger
from unet.structures.grid import Grid
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import PARTS, Prediction, ScoredBoxes
from unet.structures.preprocessing import Size
from unet.structures.records import Truth
from unet.structures.tiles import PreparedImage, Tile

_FAINTEST_PART = 0.02  # on tiles, a box that scores less than the threshold can still be a part of one that does not
_OUTSIDE = -8.0
_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

Logits = NDArray[np.float32]


class _Part(NamedTuple):
    """One tile's logits for an object, in a window of the scaled image."""

    left: int
    top: int
    shape: Size
    logits: Callable[[], Logits]
    tile: int


class _PendingMask(ObjectMask):
    """Blended when its pixels are first needed, by whichever thread needs them. Validation needs few.

    Until then it holds its image's bases, and perhaps its batch's.
    """

    def __init__(self, image_size: Size, left: int, top: int, shape: Size, logits: Callable[[], Logits]) -> None:
        vars(self).update(image_size=image_size, left=left, top=top, shape=shape, _logits=logits)

    @cached_property
    def edges(self) -> NDArray[np.int32]:
        if (blend := vars(self).get("_logits")) is None:  # another thread has just made them
            return self.edges
        logits = blend()
        edges = ObjectMask.of(logits >= 0, 0, 0, self.shape).edges
        if not len(edges):  # an object is never empty
            edges = ObjectMask.of(logits == logits.max(), 0, 0, self.shape).edges
        vars(self).update(edges=edges, _logits=None)
        return self.edges

    def load(self) -> ObjectMask:
        _ = self.edges
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if (blend := vars(self)["_logits"]) is not None:
            return _PendingMask, (self.image_size, self.left, self.top, self.shape, blend)
        return ObjectMask, (self.image_size, self.left, self.top, self.shape, self.edges)


class InstanceMerger(Merger):
    def __init__(self, image: PreparedImage, threshold: float) -> None:
        self._image = image
        self._least_score = threshold if len(image.grid) == 1 else min(threshold, _FAINTEST_PART)
        # Validation gives the true boxes, whose predicted masks nothing scores.
        self._outlines_given = image.given is not None and not isinstance(image.source, Truth)
        self._found: dict[tuple[int, int], _Part] = {}
        self._given: dict[int, list[_Part]] = defaultdict(list)

    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        scores = decoded.get("found_scores", np.zeros(0))
        found = np.flatnonzero((scores > 0) & (scores >= self._least_score)).tolist()
        given = tile.given_rows.tolist() if self._outlines_given else []
        if not (found or given):
            return
        bases = decoded["object_bases"]
        for row in found:
            region, blend = decoded["found_regions"][row], decoded["found_blends"][row]
            self._found[tile.number, row] = _part(bases, blend, region, tile)
        for row, box in enumerate(given):
            self._given[box].append(_part(bases, decoded["given_blends"][row], decoded["given_regions"][row], tile))

    def finish(self, prediction: Prediction) -> Prediction:
        found, given = prediction.found, prediction.given
        if found is not None:
            parts = found.boxes.extras[PARTS].tolist()
            masks = {each: self._mask([self._found[key] for key in each if key in self._found]) for each in set(parts)}
            found = replace(found, boxes=with_masks(found.boxes, [masks[each] for each in parts]))
        if self._outlines_given and (boxes := self._image.given) is not None:
            given = given or ScoredBoxes(boxes, np.ones(len(boxes), np.float32), np.zeros((len(boxes), 0), np.float32))
            outlined = with_masks(given.boxes, [self._mask(self._given[row]) for row in range(len(boxes))])
            given = replace(given, boxes=outlined)
        return replace(prediction, found=found, given=given)

    def _mask(self, parts: Sequence[_Part]) -> ObjectMask:
        left, top, shape, logits, _ = parts[0] if len(parts) == 1 else _joined(parts, self._image.grid)
        size, scaled = self._image.size, self._image.grid.size
        if size == scaled:
            return _PendingMask(size, left, top, shape, logits)
        (x, width, across), (y, height, down) = (
            _enlarged(start, shape[axis], scaled[axis], size[axis]) for start, axis in ((left, 1), (top, 0))
        )
        matrix = np.array([[across[0], 0, across[1]], [0, down[0], down[1]]])
        return _PendingMask(size, x, y, (height, width), partial(_warped, logits, matrix, width, height))


def _part(bases: Logits, blend: Logits, region: NDArray[np.float32], tile: Tile) -> _Part:
    """`bases` is channels x H x W, and `blend` spans the corners `region` of that tile."""
    x0, y0, x1, y1 = region.tolist()
    height, width = bases.shape[1:]
    left, top = min(max(round(x0), 0), width - 1), min(max(round(y0), 0), height - 1)
    shape = min(max(round(y1), top + 1), height) - top, min(max(round(x1), left + 1), width) - left
    across, down = blend.shape[2] / (x1 - x0), blend.shape[1] / (y1 - y0)
    matrix = [[across, 0, (left + 0.5 - x0) * across - 0.5], [0, down, (top + 0.5 - y0) * down - 0.5]]
    logits: Callable[[], Logits] = partial(_blend, bases, left, top, shape, blend, matrix)
    if len(tile.image.grid) > 1:  # the bases of all the tiles would not fit in memory
        logits = partial(np.asarray, logits())
    return _Part(left + int(tile.offset[0]), top + int(tile.offset[1]), shape, logits, tile.number)


def _blend(bases: Logits, left: int, top: int, shape: Size, blend: Logits, to_blend: list[list[float]]) -> Logits:
    matrix, (height, width) = np.array(to_blend), shape
    window = bases[:, top : top + height, left : left + width]
    logits = _warp(blend[-1], matrix, width, height)
    for basis, weights in zip(window, blend[:-1], strict=True):
        cv2.accumulateProduct(_warp(weights, matrix, width, height), basis, logits)
    return logits


def _joined(parts: Sequence[_Part], grid: Grid) -> _Part:
    top, left = min(part.top for part in parts), min(part.left for part in parts)
    bottom, right = max(part.top + part.shape[0] for part in parts), max(part.left + part.shape[1] for part in parts)
    shape = bottom - top, right - left
    return _Part(left, top, shape, partial(_mean, parts, grid, left, top, shape), -1)


def _mean(parts: Sequence[_Part], grid: Grid, left: int, top: int, shape: Size) -> Logits:
    """Each part counts most where its tile sees best."""
    total, weights = np.full(shape, _OUTSIDE * 1e-9, np.float32), np.full(shape, 1e-9, np.float32)
    for part in parts:
        firsts = (part.top, part.left) - grid.windows[part.tile, 1::-1]
        rows, columns = (
            np.sin(np.pi * (np.arange(length) + first + 0.5) / side).astype(np.float32)
            for length, first, side in zip(part.shape, firsts, grid.tile_size, strict=True)
        )
        y, x, weight = part.top - top, part.left - left, np.outer(rows, columns)
        window = slice(y, y + len(rows)), slice(x, x + len(columns))
        total[window] += part.logits() * weight
        weights[window] += weight
    return total / weights


def _enlarged(start: int, length: int, scaled: int, original: int) -> tuple[int, int, tuple[float, float]]:
    """A window's start and length along an axis of the original, and the line from its pixels back to the window's."""
    step = scaled / original
    first = min(round(start / step), original - 1)
    return first, max(round((start + length) / step) - first, 1), (step, (first + 0.5) * step - 0.5 - start)


def _warped(logits: Callable[[], Logits], matrix: np.ndarray, width: int, height: int) -> Logits:
    return _warp(logits(), matrix, width, height)


def _warp(values: np.ndarray, matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.warpAffine(values, matrix, (width, height), flags=_FLAGS, borderMode=cv2.BORDER_REPLICATE)
