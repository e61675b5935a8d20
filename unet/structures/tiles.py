"""An image on its way through the model, and its tiles."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import Boxes, scale_boxes
from unet.structures.grid import Grid
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Sample


@dataclass(frozen=True, eq=False)
class PreparedImage:
    """One image at the model's scale."""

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
    image: PreparedImage
    number: int  # in the image's grid
    sample: Sample
    offset: NDArray[np.float32]  # added to corners in the tile, gives corners in the image
    given_rows: NDArray[np.intp]  # which of the image's given boxes the sample holds
    owned: NDArray[np.bool_]  # which of those take their class from this tile

    @property
    def size(self) -> Size:
        return self.sample.image.shape[0], self.sample.image.shape[1]
