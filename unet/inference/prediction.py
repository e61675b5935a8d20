"""What a model says about one image, at the image's original size."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.data.records import Boxes, Mask


@dataclass(frozen=True)
class ScoredBoxes:
    boxes: Boxes
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float32]  # boxes x classes

    def select(self, rows: NDArray[Any]) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes.select(rows), self.scores[rows], self.probabilities[rows])

    def best_first(self) -> "ScoredBoxes":
        return self.select(np.argsort(-self.scores, kind="stable"))

    def above(self, threshold: float) -> "ScoredBoxes":
        return self.select(self.scores >= threshold)


@dataclass(frozen=True)
class Prediction:
    mask_classes: tuple[str, ...]
    box_classes: tuple[str, ...]
    mask: Mask | None = None
    found: ScoredBoxes | None = None  # best first
    given: ScoredBoxes | None = None  # in the caller's order
    # Only when asked for:
    mask_confidence: NDArray[np.float16] | None = None  # height x width, the probability of each pixel's class
    mask_probabilities: NDArray[np.float16] | None = None  # classes x height x width

    def confident(self, threshold: float) -> "Prediction":
        """Without the found boxes that score less."""
        return self if self.found is None else replace(self, found=self.found.above(threshold))
