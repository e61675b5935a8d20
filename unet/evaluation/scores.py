"""The result of scoring a model on a split."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from unet.documents.metrics import Tally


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
