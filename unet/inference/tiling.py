"""Scaled images to batches of equal tiles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from unet.imaging.canvas import scale_boxes
from unet.loading.batching import collate
from unet.model.network import JointUNet
from unet.structures.batch import Batch
from unet.structures.boxes import NO_BOXES, Boxes, box_areas, clip_boxes
from unet.structures.grid import Grid
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Sample

_VISIBLE_SHARE = 0.25  # a tile that shows this much of a given box uses it as context


@dataclass(frozen=True, eq=False)
class PreparedImage:
    """One image on its way through the model."""

    sample: Sample  # scaled, unpadded
    size: Size  # of the original
    given: Boxes | None  # at the original size
    grid: Grid
    source: Any  # the caller's own, to recognise the result by

    @classmethod
    def of(
        cls, sample: Sample, size: Size, given: Boxes | None, preprocessing: Preprocessing, source: Any = None
    ) -> "PreparedImage":
        scaled = sample.image.shape[0], sample.image.shape[1]
        boxes = None if given is None else scale_boxes(given, size, scaled)
        return cls(replace(sample, boxes=boxes), size, given, Grid.over(scaled, preprocessing), source)


class Tile(NamedTuple):
    scene: PreparedImage
    number: int  # in the scene's grid
    sample: Sample
    offset: NDArray[np.float32]  # added to corners in the tile, gives corners in the scene
    given_rows: NDArray[np.intp]  # which of the scene's given boxes the sample holds
    owned: NDArray[np.bool_]  # which of those take their class from this tile

    @property
    def size(self) -> Size:
        return self.sample.image.shape[0], self.sample.image.shape[1]


class TileBatch(NamedTuple):
    tiles: list[Tile]
    batch: Batch


def batch_tiles(
    scenes: Iterable[PreparedImage], model: JointUNet, batch_size: int, with_masks: bool = False
) -> Iterator[TileBatch]:
    """Only tiles of one padded size share a batch, so no image's result depends on its company."""
    waiting: defaultdict[Size, list[Tile]] = defaultdict(list)

    def stack(size: Size) -> TileBatch:
        tiles = waiting.pop(size)
        samples = [tile.sample for tile in tiles]
        return TileBatch(tiles, collate(samples, size, 1, with_masks, model.spec.preprocessing, model.encode_texts))

    for scene in scenes:
        for tile in _cut(scene):
            waiting[scene.grid.tile_size].append(tile)
            if len(waiting[scene.grid.tile_size]) == batch_size:
                yield stack(scene.grid.tile_size)
    for size in list(waiting):
        yield stack(size)


def default_batch_size(preprocessing: Preprocessing, device: torch.device) -> int:
    """A GPU needs many pixels to be kept busy. A CPU is fastest while they fit in its caches."""
    pixels = 2**23 if device.type == "cuda" else 2**18
    return min(max(pixels // (preprocessing.canvas[0] * preprocessing.canvas[1]), 1), 32)


def images_ahead(preprocessing: Preprocessing, batch_size: int) -> int:
    """How many images to decode in advance. One tiled image is large, and fills many batches."""
    return 3 if preprocessing.tiled else 2 * batch_size + 2


def _cut(scene: PreparedImage) -> Iterator[Tile]:
    sample, boxes = scene.sample, scene.sample.boxes or NO_BOXES
    owners, areas = scene.grid.owners(boxes.corners), box_areas(boxes.corners)
    for number, window in enumerate(scene.grid.windows):
        left, top, right, bottom = window
        offset = np.array([left, top, left, top], np.float32)
        inside, crowd = clip_boxes(boxes.corners, window) - offset, clip_boxes(sample.crowd.corners, window) - offset
        rows = np.flatnonzero((owners == number) | (box_areas(inside) > _VISIBLE_SHARE * areas))
        part = Sample(
            sample.id,
            sample.image[top:bottom, left:right],
            None if sample.mask is None else sample.mask[top:bottom, left:right],
            None if sample.boxes is None else boxes.moved(inside).select(rows),
            sample.crowd.moved(crowd).select(box_areas(crowd) > 0),
        )
        yield Tile(scene, number, part, offset, rows, owners[rows] == number)
