"""Blends each box's mask at the model's scale, joins its parts from tiles, and brings it to the original size."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.model.task import Merger
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import PARTS, Prediction, ScoredBoxes
from unet.structures.records import Truth
from unet.structures.tiles import PreparedImage, Tile

_FAINTEST_PART = 0.02  # on tiles, a box that scores less than the threshold can still be a part of one that does not
_OUTSIDE = -8.0
_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class _Part(NamedTuple):
    """One tile's logits for an object, in a window of the scaled image."""

    left: int
    top: int
    logits: NDArray[np.float32]
    tile: int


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
        bases = decoded["object_bases"].permute(1, 2, 0).contiguous().cpu().numpy()
        for row in found:
            region, blend = decoded["found_regions"][row], decoded["found_blends"][row]
            self._found[tile.number, row] = _blend(bases, blend, region, tile)
        for row, box in enumerate(given):
            self._given[box].append(_blend(bases, decoded["given_blends"][row], decoded["given_regions"][row], tile))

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
        left, top, logits, _ = parts[0] if len(parts) == 1 else self._joined(parts)
        size, scaled = self._image.size, self._image.grid.size
        if size != scaled:
            (x, width, across), (y, height, down) = (
                _enlarged(start, logits.shape[axis], scaled[axis], size[axis]) for start, axis in ((left, 1), (top, 0))
            )
            matrix = np.array([[across[0], 0, across[1]], [0, down[0], down[1]]])
            left, top, logits = x, y, _warp(logits, matrix, width, height)
        return ObjectMask.of(logits >= min(0.0, float(logits.max())), left, top, size)  # never empty

    def _joined(self, parts: Sequence[_Part]) -> _Part:
        """The mean of the parts, each counting most where its tile sees best."""
        starts = np.array([(part.top, part.left) for part in parts])
        origin = starts.min(0)
        shape = (starts + [part.logits.shape for part in parts]).max(0) - origin
        total, weights = np.full(shape, _OUTSIDE * 1e-9, np.float32), np.full(shape, 1e-9, np.float32)
        for part, start in zip(parts, starts, strict=True):
            corner, tile = self._image.grid.windows[part.tile, 1::-1], self._image.grid.tile_size
            rows, columns = (
                np.sin(np.pi * (np.arange(length) + first + 0.5) / side)
                for length, first, side in zip(part.logits.shape, start - corner, tile, strict=True)
            )
            (top, left), weight = start - origin, np.outer(rows, columns)
            window = slice(top, top + len(rows)), slice(left, left + len(columns))
            total[window] += part.logits * weight
            weights[window] += weight
        return _Part(int(origin[1]), int(origin[0]), total / weights, -1)


def _blend(bases: NDArray[np.float32], blend: NDArray[np.float32], region: NDArray[np.float32], tile: Tile) -> _Part:
    """`bases` is H x W x channels, and `blend` spans the corners `region` of that tile."""
    x0, y0, x1, y1 = region.tolist()
    height, width = bases.shape[:2]
    left, top = min(max(round(x0), 0), width - 1), min(max(round(y0), 0), height - 1)
    window = bases[top : max(round(y1), top + 1), left : max(round(x1), left + 1)]
    across, down = blend.shape[2] / (x1 - x0), blend.shape[1] / (y1 - y0)
    matrix = np.array([[across, 0, (left + 0.5 - x0) * across - 0.5], [0, down, (top + 0.5 - y0) * down - 0.5]])
    weights = _warp(np.ascontiguousarray(blend.transpose(1, 2, 0)), matrix, window.shape[1], window.shape[0])
    logits = weights[..., -1].copy()
    for channel in range(bases.shape[2]):
        logits += weights[..., channel] * window[..., channel]
    return _Part(left + int(tile.offset[0]), top + int(tile.offset[1]), logits, tile.number)


def _enlarged(start: int, length: int, scaled: int, original: int) -> tuple[int, int, tuple[float, float]]:
    """A window's start and length along an axis of the original, and the line from its pixels back to the window's."""
    step = scaled / original
    first = min(round(start / step), original - 1)
    return first, max(round((start + length) / step) - first, 1), (step, (first + 0.5) * step - 0.5 - start)


def _warp(values: np.ndarray, matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.warpAffine(values, matrix, (width, height), flags=_FLAGS, borderMode=cv2.BORDER_REPLICATE)
