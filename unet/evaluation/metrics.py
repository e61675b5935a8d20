"""Scores predictions against the truth, at the images' original size. Torch-free, so any model can be scored."""

import numpy as np
from numpy.typing import NDArray

from unet.evaluation.average_precision import DetectionMetric
from unet.structures.prediction import Prediction
from unet.structures.records import IGNORE, Record, Sample
from unet.structures.scores import Confusion, Scores

_PIXELS_AT_ONCE = 2**22


class Metrics:
    """Truth and predictions index the same class tables. With no `box_classes`, AP is class-agnostic."""

    def __init__(self, mask_classes: tuple[str, ...], box_classes: tuple[str, ...]) -> None:
        self.mask_classes, self.box_classes = mask_classes, box_classes
        self.pixel_counts = np.zeros((len(mask_classes),) * 2, np.int64)  # truth x predicted
        self._box_counts = np.zeros((len(box_classes),) * 2, np.int64)
        self._detection = DetectionMetric(box_classes)

    def add(self, truth: Record | Sample, prediction: Prediction) -> None:
        """Counts each kind of label that both have. `prediction.given` classifies the true boxes."""
        if truth.mask is not None and prediction.mask is not None:
            mask = truth.mask.render(truth.height, truth.width) if isinstance(truth, Record) else truth.mask
            self.pixel_counts += count_confusions(mask, prediction.mask, len(self.mask_classes))
        if truth.boxes is not None and prediction.given is not None:
            np.add.at(self._box_counts, (truth.boxes.labels, prediction.given.boxes.labels), 1)
        if truth.boxes is not None and prediction.found is not None:
            self._detection.add(truth.id, truth.boxes, truth.crowd, prediction.found)

    def merge(self, other: "Metrics") -> None:
        self.pixel_counts += other.pixel_counts
        self._box_counts += other._box_counts
        self._detection.merge(other._detection)

    def scores(self) -> Scores:
        masks = _mask_scores(Confusion(self.mask_classes, self.pixel_counts.copy()))
        given = _given_box_scores(Confusion(self.box_classes, self._box_counts.copy()))
        found = self._detection.scores()
        return Scores(
            masks.metrics | given.metrics | found.metrics,
            masks.per_class | given.per_class | found.per_class,
            masks.confusions | given.confusions,
            found.score_threshold,
        )


def count_confusions(truth: NDArray[np.uint8], predicted: NDArray[np.uint8], classes: int) -> NDArray[np.int64]:
    """Pixels by true and predicted class, without the ignored ones."""
    if truth.shape != predicted.shape:
        raise ValueError(f"The true mask is {truth.shape} and the predicted one {predicted.shape}")
    truth, predicted = truth.ravel(), predicted.ravel()
    counts = np.zeros((IGNORE + 1) * classes, np.int64)
    for start in range(0, len(truth), _PIXELS_AT_ONCE):
        part = slice(start, start + _PIXELS_AT_ONCE)
        counts += np.bincount(truth[part].astype(np.intp) * classes + predicted[part], minlength=len(counts))
    return counts.reshape(-1, classes)[:classes]


def _mask_scores(confusion: Confusion) -> Scores:
    counts = confusion.counts
    iou = _per_true_class(confusion, counts.diagonal(), counts.sum(0) + counts.sum(1) - counts.diagonal())
    if not iou:
        return Scores({})
    metrics = {"miou": _mean(list(iou.values()))}
    if foreground := [value for name, value in iou.items() if name != confusion.classes[0]]:
        metrics["foreground_miou"] = _mean(foreground)
    return Scores(metrics, {"iou": iou}, {"masks": confusion})


def _given_box_scores(confusion: Confusion) -> Scores:
    counts = confusion.counts
    f1 = _per_true_class(confusion, 2 * counts.diagonal(), counts.sum(0) + counts.sum(1))
    if not f1:
        return Scores({})
    metrics = {"box_accuracy": float(counts.trace() / counts.sum()), "box_macro_f1": _mean(list(f1.values()))}
    return Scores(metrics, {"f1": f1}, {"boxes": confusion})


def _per_true_class(confusion: Confusion, above: NDArray[np.int64], below: NDArray[np.int64]) -> dict[str, float]:
    present = np.flatnonzero(confusion.counts.sum(1))
    return {confusion.classes[label]: float(above[label] / below[label]) for label in present}


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
