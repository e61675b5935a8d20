"""Mask logits to a mask at the original size, a band of rows at a time so that memory stays bounded."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unet.model.task import Merger
from unet.structures.grid import Grid
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Size
from unet.structures.tiles import PreparedImage, Tile

_LOGITS_AT_ONCE = 2**24


class MaskMerger(Merger):
    def __init__(self, image: PreparedImage, detail: MaskDetail) -> None:
        self._builder = MaskBuilder(image.grid.size, image.size, detail)
        self._blender = TileBlender(image.grid) if len(image.grid) > 1 else None

    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        logits = decoded["mask_logits"]
        rows = logits if self._blender is None else self._blender.add(tile.number, logits)
        if rows is not None:
            self._builder.add(rows)

    def finish(self, prediction: Prediction) -> Prediction:
        built = self._builder
        mask: Any = built.mask()  # it stays on the device, where validation scores it
        return replace(prediction, mask=mask, mask_confidence=built.confidence, mask_probabilities=built.probabilities)


class TileBlender:
    """Takes each tile's logits in the grid's order, and gives back the rows that no later tile touches."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._row_weights, self._column_weights = grid.rows.weights(), grid.columns.weights()
        self._band = torch.empty(0)

    def add(self, tile: int, logits: Tensor) -> Tensor | None:
        rows, columns = self._grid.rows, self._grid.columns
        row, column = divmod(tile, len(columns.starts))
        if column == 0:
            carried, self._band = self._band, logits.new_zeros(*logits.shape[:2], columns.length)
            if row:
                self._band[:, : carried.shape[1]] = carried
        weights = torch.from_numpy(np.outer(self._row_weights[row], self._column_weights[column]))
        self._band[:, :, columns.starts[column] : columns.ends[column]].addcmul_(logits, weights.to(logits.device))
        if column < len(columns.starts) - 1:
            return None
        height = np.append(rows.starts, rows.length)[row + 1] - rows.starts[row]
        finished, self._band = self._band[:, :height], self._band[:, height:]
        return finished


class MaskBuilder:
    """Takes the scaled image's logits from top to bottom, resizes them bilinearly and picks each pixel's class."""

    def __init__(self, scaled: Size, size: Size, detail: MaskDetail) -> None:
        self._scaled, self._size, self._detail = scaled, size, detail
        self._received = self._written = 0
        self._last_row = torch.empty(0)
        self._bands: list[Tensor] = []
        self.confidence: np.ndarray | None = None
        self.probabilities: np.ndarray | None = None

    def add(self, logits: Tensor) -> None:
        """`logits` is classes x rows x scaled width."""
        classes, rows, _ = logits.shape
        step = max(_LOGITS_AT_ONCE // (classes * max(self._size[1], self._scaled[1])), 1)
        if self._size == self._scaled:
            for band in logits.split(step, 1):
                self._write(band)
        elif rows == self._scaled[0] and step >= self._size[0]:
            self._write(resize_logits(logits, self._size))
        else:
            self._resize_in_bands(logits, step)

    def mask(self) -> Tensor:
        """uint8, on the model's device."""
        return self._bands[0] if len(self._bands) == 1 else torch.cat(self._bands)

    def _resize_in_bands(self, logits: Tensor, step: int) -> None:
        top = max(self._received - 1, 0)
        if self._received:
            logits = torch.cat([self._last_row, logits], 1)
        self._received, self._last_row = top + logits.shape[1], logits[:, -1:].clone()
        centres = (np.arange(self._written, self._size[0]) + 0.5) * self._scaled[0] / self._size[0] - 0.5
        centres = centres.clip(0, self._scaled[0] - 1)
        ready = torch.from_numpy((centres[centres <= self._received - 1] - top).astype(np.float32)).to(logits.device)
        for start in range(0, len(ready), step):
            rows = ready[start : start + step]
            band = torch.lerp(logits[:, rows.long()], logits[:, rows.ceil().long()], rows.frac()[:, None])
            self._write(resize_logits(band, (len(rows), self._size[1])))

    def _write(self, logits: Tensor) -> None:
        rows = slice(self._written, self._written + logits.shape[1])
        self._written = rows.stop
        self._bands.append(logits.max(0).indices.byte())  # argmax is several times slower on a CPU
        if self._detail >= MaskDetail.CONFIDENCE:
            probabilities = logits.softmax(0)
            if self.confidence is None:
                self.confidence = np.empty(self._size, np.float16)
            self.confidence[rows] = probabilities.amax(0).half().cpu().numpy()
        if self._detail >= MaskDetail.PROBABILITIES:
            if self.probabilities is None:
                self.probabilities = np.empty((len(logits), *self._size), np.float16)
            self.probabilities[:, rows] = probabilities.half().cpu().numpy()


def resize_logits(logits: Tensor, size: Size) -> Tensor:
    return F.interpolate(logits[None], size, mode="bilinear", align_corners=False)[0]
