"""Runs the model on batches of tiles and puts each image's prediction together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unet.devices import is_out_of_memory
from unet.errors import RunError, some
from unet.inference.runner import Decoded, Runner
from unet.inference.tiling import TileBatch, filled
from unet.model.task import Axes, Merger
from unet.structures.batch import Tensors
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.tiles import PreparedImage, Tile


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
    finished: Iterator[Result]  # the images that this batch ends, built one by one; exhaust it before the next one's

    @property
    def finite(self) -> bool:
        return self.decoded.finite


class Engine:
    """For one pass over some images."""

    def __init__(self, runner: Runner, threshold: float = 0.0, detail: MaskDetail = MaskDetail.CLASSES) -> None:
        self._run, self._model, self._threshold, self._detail = runner, runner.model, threshold, detail
        self.device = runner.device
        self._open: dict[PreparedImage, list[Merger]] = {}

    def results(self, batches: Iterable[TileBatch]) -> Iterator[Result]:
        with self.explaining_failures():
            for batch in batches:
                yield from self.checked_step(batch).finished

    def checked_step(self, batch: TileBatch) -> DecodedBatch:
        with self.explaining_failures():
            step = self.step(batch)
        if not step.finite:
            names = some(list(dict.fromkeys(tile.sample.id for tile in batch.tiles)))
            raise RunError(f"The model gives NaN or infinity on {names}. Use another checkpoint.")
        return step

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Outside training, where nothing recovers from a failure and the user needs to know its cure."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(
                f"Out of memory on {self.device}. Lower --batch-size, or choose another --device."
            ) from error

    def step(self, tile_batch: TileBatch) -> DecodedBatch:
        tiles, batch = tile_batch
        limits = batch.boxes.new_tensor([tile.size[::-1] * 2 for tile in filled(tiles, len(batch.images))])
        # A faint part of a box can extend a clear part in the next tile.
        is_tiled = self._model.spec.preprocessing.tiled or any(len(tile.image.grid) > 1 for tile in tiles)
        decoded = self._run(batch, limits, 0.0 if is_tiled else self._threshold)
        return DecodedBatch(decoded, self._merge(tiles, decoded.tensors))

    @torch.inference_mode()
    def _merge(self, tiles: list[Tile], decoded: Tensors) -> Iterator[Result]:
        spec, axes = self._model.spec, self._model.output_axes
        outputs = {name: each if "height" in axes[name] else _as_array(each) for name, each in decoded.items()}
        for row, tile in enumerate(tiles):
            if tile.number == 0:
                options = spec, tile.image, self._threshold, self._detail
                self._open[tile.image] = [task.build_merger(*options) for task in self._model.tasks]
            sizes = {"height": tile.size[0], "width": tile.size[1], "given": len(tile.given_rows)}
            own = {name: unpadded(values, axes[name], sizes, row) for name, values in outputs.items()}
            for merger in self._open[tile.image]:
                merger.add(tile, own)
            if tile.number == len(tile.image.grid) - 1:
                prediction = Prediction(
                    spec.mask_classes, spec.box_classes, size=tile.image.size, category_ids=spec.category_ids
                )
                for merger in self._open.pop(tile.image):
                    prediction = merger.finish(prediction)
                yield Result(tile.image, prediction)


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()


def unpadded(values: Any, axes: Axes, sizes: dict[Any, Any], rows: int | slice) -> Any:
    """Those rows of a batch's output, cut to `sizes` along the axes of those names."""
    return values[(rows, *[slice(sizes.get(axis)) for axis in axes])]
