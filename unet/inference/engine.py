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
from unet.inference.joining import Answer, DeviceMerger, Joiner, finished
from unet.inference.runner import Decoded, Runner
from unet.inference.tiling import TileBatch, filled
from unet.model.task import Merger
from unet.structures.batch import Tensors
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.tiles import PreparedImage, Tile

_LEAST_PINNED = 2**18  # values. CUDA copies to pinned memory several times as fast


class Result(NamedTuple):
    image: PreparedImage
    answer: Answer

    @property
    def on_device(self) -> Prediction:
        """Its large arrays are still tensors, which validation scores where they are."""
        return self.answer.completed(self.image)

    def on_host(self) -> Answer:
        started, rest = self.answer
        arrays: Any = {name: each.cpu().numpy() for name, each in vars(started).items() if isinstance(each, Tensor)}
        return Answer(replace(started, **arrays), rest)

    def prediction(self) -> Prediction:
        return self.on_host().alone().completed(self.image)


class DecodedBatch(NamedTuple):
    decoded: Decoded
    finished: Iterator[Result]  # the images that this batch ends, built one by one; exhaust it before the next one's

    @property
    def finite(self) -> bool:
        return self.decoded.finite


class Engine:
    """For one pass over some images."""

    def __init__(self, runner: Runner, threshold: float = 0.0, detail: MaskDetail = MaskDetail.CLASSES) -> None:
        self._run, self._model, self._threshold = runner, runner.model, threshold
        self.device = runner.device
        self._all = Joiner(self._model.spec, self._model.tasks, threshold, detail)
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
        spec, (on_device, on_host) = self._model.spec, self._joiners(tiles[0].image)
        arrays = {name: _as_array(decoded[name]) for name in on_host.axes}
        outputs = decoded | arrays
        for row, tile in enumerate(tiles):
            image = tile.image
            # Only the outputs of one tile can wait: those of many would not fit in memory.
            joiner, rest = (on_device, (on_host, arrays, row)) if len(image.grid) == 1 else (self._all, None)
            if tile.number == 0:
                self._open[image] = joiner.start(image)
            joiner.add(self._open[image], tile, outputs, row)
            if tile.number == len(image.grid) - 1:
                empty = Prediction(spec.mask_classes, spec.box_classes, size=image.size, category_ids=spec.category_ids)
                yield Result(image, Answer(finished(self._open.pop(image), empty), rest))

    def _joiners(self, image: PreparedImage) -> tuple[Joiner, Joiner]:
        """Of the tasks that merge on the device, and of the others."""
        tasks = list(zip(self._all.tasks, self._all.start(image), strict=True))
        on_device = [task for task, merger in tasks if isinstance(merger, DeviceMerger)]
        others = [task for task, merger in tasks if not isinstance(merger, DeviceMerger)]
        return replace(self._all, tasks=on_device), replace(self._all, tasks=others)


def _as_array(tensor: Tensor) -> np.ndarray:
    tensor = (tensor.float() if tensor.is_floating_point() else tensor).contiguous()  # or the CPU would convert it
    if tensor.is_cuda and tensor.numel() >= _LEAST_PINNED:
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor).numpy()
    return tensor.cpu().numpy()
