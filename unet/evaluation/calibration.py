"""Fits confidences to validation, and tells how many documents can go through unreviewed."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.documents.confidence import UNFITTED, Calibration, features
from unet.structures.verdicts import Claim, Verdict

TARGET_ACCURACY = 0.97  # of the values in documents that are not flagged
_MARGIN = 0.01  # validation flatters the checkpoint that it chose
ACCURACIES = (0.9, 0.95, 0.97, 0.98, 0.99, 1.0)
_PRIOR = 1.0  # pulls the weights to where they start, which steadies a fit to a few documents
_LEAST_THRESHOLD = 0.5


class Passage(NamedTuple):
    """What a threshold on confidence lets through."""

    threshold: float
    share: float  # of the documents
    accuracy: float  # of their values
    expected_accuracy: float  # by their confidences


def calibrate(verdicts: Collection[Verdict]) -> Calibration | None:
    claims = [claim for verdict in verdicts for claim in verdict.claims]
    if not claims:
        return None
    fitted = _fit(claims)
    found, threshold = list(passages(verdicts, fitted)), TARGET_ACCURACY
    for passage, lower in zip(found, [*found[1:], None], strict=False):
        # A few documents can all be right by luck, so their confidences must promise the accuracy too.
        if passage.accuracy >= TARGET_ACCURACY + _MARGIN and passage.expected_accuracy >= TARGET_ACCURACY:
            threshold = (passage.threshold + (lower or passage).threshold) / 2
    return replace(fitted, review_below=round(min(max(threshold, _LEAST_THRESHOLD), TARGET_ACCURACY), 4))


def _fit(claims: list[Claim]) -> Calibration:
    from scipy.optimize import minimize
    from scipy.special import expit

    labels, own = np.unique([claim.label for claim in claims], return_inverse=True)
    inputs = np.hstack([[features(claim.evidence) for claim in claims], np.eye(len(labels))[own]])
    right, start = np.array([claim.right for claim in claims]), np.append(UNFITTED, np.zeros(len(labels)))

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        odds, moved = inputs @ weights, weights - start
        value = (np.logaddexp(0, odds) - right * odds).sum() + _PRIOR * moved @ moved / 2
        return value, (expit(odds) - right) @ inputs + _PRIOR * moved

    # More evidence never lowers a confidence.
    bounds = [(0, None)] * (len(UNFITTED) - 1) + [(None, None)] * (len(labels) + 1)
    weights = minimize(loss, start, jac=True, bounds=bounds).x.tolist()
    return Calibration(
        tuple(weights[: len(UNFITTED)]), dict(zip(labels.tolist(), weights[len(UNFITTED) :], strict=True))
    )


def passages(verdicts: Collection[Verdict], calibration: Calibration) -> Iterator[Passage]:
    """From the highest threshold down, for each that lets more documents through."""
    rated = []
    for verdict in (each for each in verdicts if not each.faulty):
        confidences = [calibration.confidence(claim.label, claim.evidence) for claim in verdict.claims]
        rated.append(
            (
                least_confidence(verdict, calibration),
                verdict.errors,
                len(verdict.outcomes),
                len(confidences) - sum(confidences),
            )
        )
    rated.sort(reverse=True)
    sums = np.cumsum([each[1:] for each in rated], 0).tolist()
    for count, ((least, *_), (errors, values, doubt)) in enumerate(zip(rated, sums, strict=True), 1):
        if values and (count == len(rated) or rated[count][0] < least):
            yield Passage(least, count / len(verdicts), 1 - errors / values, 1 - doubt / values)


def least_confidence(verdict: Verdict, calibration: Calibration) -> float:
    texts = [*(claim[:2] for claim in verdict.claims), *verdict.unchecked]
    return min((calibration.confidence(*each) for each in texts), default=1.0)


def straight_through(verdicts: Collection[Verdict], calibration: Calibration) -> dict[float, Passage | None]:
    """For each of ACCURACIES, the threshold that lets most documents through with it."""
    found = list(passages(verdicts, calibration))
    return {wanted: next((each for each in found[::-1] if each.accuracy >= wanted), None) for wanted in ACCURACIES}


def as_deployed(verdicts: Collection[Verdict], calibration: Calibration) -> Passage | None:
    """The documents that `predict` would not flag, if there are any."""
    passed = [each for each in passages(verdicts, calibration) if each.threshold >= calibration.review_below]
    return passed[-1] if passed else None
