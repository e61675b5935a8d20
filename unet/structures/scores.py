"""The result of scoring a model on a split."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tally(NamedTuple):
    true: int
    predicted: int
    right: int

    def scores(self) -> dict[str, float]:
        return {
            "precision": self.right / max(self.predicted, 1),
            "recall": self.right / max(self.true, 1),
            "f1": 2 * self.right / max(self.true + self.predicted, 1),
        }


@dataclass(frozen=True)
class Confusion:
    classes: tuple[str, ...]
    counts: NDArray[np.int64]  # truth x predicted


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]  # miou, foreground_miou, box_accuracy, box_macro_f1, ap, ap50: those that apply
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # 'iou', 'f1', 'ap' -> class -> value
    confusions: dict[str, Confusion] = field(default_factory=dict)  # 'masks', 'boxes'
    score_threshold: float | None = None  # the one with the best F1 of found boxes
    fields: dict[str, Tally] = field(default_factory=dict)  # by class, where whole fields were scored
