"""Runs the model on batches of tiles and puts each image's prediction together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unet.devices import is_out_of_memory
from unet.errors import RunError
from unet.imaging.canvas import scale_boxes
from unet.inference.tiling import PreparedImage, Tile, TileBatch
from unet.model.network import JointUNet, Outputs
from unet.structures.batch import PADDING, Batch
from unet.structures.boxes import Boxes
from unet.structures.prediction import MaskDetail, Prediction, ScoredBoxes
from unet.structures.spec import ModelSpec
from unet.tasks.finder.decoding import Found, classify, find_boxes
from unet.tasks.finder.merging import merge_tiles
from unet.tasks.masks.merging import MaskBuilder, TileBlender


class Result(NamedTuple):
    scene: PreparedImage
    without_mask: Prediction
    mask: Tensor | None  # still on the device, where validation scores it
    finite: bool

    def prediction(self) -> Prediction:
        return replace(self.without_mask, mask=None if self.mask is None else self.mask.cpu().numpy())


class Step(NamedTuple):
    batch: Batch  # on the device
    outputs: Outputs
    finished: Iterator[Result]  # the images that this batch ends, built one by one; exhaust it before the next step


class Engine:
    """For one pass over some images. The model is fp32, in eval mode, on `device`."""

    def __init__(
        self, model: JointUNet, device: torch.device, threshold: float = 0.0, detail: MaskDetail = MaskDetail.CLASSES
    ) -> None:
        self._model, self._device, self._threshold, self._detail = model, device, threshold, detail
        self._open: dict[PreparedImage, _Assembly] = {}

    def results(self, batches: Iterable[TileBatch]) -> Iterator[Result]:
        """Outside training, where nothing recovers from a failure and the user needs to know its cure."""
        try:
            for batch in batches:
                for result in self.step(batch).finished:
                    if not result.finite:
                        name = result.scene.sample.id
                        raise RunError(f"The model gives NaN or infinity on {name}. Use another checkpoint.")
                    yield result
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(
                f"Out of memory on {self._device}. Lower --batch-size, or choose another --device."
            ) from error

    @torch.inference_mode()
    def step(self, tile_batch: TileBatch) -> Step:
        tiles = tile_batch.tiles
        batch = Batch(*(tensor.to(self._device) for tensor in tile_batch.batch))
        limits = batch.boxes.new_tensor([tile.size[::-1] * 2 for tile in tiles])
        outputs = self._forward(batch, classify_given=any(tile.scene.given is not None for tile in tiles))
        found = None
        if outputs.finder is not None:
            # A faint part of a box can extend a clear part in the next tile.
            threshold = 0.0 if self._model.spec.preprocessing.tiled else self._threshold
            found = find_boxes(self._model, outputs, limits, threshold)
        return Step(batch, outputs, self._assemble(tiles, outputs, found))

    def _forward(self, batch: Batch, classify_given: bool) -> Outputs:
        with _without_kernel_search():
            outputs = self._model.dense(batch.images)
        if not classify_given or self._model.classifier is None:
            return outputs
        logits = classify(self._model, outputs.features, batch.boxes, batch.labels != PADDING, batch.text)
        return outputs._replace(box_logits=logits)

    @torch.inference_mode()
    def _assemble(self, tiles: list[Tile], outputs: Outputs, found: Found | None) -> Iterator[Result]:
        finite = _finite_images(outputs, found).tolist()
        given = None if outputs.box_logits is None else outputs.box_logits.softmax(-1).cpu().numpy()
        boxes = None if found is None else [tensor.cpu().numpy() for tensor in found]
        for row, tile in enumerate(tiles):
            if tile.number == 0:
                self._open[tile.scene] = _Assembly(tile.scene, self._model.spec, self._detail)
            assembly = self._open[tile.scene]
            assembly.finite &= finite[row]
            if outputs.mask_logits is not None:
                assembly.add_mask(tile, outputs.mask_logits[row, :, : tile.size[0], : tile.size[1]])
            if boxes is not None:
                assembly.add_found(tile, *(array[row] for array in boxes))
            if given is not None:
                assembly.add_given(tile, given[row])
            if tile.number == len(tile.scene.grid) - 1:
                yield self._open.pop(tile.scene).finish(self._threshold)


class _Assembly:
    """One image's tiles so far."""

    def __init__(self, scene: PreparedImage, spec: ModelSpec, detail: MaskDetail) -> None:
        self.finite = True
        self._scene, self._spec = scene, spec
        self._masks = MaskBuilder(scene.grid.size, scene.size, detail)
        self._blender = TileBlender(scene.grid) if len(scene.grid) > 1 else None
        self._found: list[ScoredBoxes] = []
        self._given = np.zeros((len(scene.given or ()), len(spec.box_classes)), np.float32)

    def add_mask(self, tile: Tile, logits: Tensor) -> None:
        rows = logits if self._blender is None else self._blender.add(tile.number, logits)
        if rows is not None:
            self._masks.add(rows)

    def add_found(
        self, tile: Tile, corners: NDArray[np.float32], scores: NDArray[np.float32], probabilities: NDArray[np.float32]
    ) -> None:
        real = scores > 0
        labels = probabilities[real].argmax(1) if self._spec.box_classes else None
        boxes = Boxes.of(corners[real] + tile.offset, labels)
        self._found.append(ScoredBoxes(boxes, scores[real], probabilities[real]))

    def add_given(self, tile: Tile, probabilities: NDArray[np.float32]) -> None:
        self._given[tile.given_rows[tile.owned]] = probabilities[: len(tile.owned)][tile.owned]

    def finish(self, threshold: float) -> Result:
        prediction = Prediction(
            self._spec.mask_classes,
            self._spec.box_classes,
            found=self._found_boxes(threshold) if self._spec.finds_boxes else None,
            given=self._given_boxes(),
            mask_confidence=self._masks.confidence,
            mask_probabilities=self._masks.probabilities,
        )
        return Result(self._scene, prediction, self._masks.mask() if self._spec.mask_classes else None, self.finite)

    def _found_boxes(self, threshold: float) -> ScoredBoxes:
        grid = self._scene.grid
        found = (merge_tiles(self._found, grid) if len(grid) > 1 else self._found[0].best_first()).above(threshold)
        found = replace(found, boxes=scale_boxes(found.boxes, grid.size, self._scene.size))
        return found if threshold else found.with_runners_up()

    def _given_boxes(self) -> ScoredBoxes | None:
        if self._scene.given is None or not self._spec.box_classes:
            return None
        return ScoredBoxes(replace(self._scene.given, labels=self._given.argmax(1)), self._given.max(1), self._given)


def _finite_images(outputs: Outputs, found: Found | None) -> Tensor:
    # The features are checked too, because roi_pool hides NaN.
    tensors = [*outputs.features.values(), outputs.mask_logits, outputs.box_logits]
    if outputs.finder is not None and found is not None:
        tensors += [outputs.finder.score_logits, outputs.finder.side_logits, found.scores]
    sums = [tensor.sum(tuple(range(1, tensor.dim()))) for tensor in tensors if tensor is not None]
    return torch.stack(sums).isfinite().all(0)


@contextmanager
def _without_kernel_search() -> Iterator[None]:
    """If training turned cuDNN's search on, each new shape here would cost seconds."""
    searching, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = searching
