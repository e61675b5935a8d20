"""Where the tiles of an image lie. An image that is not tiled is one tile."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from unet.structures.preprocessing import CANVAS_MULTIPLE, Preprocessing, Size, canvas_for, round_up


@dataclass(frozen=True)
class Axis:
    length: int  # of the scaled image
    tile: int

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Tiles overlap by a quarter or more. Multiples of the largest stride give them all the same cells."""
        step = self.tile * 3 // 4 // CANVAS_MULTIPLE * CANVAS_MULTIPLE or self.tile // 2
        last = max(round_up(self.length, CANVAS_MULTIPLE) - self.tile, 0)
        return np.append(np.arange(0, last, step), last)

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        return np.minimum(self.starts + self.tile, self.length)

    def weights(self) -> list[NDArray[np.float32]]:
        """Per tile, each pixel's share in the blend. It fades out towards the tile's edges."""
        window = np.sin(np.pi * (np.arange(self.tile) + 0.5) / self.tile) ** 2
        spans = list(zip(self.starts, self.ends, strict=True))
        total = np.zeros(self.length)
        for start, end in spans:
            total[start:end] += window[: end - start]
        return [(window[: end - start] / total[start:end]).astype(np.float32) for start, end in spans]

    def nearest(self, positions: NDArray[np.float32]) -> NDArray[np.intp]:
        return np.searchsorted((self.starts[1:] + self.starts[:-1] + self.tile) / 2, positions)


@dataclass(frozen=True)
class Grid:
    rows: Axis
    columns: Axis

    @classmethod
    @lru_cache(maxsize=256)
    def over(cls, size: Size, preprocessing: Preprocessing) -> "Grid":
        rows, columns = (
            Axis(length, canvas if preprocessing.tiled else max(canvas, padded))
            for length, padded, canvas in zip(size, canvas_for(*size), preprocessing.canvas, strict=True)
        )
        return cls(rows, columns)

    @property
    def size(self) -> Size:
        return self.rows.length, self.columns.length

    @property
    def tile_size(self) -> Size:
        """With padding."""
        return self.rows.tile, self.columns.tile

    @cached_property
    def windows(self) -> NDArray[np.int64]:
        """The corners of each tile's part of the image, row by row."""
        rows, columns = np.divmod(np.arange(len(self)), len(self.columns.starts))
        sides = self.columns.starts[columns], self.rows.starts[rows], self.columns.ends[columns], self.rows.ends[rows]
        return np.stack(sides, 1)

    def __len__(self) -> int:
        return len(self.rows.starts) * len(self.columns.starts)

    def owners(self, corners: NDArray[np.float32]) -> NDArray[np.intp]:
        """For each box, the tile with the best view of its centre."""
        x, y = ((corners[:, :2] + corners[:, 2:]) / 2).T
        return self.rows.nearest(y) * len(self.columns.starts) + self.columns.nearest(x)
