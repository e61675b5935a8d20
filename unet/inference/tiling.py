"""Scaled images to batches of equal tiles."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from unet.model.network import JointUNet
from unet.model.task import collator_for
from unet.parallel import in_chunks
from unet.structures.batch import Batch
from unet.structures.boxes import NO_BOXES, box_areas, clip_boxes
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Sample
from unet.structures.tiles import PreparedImage, Tile

_VISIBLE_SHARE = 0.25  # a tile that shows this much of a given box uses it as context
_GROUP_PIXELS = 2**24  # at the images' original size, roughly
_NO_ROWS, _NONE_OWNED = np.zeros(0, np.intp), np.zeros(0, bool)


class TileBatch(NamedTuple):
    tiles: list[Tile]
    batch: Batch


def batch_tiles(
    images: Iterable[PreparedImage],
    model: JointUNet,
    batch_size: int,
    with_targets: bool = False,
    for_gpu: bool = False,
) -> Iterator[TileBatch]:
    """Only tiles of one padded size share a batch, so no image's result depends on its company.

    `for_gpu` pins the images, and fills a batch up to a power of two, as each new shape is slow at first.
    """
    waiting: defaultdict[Size, list[Tile]] = defaultdict(list)
    collate = collator_for(model.spec, model.tasks if with_targets else (), model.encode_texts)

    def stack(size: Size) -> TileBatch:
        tiles = waiting.pop(size)
        rows = min(1 << (len(tiles) - 1).bit_length(), batch_size) if for_gpu else len(tiles)
        samples = [tile.sample for tile in filled(tiles, rows)]
        return TileBatch(tiles, collate(samples, size, bucket=int(with_targets), pinned=for_gpu))

    for image in images:
        for tile in tiles_of(image):
            waiting[image.grid.tile_size].append(tile)
            if len(waiting[image.grid.tile_size]) == batch_size:
                yield stack(image.grid.tile_size)
    for size in list(waiting):
        yield stack(size)


def filled(tiles: list[Tile], rows: int) -> list[Tile]:
    """The tile in each row of their batch."""
    return tiles + tiles[-1:] * (rows - len(tiles))


def in_groups[Item](
    items: Iterable[Item], tiles: int, image_of: Callable[[Item], PreparedImage | None]
) -> Iterator[list[Item]]:
    """Runs of images that fill a batch. One of a rare shape would otherwise wait for company, and hold up the rest.

    An image counts as at least as many tiles as its size warrants, because a group's masks are in memory together.
    """

    def weight(item: Item) -> int:
        if (image := image_of(item)) is None:
            return 0
        return max(len(image.grid), math.prod(image.size) * tiles // _GROUP_PIXELS)

    return in_chunks(items, lambda _: tiles, weight)


def default_batch_size(preprocessing: Preprocessing, device: torch.device) -> int:
    """A GPU needs many pixels to be kept busy. A CPU is fastest while they fit in its caches."""
    pixels = 2**23 if device.type == "cuda" else 2**18
    return min(max(pixels // (preprocessing.canvas[0] * preprocessing.canvas[1]), 1), 32)


def images_ahead(preprocessing: Preprocessing, batch_size: int) -> int:
    """How many images to decode in advance. One tiled image is large, and fills many batches."""
    return 3 if preprocessing.tiled else 2 * batch_size + 2


def tiles_of(image: PreparedImage) -> Iterator[Tile]:
    sample, boxes = image.sample, image.sample.boxes or NO_BOXES
    if sample.boxes is None and sample.mask is None and not sample.crowd:  # the geometry would cost more than the model
        for number, (left, top, right, bottom) in enumerate(image.grid.windows.tolist()):
            part = Sample(sample.id, sample.image[top:bottom, left:right])
            yield Tile(image, number, part, np.array([left, top, left, top], np.float32), _NO_ROWS, _NONE_OWNED)
        return
    owners, areas = image.grid.owners(boxes.corners), box_areas(boxes.corners)
    for number, window in enumerate(image.grid.windows):
        left, top, right, bottom = window
        offset = np.array([left, top, left, top], np.float32)
        inside, crowd = clip_boxes(boxes.corners, window), clip_boxes(sample.crowd.corners, window)
        rows = np.flatnonzero((owners == number) | (box_areas(inside) > _VISIBLE_SHARE * areas))
        part = Sample(
            sample.id,
            sample.image[top:bottom, left:right],
            None if sample.mask is None else sample.mask[top:bottom, left:right],
            None if sample.boxes is None else boxes.moved(inside).select(rows).shifted(-left, -top),
            sample.crowd.moved(crowd).select(box_areas(crowd) > 0).shifted(-left, -top),
        )
        yield Tile(image, number, part, offset, rows, owners[rows] == number)
