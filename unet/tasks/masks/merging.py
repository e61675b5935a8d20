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
_PRUNED_ZOOM = 3  # from which it pays to enlarge only the classes that can win
_ROUNDING = 1e-3


class MaskMerger(Merger):
    def __init__(self, image: PreparedImage, detail: MaskDetail) -> None:
        self._builder = MaskBuilder(image.grid.size, image.size, detail)
        self._blender = TileBlender(image.grid) if len(image.grid) > 1 else None

    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        logits = decoded["mask_logits"]
        rows = logits if self._blender is None else self._blender.add(tile.number, logits.float())
        if rows is not None:
            self._builder.add(rows)

    def finish(self, prediction: Prediction) -> Prediction:
        built = self._builder
        mask: Any = built.mask()  # it stays on the device, where validation scores it
        return replace(prediction, mask=mask, mask_confidence=built.confidence, mask_probabilities=built.probabilities)


class TileBlender:
    """Takes each tile's logits in the grid's order, and gives back the rows that no later tile touches.

    The next tile overwrites those.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._row_weights, self._column_weights = grid.rows.weights(), grid.columns.weights()
        self._band = torch.empty(0)

    def add(self, tile: int, logits: Tensor) -> Tensor | None:
        rows, columns = self._grid.rows, self._grid.columns
        row, column = divmod(tile, len(columns.starts))
        if column == 0:
            self._start_row(row, logits)
        weights = torch.from_numpy(np.outer(self._row_weights[row], self._column_weights[column]))
        window = self._band[:, : logits.shape[1], columns.starts[column] : columns.ends[column]]
        window.addcmul_(logits, weights.to(logits.device))
        if column < len(columns.starts) - 1:
            return None
        height = np.append(rows.starts, rows.length)[row + 1] - rows.starts[row]
        return self._band[:, :height]

    def _start_row(self, row: int, logits: Tensor) -> None:
        """One band serves all the rows of tiles. It has the logits' layout, or adding them would be far slower."""
        rows, classes = self._grid.rows, len(logits)
        if row:
            start, end = rows.starts[row] - rows.starts[row - 1], rows.ends[row - 1] - rows.starts[row - 1]
            self._band[:, : end - start] = self._band[:, start:end].clone()
            self._band[:, end - start :] = 0
        elif logits.stride(0) == 1:
            self._band = logits.new_zeros(logits.shape[1], self._grid.size[1], classes).permute(2, 0, 1)
        else:
            self._band = logits.new_zeros(classes, logits.shape[1], self._grid.size[1])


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
            for band in logits.split(step, 1) if step < rows else [logits]:
                self._write(band)
        elif rows == self._scaled[0] and step >= self._size[0]:
            self._write(resize_logits(logits.float(), self._size))
        else:
            self._resize_in_bands(logits.float(), step)

    def mask(self) -> Tensor:
        """uint8, on the model's device."""
        return self._bands[0] if len(self._bands) == 1 else torch.cat(self._bands)

    def _resize_in_bands(self, logits: Tensor, step: int) -> None:
        if self._received:  # the rows between two bands
            self._resize_rows(torch.cat([self._last_row, logits[:, :1]], 1), self._received - 1, step)
        self._resize_rows(logits, self._received, step)
        self._received, self._last_row = self._received + logits.shape[1], logits[:, -1:].clone()

    def _resize_rows(self, logits: Tensor, top: int, step: int) -> None:
        """Writes every row of the mask that these logits, which start at row `top`, complete."""
        centres = (np.arange(self._written, self._size[0]) + 0.5) * self._scaled[0] / self._size[0] - 0.5
        centres = centres.clip(0, self._scaled[0] - 1)
        ready = torch.from_numpy((centres[centres <= top + logits.shape[1] - 1] - top).astype(np.float32)).to(
            logits.device
        )
        # A GPU would lose more by waiting for the choice.
        prunes = (
            self._detail == MaskDetail.CLASSES and logits.is_cpu and self._size[1] >= _PRUNED_ZOOM * self._scaled[1]
        )
        for start in range(0, len(ready), step):
            rows = ready[start : start + step]
            classes = _contenders(logits[:, int(rows[0]) : int(rows[-1].ceil()) + 1]) if prunes else None
            above, below = (_rows_of(logits, each.long()) for each in (rows, rows.ceil()))
            if classes is not None:
                above, below = above[classes], below[classes]
            band = torch.lerp(above, below, rows.frac()[:, None])
            self._write(resize_logits(band, (len(rows), self._size[1])), classes)

    def _write(self, logits: Tensor, classes: Tensor | None = None) -> None:
        """`logits` may be of some `classes` only."""
        rows = slice(self._written, self._written + logits.shape[1])
        self._written = rows.stop
        best = logits.max(0).indices  # argmax is several times slower on a CPU
        self._bands.append(best.byte() if classes is None else classes.byte()[best])
        if self._detail >= MaskDetail.CONFIDENCE:
            probabilities = logits.softmax(0, dtype=torch.float32)
            if self.confidence is None:
                self.confidence = np.empty(self._size, np.float16)
            self.confidence[rows] = probabilities.amax(0).half().cpu().numpy()
        if self._detail >= MaskDetail.PROBABILITIES:
            if self.probabilities is None:
                self.probabilities = np.empty((len(logits), *self._size), np.float16)
            self.probabilities[:, rows] = probabilities.half().cpu().numpy()


def _rows_of(logits: Tensor, rows: Tensor) -> Tensor:
    """In the same layout. With the classes last in memory, a row is then one copy."""
    return logits.permute(1, 2, 0).index_select(0, rows).permute(2, 0, 1) if logits.stride(0) == 1 else logits[:, rows]


def _contenders(logits: Tensor) -> Tensor:
    """The classes that may be the likeliest somewhere. A resized logit lies between the four around it."""
    highest, lowest = (sign * F.max_pool2d(sign * logits, 2, 1, padding=1) for sign in (1, -1))
    return (~(highest < lowest.amax(0) - _ROUNDING)).flatten(1).any(1).nonzero()[:, 0]


def resize_logits(logits: Tensor, size: Size) -> Tensor:
    return F.interpolate(logits[None], size, mode="bilinear", align_corners=False)[0]
