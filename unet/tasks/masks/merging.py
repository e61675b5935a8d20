"""Mask logits to a mask at the original size, a band of rows at a time so that memory stays bounded."""

import math
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unet.inference.joining import DeviceMerger
from unet.structures.grid import Grid
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Size
from unet.structures.tiles import PreparedImage, Tile

_LOGITS_AT_ONCE = 2**22  # on a CPU, where fresh memory is slow. A GPU takes four times as many
_CACHED_LOGITS = 2**18
_PRUNED_ZOOM = 3  # from which it pays to enlarge only the classes that can win
_ROUNDING = 1e-3


class MaskMerger(DeviceMerger):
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
        at_once = _LOGITS_AT_ONCE * (1 if logits.is_cpu else 4)
        step = max(at_once // (classes * max(self._size[1], self._scaled[1])), 1)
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
        ready = (centres[centres <= top + logits.shape[1] - 1] - top).astype(np.float32)
        # A GPU would lose more by waiting for the choice.
        prunes = (
            self._detail == MaskDetail.CLASSES and logits.is_cpu and self._size[1] >= _PRUNED_ZOOM * self._scaled[1]
        )
        on_device = torch.from_numpy(ready).to(logits.device)
        for start in range(0, len(ready), step):
            first, last = ready[start : start + step][[0, -1]].tolist()
            part, rows = logits[:, int(first) : math.ceil(last) + 1], on_device[start : start + step] - int(first)
            classes = _contenders(part) if prunes else None
            wide = _widened(part if classes is None else part[classes], self._size[1])
            above, below = (wide.index_select(1, each.long()) for each in (rows, rows.ceil()))
            self._write(above.lerp_(below, rows.frac()[:, None]), classes)

    def _write(self, logits: Tensor, classes: Tensor | None = None) -> None:
        """`logits` may be of some `classes` only."""
        rows = slice(self._written, self._written + logits.shape[1])
        self._written = rows.stop
        best = _likeliest(logits)
        self._bands.append(best if classes is None else torch.from_numpy(classes.byte().numpy()[best.numpy()]))
        if self._detail >= MaskDetail.CONFIDENCE:
            probabilities = logits.softmax(0, dtype=torch.float32)
            if self.confidence is None:
                self.confidence = np.empty(self._size, np.float16)
            self.confidence[rows] = probabilities.amax(0).half().cpu().numpy()
        if self._detail >= MaskDetail.PROBABILITIES:
            if self.probabilities is None:
                self.probabilities = np.empty((len(logits), *self._size), np.float16)
            self.probabilities[:, rows] = probabilities.half().cpu().numpy()


def _likeliest(logits: Tensor) -> Tensor:
    """`argmax(0)` as uint8. On a CPU, torch's takes four times as long as comparing planes that fit in the cache."""
    if not logits.is_cpu:
        return logits.max(0).indices.byte()
    classes, height, width = logits.shape
    ranks, best = np.arange(classes - 1, -1, -1, dtype=np.uint8)[:, None], np.empty((height, width), np.uint8)
    step = max(_CACHED_LOGITS // (classes * width), 1)
    for top in range(0, height, step):
        band = logits[:, top : top + step].float().numpy()
        is_interleaved = band.strides[0] == band.itemsize
        planes = cv2.transpose(band.transpose(1, 2, 0).reshape(-1, classes)) if is_interleaved else band
        planes = planes.reshape(classes, -1)
        best[top : top + step].ravel()[:] = classes - 1 - ((planes == planes.max(0)).view(np.uint8) * ranks).max(0)
    return torch.from_numpy(best)


def _widened(logits: Tensor, width: int) -> Tensor:
    """Each row resized. On a CPU, OpenCV is several times as fast as torch."""
    classes, rows, _ = logits.shape
    if not logits.is_cpu:
        return resize_logits(logits, (rows, width))
    lines = logits.reshape(classes * rows, -1).numpy()
    return torch.from_numpy(cv2.resize(lines, (width, len(lines)))).view(classes, rows, width)


def _contenders(logits: Tensor) -> Tensor:
    """The classes that may be the likeliest somewhere. A resized logit lies between the four around it."""
    highest, lowest = (sign * F.max_pool2d(sign * logits, 2, 1, padding=1) for sign in (1, -1))
    return (~(highest < lowest.amax(0) - _ROUNDING)).flatten(1).any(1).nonzero()[:, 0]


def resize_logits(logits: Tensor, size: Size) -> Tensor:
    return F.interpolate(logits[None], size, mode="bilinear", align_corners=False)[0]
