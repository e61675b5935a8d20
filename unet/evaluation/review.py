"""Goes through a split image by image, for the report."""

from bisect import insort
from dataclasses import dataclass, field, replace

from unet.evaluation.disputes import Dispute, box_disputes, mask_disputes
from unet.evaluation.evaluator import Example
from unet.evaluation.metrics import Metrics
from unet.evaluation.previews import preview_prediction, preview_truth
from unet.inference.engine import Result
from unet.structures.spec import ModelSpec
from unet.training.history import overall_score

WORST_SHOWN = 12


@dataclass(frozen=True)
class ImageReview:
    id: str
    score: float | None  # None: the image has no labels to score
    metrics: dict[str, float]
    disputes: list[Dispute]


@dataclass
class Review:
    spec: ModelSpec  # with the class tables that the labels use
    threshold: float  # for drawing found boxes
    images: list[ImageReview] = field(default_factory=list)
    worst: list[tuple[ImageReview, Example]] = field(default_factory=list)  # the worst first

    def add(self, result: Result, metrics: Metrics) -> None:
        (record, true_mask), prediction = result.scene.source, result.prediction()
        disputes = list(box_disputes(record, prediction, self.spec.box_classes))
        if true_mask is not None:
            disputes += mask_disputes(record.id, true_mask, prediction, self.spec.mask_classes)
        values, confident = metrics.scores().metrics, prediction.confident(self.threshold)
        image = ImageReview(record.id, _score(values), values, disputes)
        self.images.append(image)
        if image.score is not None and (len(self.worst) < WORST_SHOWN or _rank(image) < _rank(self.worst[-1][0])):
            truth = preview_truth(result.scene.sample, self.spec.preprocessing)
            shown = replace(confident, mask_classes=self.spec.mask_classes, box_classes=self.spec.box_classes)
            insort(
                self.worst, (image, (truth, preview_prediction(shown, result.scene))), key=lambda pair: _rank(pair[0])
            )
            del self.worst[WORST_SHOWN:]

    def worst_first(self) -> list[ImageReview]:
        return sorted(self.images, key=_rank)


def _rank(image: ImageReview) -> tuple[float, str]:
    return (2.0 if image.score is None else image.score), image.id


def _score(metrics: dict[str, float]) -> float | None:
    # An image of pure background has no foreground to score, but can still be got wrong.
    return overall_score(metrics).get("score", metrics.get("miou"))
