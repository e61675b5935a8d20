"""Scores predictions against the truth, at the images' original size, with each task's metric."""

from collections.abc import Sequence
from dataclasses import replace

from unet.evaluation.field_metrics import FieldMetrics
from unet.model.task import Task
from unet.structures.prediction import Prediction
from unet.structures.records import Truth
from unet.structures.scores import Scores
from unet.structures.spec import ModelSpec
from unet.structures.statistics import Statistics

SCORE = "score"  # the mean of the heads' headline metrics


class Metrics:
    """Truth and predictions index the class tables of `spec`."""

    def __init__(self, tasks: Sequence[Task], spec: ModelSpec, with_ceiling: bool = False) -> None:
        self.fields = FieldMetrics(spec, with_ceiling)  # made of the answers of several heads
        self._tasks, self._metrics = tasks, [task.build_metric(spec) for task in tasks]

    def add(self, truth: Truth, prediction: Prediction) -> None:
        """Counts each kind of label that both have. `prediction.given` classifies the true boxes."""
        for metric in (*self._metrics, self.fields):
            metric.add(truth, prediction)

    def merge(self, other: "Metrics") -> None:
        for own, theirs in zip(self._metrics, other._metrics, strict=True):
            own.merge(theirs)
        self.fields.merge(other.fields)

    def statistics(self) -> Statistics:
        return {name: each for metric in (*self._metrics, self.fields) for name, each in metric.statistics().items()}

    def scores(self) -> Scores:
        scores = Scores()
        for task, metric in zip(self._tasks, self._metrics, strict=True):
            scores |= replace(metric.scores(), meanings=task.metrics)
        return scores | self.fields.scores()
