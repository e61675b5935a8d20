"""What a model says about one image, at the image's original size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unet.data.records import Boxes, Mask


@dataclass(frozen=True)
class ScoredBoxes:
    boxes: Boxes
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float32]  # boxes x classes


@dataclass(frozen=True)
class Prediction:
    mask_classes: tuple[str, ...]
    box_classes: tuple[str, ...]
    mask: Mask | None = None
    found: ScoredBoxes | None = None  # best first
    given: ScoredBoxes | None = None  # in the caller's order
