"""Where to cut crops from a large image, so that small and rare labels are seen often."""

import numpy as np
from numpy.typing import NDArray

from unet.structures.preprocessing import Size
from unet.structures.records import Mask, Sample

Points = NDArray[np.float64]  # (x, y) along the last axis

LABELLED_SHARE = 2 / 3  # the other crops fall anywhere, and teach the background
REACH = 0.4  # how far from a crop's centre its label may lie, as a share of the crop
CELL = 16


class CropChooser:
    """Picks a class evenly, then one of its places, so that rare classes get as many crops as common ones."""

    def __init__(self, sample: Sample, crop: Size) -> None:
        self._image = np.array(sample.image.shape[1::-1])
        self._crop = np.array(crop[::-1])
        self._places: list[np.ndarray] = [] if sample.mask is None else _mask_places(sample.mask)
        if sample.boxes:
            centres = (sample.boxes.corners[:, :2] + sample.boxes.corners[:, 2:]) / 2
            self._places += [centres[sample.boxes.labels == label] for label in np.unique(sample.boxes.labels)]

    def centre(self, rng: np.random.Generator) -> Points:
        if not self._places or rng.random() >= LABELLED_SHARE:
            return rng.random(2) * self._image
        places = self._places[rng.integers(len(self._places))]
        return places[rng.integers(len(places))] + rng.uniform(-REACH, REACH, 2) * self._crop


def _mask_places(mask: Mask) -> list[Points]:
    """Per foreground class, the centres of the cells in which it is the highest class."""
    # Adding one wraps IGNORE round to 0, below the background.
    bands = np.stack([(mask[top : top + CELL] + np.uint8(1)).max(axis=0) for top in range(0, len(mask), CELL)])
    cells = np.pad(bands, ((0, 0), (0, -bands.shape[1] % CELL)))
    cells = np.maximum.reduce([cells[:, column::CELL] for column in range(CELL)])
    return [(np.argwhere(cells == value)[:, ::-1] + 0.5) * CELL for value in np.unique(cells[cells > 1])]
