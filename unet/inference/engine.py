"""Runs the model on batches of tiles and puts each image's prediction together."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unet.devices import is_out_of_memory
from unet.errors import RunError, some
from unet.inference.runner import Decoded, Runner
from unet.inference.tiling import TileBatch
from unet.model.task import Axes, Merger
from unet.structures.batch import Tensors
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.tiles import PreparedImage, Tile

_TURNS: dict[torch.device, threading.Lock] = {}


class Result(NamedTuple):
    image: PreparedImage
    on_device: Prediction  # its large arrays are still tensors, which validation scores where they are

    def prediction(self) -> Prediction:
        arrays: Any = {
            name: each.cpu().numpy() for name, each in vars(self.on_device).items() if isinstance(each, Tensor)
        }
        return replace(self.on_device, **arrays)


class DecodedBatch(NamedTuple):
    decoded: Decoded
    finite: bool
    finished: Iterator[Result]  # the images that this batch ends, built one by one; exhaust it before the next step


class Engine:
    """For one pass over some images."""

    def __init__(self, runner: Runner, threshold: float = 0.0, detail: MaskDetail = MaskDetail.CLASSES) -> None:
        self._run, self._model, self._threshold, self._detail = runner, runner.model, threshold, detail
        self._open: dict[PreparedImage, list[Merger]] = {}

    def results(self, batches: Iterable[TileBatch]) -> Iterator[Result]:
        """Outside training, where nothing recovers from a failure and the user needs to know its cure."""
        try:
            for batch in batches:
                finite, finished = self.step(batch)[1:]
                if not finite:
                    names = some(list(dict.fromkeys(tile.sample.id for tile in batch.tiles)))
                    raise RunError(f"The model gives NaN or infinity on {names}. Use another checkpoint.")
                yield from finished
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(
                f"Out of memory on {self._run.device}. Lower --batch-size, or choose another --device."
            ) from error

    def step(self, tile_batch: TileBatch) -> DecodedBatch:
        tiles, batch = tile_batch
        limits = batch.boxes.new_tensor([tile.size[::-1] * 2 for tile in tiles])
        # A faint part of a box can extend a clear part in the next tile.
        is_tiled = self._model.spec.preprocessing.tiled or any(len(tile.image.grid) > 1 for tile in tiles)
        decoded = self._run(batch, limits, 0.0 if is_tiled else self._threshold)
        return DecodedBatch(decoded, decoded.finite, self._merge(tiles, decoded.tensors))

    @torch.inference_mode()
    def _merge(self, tiles: list[Tile], decoded: Tensors) -> Iterator[Result]:
        spec, axes = self._model.spec, self._model.output_axes
        widened = {name: each.float() if each.is_floating_point() else each for name, each in decoded.items()}
        outputs = {name: each if "height" in axes[name] else each.cpu().numpy() for name, each in widened.items()}
        for row, tile in enumerate(tiles):
            if tile.number == 0:
                options = spec, tile.image, self._threshold, self._detail
                self._open[tile.image] = [task.build_merger(*options) for task in self._model.tasks]
            sizes = {"height": tile.size[0], "width": tile.size[1], "given": len(tile.given_rows)}
            own = {name: unpadded(values[row], axes[name], sizes) for name, values in outputs.items()}
            for merger in self._open[tile.image]:
                merger.add(tile, own)
            if tile.number == len(tile.image.grid) - 1:
                prediction = Prediction(
                    spec.mask_classes, spec.box_classes, size=tile.image.size, category_ids=spec.category_ids
                )
                for merger in self._open.pop(tile.image):
                    prediction = merger.finish(prediction)
                yield Result(tile.image, prediction)


def in_turns[Item](items: Iterator[Item], device: torch.device) -> Iterator[Item]:
    """Makes each item while no other thread uses the device. Their memory would add up, and MPS allows only one."""
    turn = _TURNS.setdefault(device, threading.Lock())
    while True:
        with turn:
            item = next(items, None)
        if item is None:
            return
        yield item


def unpadded(values: Any, axes: Axes, sizes: dict[Any, Any]) -> Any:
    """One image's output, cut to `sizes` along the axes of those names."""
    return values[tuple(slice(sizes.get(axis)) for axis in axes)]
