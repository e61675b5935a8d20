"""Scores predictions against the truth, at the images' original size, with each task's metric."""

from collections.abc import Sequence
from dataclasses import replace

from unet.model.task import Task
from unet.structures.prediction import Prediction
from unet.structures.records import Truth
from unet.structures.scores import Scores
from unet.structures.spec import ModelSpec


class Metrics:
    """Truth and predictions index the class tables of `spec`."""

    def __init__(self, tasks: Sequence[Task], spec: ModelSpec) -> None:
        self._tasks, self._metrics = tasks, [task.build_metric(spec) for task in tasks]

    def add(self, truth: Truth, prediction: Prediction) -> None:
        """Counts each kind of label that both have. `prediction.given` classifies the true boxes."""
        for metric in self._metrics:
            metric.add(truth, prediction)

    def merge(self, other: "Metrics") -> None:
        for own, theirs in zip(self._metrics, other._metrics, strict=True):
            own.merge(theirs)

    def scores(self) -> Scores:
        scores = Scores()
        for task, metric in zip(self._tasks, self._metrics, strict=True):
            scores |= replace(metric.scores(), meanings=task.metrics)
        return scores
