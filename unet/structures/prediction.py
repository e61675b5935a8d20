"""What a model says about one image, at the image's original size."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import Boxes
from unet.structures.links import Links
from unet.structures.object_masks import MASKS, ObjectMask
from unet.structures.records import Mask

CONFIDENT_SCORE = 0.3  # of a found box, until validation has chosen a threshold
PARTS = "parts"  # a field of found boxes: the (tile, row) of each decoded box that they were joined from
RUNNERS_UP = 2
_LEAST_RUNNER_UP_SCORE = 0.01


@dataclass(frozen=True)
class ScoredBoxes:
    boxes: Boxes
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float32]  # boxes x classes

    def select(self, rows: NDArray[Any]) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes.select(rows), self.scores[rows], self.probabilities[rows])

    @property
    def masks(self) -> list[ObjectMask] | None:
        """Each box's object, if the model outlines objects."""
        return list(self.boxes.extras[MASKS]) if MASKS in self.boxes.extras else None

    def best_first(self) -> "ScoredBoxes":
        return self.select(np.argsort(-self.scores, kind="stable"))

    def above(self, threshold: float) -> "ScoredBoxes":
        return self.select(self.scores >= threshold)

    def with_runners_up(self) -> "ScoredBoxes":
        """Best first, with each box also under its next likeliest classes, as average precision expects."""
        labels = np.argsort(-self.probabilities, axis=1, kind="stable")[:, 1 : 1 + RUNNERS_UP]
        odds = np.take_along_axis(self.probabilities, labels, 1) / self.probabilities.max(1, keepdims=True, initial=0)
        scores = self.scores[:, None] * odds
        kept = scores >= _LEAST_RUNNER_UP_SCORE
        listed = self.select(np.concatenate([np.arange(len(scores)), kept.nonzero()[0]]))
        boxes = replace(listed.boxes, labels=np.concatenate([self.boxes.labels, labels[kept]]))
        return ScoredBoxes(boxes, np.concatenate([self.scores, scores[kept]]), listed.probabilities).best_first()

    def is_runner_up(self) -> NDArray[np.bool_]:
        if not self.probabilities.size:
            return np.zeros(len(self.scores), bool)
        return self.boxes.labels != self.probabilities.argmax(1)


@dataclass(frozen=True)
class Prediction:
    mask_classes: tuple[str, ...]
    box_classes: tuple[str, ...]
    mask: Mask | None = None
    found: ScoredBoxes | None = None  # best first
    given: ScoredBoxes | None = None  # in the caller's order
    links: Links | None = None  # between the given boxes
    # Only when asked for:
    mask_confidence: NDArray[np.float16] | None = None  # height x width, the probability of each pixel's class
    mask_probabilities: NDArray[np.float16] | None = None  # classes x height x width
    extras: Mapping[str, Any] = field(default_factory=dict)  # the answers of further heads, by name

    def confident(self, threshold: float) -> "Prediction":
        """Without the found boxes that score less, and with each of the others once."""
        if self.found is None:
            return self
        return replace(self, found=self.found.select(~self.found.is_runner_up()).above(threshold))


class MaskDetail(IntEnum):
    """How much to keep of each pixel. Each level includes those before it."""

    CLASSES = 0
    CONFIDENCE = 1
    PROBABILITIES = 2
