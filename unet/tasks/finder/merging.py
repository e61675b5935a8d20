"""Joins the boxes that overlapping tiles found, so that each object comes back once and whole."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.model.task import Merger
from unet.structures.boxes import Boxes, box_areas, box_iou, clip_boxes, scale_boxes
from unet.structures.grid import Grid
from unet.structures.prediction import PARTS, Prediction, ScoredBoxes
from unet.structures.tiles import PreparedImage, Tile

_SAME_OBJECT_IOU = 0.5
_TRUSTED_DEPTH = 32  # a side this many pixels inside its tile was not cut by the tile's edge


class FoundMerger(Merger):
    def __init__(self, image: PreparedImage, threshold: float) -> None:
        self._image, self._threshold = image, threshold
        self._tiles: list[ScoredBoxes] = []

    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        scores, is_whole = decoded["found_scores"], len(self._image.grid) == 1
        # On tiles, a faint part of a box can extend a clear one.
        rows = np.flatnonzero((scores > 0) & (scores >= (self._threshold if is_whole else 0)))
        if is_whole:
            rows = rows[np.argsort(-scores[rows], kind="stable")]
        probabilities = decoded.get("found_probabilities", np.zeros((len(scores), 0), np.float32))[rows]
        labels = probabilities.argmax(1) if probabilities.size else None
        parts = np.fromiter((((tile.number, row),) for row in rows.tolist()), object)
        boxes = Boxes.of(decoded["found_boxes"][rows] + tile.offset, labels, (), **{PARTS: parts})
        self._tiles.append(ScoredBoxes(boxes, scores[rows], probabilities))

    def finish(self, prediction: Prediction) -> Prediction:
        grid = self._image.grid
        found = merge_tiles(self._tiles, grid).above(self._threshold) if len(grid) > 1 else self._tiles[0]
        found = replace(found, boxes=scale_boxes(found.boxes, grid.size, self._image.size))
        return replace(prediction, found=found if self._threshold else found.with_runners_up())


def merge_tiles(found: Sequence[ScoredBoxes], grid: Grid) -> ScoredBoxes:
    """`found` has each tile's boxes, in the coordinates of the whole scaled image."""
    tiles = np.repeat(np.arange(len(found)), [len(part.scores) for part in found])
    boxes = Boxes.concatenate([part.boxes for part in found])
    corners, scores = boxes.corners, np.concatenate([part.scores for part in found])
    probabilities = np.concatenate([part.probabilities for part in found])

    objects = _group(_links(corners, scores, tiles, grid), tiles)
    trust = scores[:, None] * (_depths(corners, tiles, grid).clip(0, _TRUSTED_DEPTH) + 0.5)
    sides = np.stack([corners[_best_per_object(objects, trust[:, side]), side] for side in range(4)], 1)
    merged = np.sort(sides.reshape(-1, 2, 2), 1).reshape(-1, 4)
    # A scrap at a tile's edge, which the tile with the better view did not confirm, is no object.
    confirmed = np.unique(objects[grid.owners(merged)[objects] == tiles])
    best = _best_per_object(objects, scores * box_areas(corners))[confirmed]
    kept = boxes.select(best).moved(merged[confirmed])
    if PARTS in boxes.extras:
        parts = np.fromiter((() for _ in merged), object)
        np.add.at(parts, objects, boxes.extras[PARTS])
        kept = replace(kept, extras={**kept.extras, PARTS: parts[confirmed]})
    return ScoredBoxes(kept, scores[best], probabilities[best]).best_first()


def _links(
    corners: NDArray[np.float32], scores: NDArray[np.float32], tiles: NDArray[np.intp], grid: Grid
) -> list[tuple[int, int]]:
    """Pairs of boxes that agree on the area that both their tiles see, the surest first."""
    windows = grid.windows
    bounds = np.searchsorted(tiles, np.arange(len(grid) + 1))
    links = []
    for first, window in enumerate(windows):
        shared = clip_boxes(windows.astype(np.float32), window)
        for second in first + 1 + np.flatnonzero(box_areas(shared[first + 1 :])):
            views = (clip_boxes(corners[bounds[tile] : bounds[tile + 1]], shared[second]) for tile in (first, second))
            iou = box_iou(next(views), next(views))
            for row, column in np.argwhere(iou > _SAME_OBJECT_IOU):
                a, b = int(bounds[first] + row), int(bounds[second] + column)
                links.append((scores[a] * scores[b] * iou[row, column], a, b))
    return [(a, b) for _, a, b in sorted(links, reverse=True)]


def _group(links: list[tuple[int, int]], tiles: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each box's object, numbered from 0. What one tile told apart stays apart."""
    objects = np.arange(len(tiles))
    members = [{tile: box} for box, tile in enumerate(tiles.tolist())]
    for a, b in links:
        kept, joined = members[objects[a]], members[objects[b]]
        if kept.keys().isdisjoint(joined):
            kept.update(joined)
            objects[list(joined.values())] = objects[a]
    return np.unique(objects, return_inverse=True)[1]


def _depths(corners: NDArray[np.float32], tiles: NDArray[np.intp], grid: Grid) -> NDArray[np.float64]:
    """How far each side lies from its tile's edges. The image's own border cuts nothing."""
    height, width = grid.size
    edges = np.where(grid.windows == (0, 0, width, height), (-np.inf, -np.inf, np.inf, np.inf), grid.windows)[tiles]
    return np.minimum(corners - edges[:, [0, 1, 0, 1]], edges[:, [2, 3, 2, 3]] - corners)


def _best_per_object(objects: NDArray[np.intp], merit: NDArray[np.floating]) -> NDArray[np.intp]:
    order = np.argsort(-merit, kind="stable")
    return order[np.unique(objects[order], return_index=True)[1]]
