"""From the evidence for a value to the probability that it is right."""

import math
from dataclasses import dataclass, field

from unet.structures.verdicts import Evidence

UNFITTED = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)  # gives the product of the three probabilities
_SUREST = 0.9999


@dataclass(frozen=True)
class Calibration:
    """A logistic model, fitted on validation and stored in the checkpoint."""

    weights: tuple[float, ...] = UNFITTED  # of `features`
    offsets: dict[str, float] = field(default_factory=dict)  # by class
    review_below: float = 0.9  # a value that is less sure flags its document

    def confidence(self, label: str, evidence: Evidence) -> float:
        odds = math.sumprod(self.weights, features(evidence)) + self.offsets.get(label, 0.0)
        return min(round((1 + math.tanh(odds / 2)) / 2, 4), _SUREST)


def features(evidence: Evidence) -> tuple[float, ...]:
    """The log odds of all three kinds of evidence together; a third of each one's; familiarity; a constant."""
    parts = evidence[:3]
    return _logit(math.prod(parts)), *(_logit(part) / 3 for part in parts), 2.0 * evidence.familiar, 1.0


def _logit(probability: float) -> float:
    probability = min(max(probability, 1 - _SUREST), _SUREST)
    return math.log(probability / (1 - probability))
