"""Scores predicted masks against the true ones, pixel by pixel."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unet.model.task import Metric
from unet.structures.prediction import Prediction
from unet.structures.records import IGNORE, Mask, Truth
from unet.structures.scores import ClassTotals, Confusion, Dispute, Scores
from unet.structures.statistics import Ratio, Statistics, values_of
from unet.tasks.classes import SURE

_PIXELS_AT_ONCE = 2**22
_LARGE_SHARE = 0.5
_LEAST_DISPUTED_PIXELS = 16


class MaskMetric(Metric):
    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self._counts = np.zeros((len(classes), len(classes)), np.int64)

    def add(self, truth: Truth, prediction: Prediction) -> None:
        if truth.mask is not None and prediction.mask is not None:
            self._counts += count_confusions(truth.mask, prediction.mask, len(self._classes))

    def merge(self, other: "MaskMetric") -> None:
        self._counts += other._counts

    def scores(self) -> Scores:
        counts = self._counts.copy()
        confusion = Confusion(self._classes, counts, "pixels", "mask classes")
        unions = counts.sum(0) + counts.sum(1) - counts.diagonal()
        if not (iou := confusion.by_true_class(counts.diagonal() / unions.clip(min=1))):
            return Scores()
        totals = ClassTotals("Mask class", "pixels", confusion.totals())
        return Scores(values_of(self.statistics()), {"iou": iou}, {"iou": totals}, {"masks": confusion})

    def statistics(self) -> Statistics:
        right, true = self._counts.diagonal().copy(), self._counts.sum(1)
        unions = true + self._counts.sum(0) - right
        return {"miou": Ratio(right, unions, true), "foreground_miou": Ratio(right[1:], unions[1:], true[1:])}


def count_confusions(truth: Mask, predicted: Mask | Tensor, classes: int) -> NDArray[np.int64]:
    """Pixels by true and predicted class, without the ignored ones. It counts on the device of `predicted`."""
    if truth.shape != predicted.shape:
        raise ValueError(f"The true mask is {truth.shape} and the predicted one {predicted.shape}")
    guesses = predicted if isinstance(predicted, Tensor) else torch.tensor(predicted)
    labels = torch.tensor(truth, device=guesses.device)
    counts = torch.zeros((IGNORE + 1) * classes, dtype=torch.int64, device=guesses.device)
    for label, guess in zip(*(each.flatten().split(_PIXELS_AT_ONCE) for each in (labels, guesses)), strict=True):
        counts += torch.bincount(torch.add(guess, label.int(), alpha=classes), minlength=len(counts))
    return counts.view(-1, classes)[:classes].cpu().numpy()


def mask_disputes(truth: Truth, prediction: Prediction, classes: tuple[str, ...]) -> Iterator[Dispute]:
    """Sure disagreements that cover most of the labelled class, or most of the predicted one."""
    labels, mask, confidence = truth.mask, prediction.mask, prediction.mask_confidence
    if labels is None or mask is None or confidence is None:
        return
    wrong = (mask != labels) & (labels != IGNORE)
    labelled, predicted, confidence = labels[wrong], mask[wrong], confidence[wrong].astype(np.float32)
    sure = (confidence >= SURE) & (labelled < len(prediction.mask_classes))
    counts = count_confusions(labelled[sure], predicted[sure], len(classes))
    for label, guess in np.argwhere(counts >= _LEAST_DISPUTED_PIXELS).tolist():
        smaller = min(np.count_nonzero(labels == label), np.count_nonzero((mask == guess) & (labels != IGNORE)))
        if counts[label, guess] >= _LARGE_SHARE * smaller:
            mean = confidence[sure & (labelled == label) & (predicted == guess)].mean()
            yield Dispute(truth.id, f"{counts[label, guess]} mask pixels", classes[label], classes[guess], float(mean))
