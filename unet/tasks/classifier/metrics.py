"""Scores the classes that the true boxes get when they are given."""

from collections.abc import Iterator

import numpy as np

from unet.model.task import Metric
from unet.structures.boxes import describe_box
from unet.structures.prediction import Prediction
from unet.structures.records import Truth
from unet.structures.scores import ClassTotals, Confusion, Dispute, Scores
from unet.structures.statistics import Ratio, Statistics, values_of
from unet.tasks.classes import SURE


class ClassifierMetric(Metric):
    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self._counts = np.zeros((len(classes), len(classes)), np.int64)

    def add(self, truth: Truth, prediction: Prediction) -> None:
        if truth.boxes is not None and prediction.given is not None:
            np.add.at(self._counts, (truth.boxes.labels, prediction.given.boxes.labels), 1)

    def merge(self, other: "ClassifierMetric") -> None:
        self._counts += other._counts

    def scores(self) -> Scores:
        counts = self._counts.copy()
        confusion = Confusion(self._classes, counts, "boxes", "given boxes")
        f1 = confusion.by_true_class(2 * counts.diagonal() / (counts.sum(0) + counts.sum(1)).clip(min=1))
        if not f1 or len(self._classes) == 1:  # with one class, nothing can be got wrong
            return Scores()
        totals = ClassTotals("Class of given boxes", "boxes", confusion.totals())
        return Scores(values_of(self.statistics()), {"f1": f1}, {"f1": totals}, {"boxes": confusion})

    def statistics(self) -> Statistics:
        right, true = self._counts.diagonal(), self._counts.sum(1)
        return {
            "box_accuracy": Ratio.of(right.sum(), true.sum()),
            "box_macro_f1": Ratio(2 * right, true + self._counts.sum(0), true),
        }


def mislabelled_boxes(truth: Truth, prediction: Prediction, classes: tuple[str, ...]) -> Iterator[Dispute]:
    """Boxes that are surely of another class than their label."""
    boxes, given = truth.boxes, prediction.given
    if boxes is None or given is None:
        return
    is_known = boxes.labels < len(prediction.box_classes)  # a model cannot dispute a class that it has never heard of
    for row in np.flatnonzero((given.boxes.labels != boxes.labels) & (given.scores >= SURE) & is_known):
        names = classes[boxes.labels[row]], classes[given.boxes.labels[row]]
        yield Dispute(truth.id, describe_box(boxes.corners[row]), *names, float(given.scores[row]), boxes.texts[row])
