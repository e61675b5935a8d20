"""The result of scoring a model on a split."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.structures.statistics import Ratio
from unet.structures.verdicts import Verdict


class Tally(NamedTuple):
    true: int
    predicted: int
    right: int

    def ratios(self) -> dict[str, Ratio]:
        true, predicted, right = self
        return {
            "precision": Ratio(right, predicted, true),
            "recall": Ratio(right, true, true),
            "f1": Ratio(2 * right, true + predicted, true),
        }

    def scores(self) -> dict[str, float]:
        return {name: ratio.value() if self.true else 0.0 for name, ratio in self.ratios().items()}


class ClassTotals(NamedTuple):
    """How much of each class the truth holds. Metrics of one `title` share a table."""

    title: str  # such as 'Box class'
    unit: str  # such as 'boxes'
    counts: dict[str, int]


@dataclass(frozen=True)
class Confusion:
    classes: tuple[str, ...]
    counts: NDArray[np.int64]  # truth x predicted
    unit: str = "boxes"
    title: str = "given boxes"

    def totals(self) -> dict[str, int]:
        return self.by_true_class(self.counts.sum(1))

    def by_true_class(self, values: NDArray[Any]) -> dict[str, Any]:
        """One value for each class, without the classes that the truth lacks."""
        return {self.classes[label]: values[label].item() for label in np.flatnonzero(self.counts.sum(1))}


@dataclass(frozen=True)
class Dispute:
    """A label that the model confidently contradicts: the first place to look for a labelling mistake."""

    image: str
    subject: str  # such as: box at (4, 8, 24, 20)
    labelled: str
    predicted: str
    confidence: float
    text: str = ""


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)  # those that the heads and the labels allow
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # by metric, then by class
    totals: dict[str, ClassTotals] = field(default_factory=dict)  # for each key of `per_class`
    confusions: dict[str, Confusion] = field(default_factory=dict)
    meanings: dict[str, str] = field(default_factory=dict)  # a sentence for each metric
    fields: dict[str, Tally] = field(default_factory=dict)  # by class, where whole fields were scored
    documents: dict[str, Verdict] = field(default_factory=dict)  # likewise, by id
    score_threshold: float | None = None  # of found boxes: about the best F1, then the best counts
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%, of `metrics`; not in validation

    def __or__(self, other: "Scores") -> "Scores":
        joined = {}
        for name, own in vars(self).items():
            theirs = getattr(other, name)
            if isinstance(own, dict):
                joined[name] = own | theirs
            elif theirs is not None:
                joined[name] = theirs
        return replace(self, **joined)
