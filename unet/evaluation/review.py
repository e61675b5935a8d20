"""Goes through a split image by image, for the report."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from unet.evaluation.evaluator import Example
from unet.evaluation.metrics import Metrics
from unet.evaluation.previews import preview_prediction, preview_truth
from unet.inference.engine import Result
from unet.model.task import Task
from unet.structures.scores import Dispute
from unet.structures.spec import ModelSpec

WORST_SHOWN = 12


@dataclass(frozen=True)
class ImageReview:
    id: str
    score: float | None  # None: the image has no labels to score
    metrics: dict[str, float]
    disputes: list[Dispute]


@dataclass
class Review:
    tasks: Sequence[Task]
    spec: ModelSpec  # with the class tables that the labels use
    threshold: float  # for drawing found boxes
    images: list[ImageReview] = field(default_factory=list)
    worst: list[tuple[ImageReview, Example]] = field(default_factory=list)  # the worst first

    def add(self, result: Result, metrics: Metrics) -> None:
        truth, prediction, scores = result.image.source, result.prediction(), metrics.scores()
        disputes = [each for task in self.tasks for each in task.disputes(self.spec, truth, prediction)]
        # An image of pure background has no headline metric, but can still be got wrong.
        score = min(scores.metrics.values(), default=None) if scores.overall is None else scores.overall
        image, confident = ImageReview(truth.id, score, scores.metrics, disputes), prediction.confident(self.threshold)
        self.images.append(image)
        if image.score is not None and (len(self.worst) < WORST_SHOWN or _rank(image) < _rank(self.worst[-1][0])):
            labels = preview_truth(result.image.sample, self.spec.preprocessing)
            shown = replace(confident, mask_classes=self.spec.mask_classes, box_classes=self.spec.box_classes)
            insort(
                self.worst, (image, (labels, preview_prediction(shown, result.image))), key=lambda pair: _rank(pair[0])
            )
            del self.worst[WORST_SHOWN:]

    def worst_first(self) -> list[ImageReview]:
        return sorted(self.images, key=_rank)


def _rank(image: ImageReview) -> tuple[float, str]:
    return (2.0 if image.score is None else image.score), image.id
