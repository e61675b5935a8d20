"""Goes through a split image by image, for the report."""

from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from unet.documents.expected import document_of
from unet.documents.extraction import Extractor
from unet.evaluation.evaluator import Example
from unet.evaluation.field_metrics import flawless_page
from unet.evaluation.object_metrics import has_false_alarm
from unet.evaluation.previews import legible, preview_prediction, preview_truth
from unet.model.task import Task
from unet.structures.boxes import NO_BOXES, Boxes, scale_boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import Record, Truth
from unet.structures.scores import Dispute, Scores
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage

WORST_SHOWN = 12


@dataclass(frozen=True)
class ImageReview:
    id: str
    score: float | None  # None: the image has no labels to score
    metrics: dict[str, float]
    disputes: list[Dispute]
    field_errors: int | None = None  # in its document, for a model of words


@dataclass
class Review:
    tasks: Sequence[Task]
    spec: ModelSpec  # with the class tables that the labels use
    threshold: float  # for drawing found boxes
    records: Mapping[str, Record]  # by id
    worst_shown: int = WORST_SHOWN
    images: list[ImageReview] = field(default_factory=list)
    # The worst first: its review, its truth and prediction, and its objects with their outcomes.
    worst: list[tuple[ImageReview, Example, Boxes | None]] = field(default_factory=list)

    def add(self, image: PreparedImage, prediction: Prediction, scores: Scores, outcomes: Boxes | None) -> None:
        truth = image.source
        disputes = [each for task in self.tasks for each in task.disputes(self.spec, truth, prediction)]
        verdict = scores.documents.get(document_of(truth)) if self.spec.text_unit == "words" else None
        review = ImageReview(
            truth.id, self._score(scores, outcomes), scores.metrics, disputes, verdict.errors if verdict else None
        )
        self.images.append(review)
        if review.score is not None and sum(_rank(each[0]) < _rank(review) for each in self.worst) < self.worst_shown:
            if self.spec.reads_text:
                image = legible(self.records[truth.id], self.spec.preprocessing)
            labels = preview_truth(image.sample, self.spec.preprocessing)
            if verdict:
                true, prediction = self._whole_fields(truth, prediction)
                labels = replace(
                    labels, boxes=scale_boxes(true, image.size, (len(labels.image), labels.image.shape[1]))
                )
            shown = preview_prediction(prediction.confident(self.threshold), image)
            shown = replace(shown, mask_classes=self.spec.mask_classes, box_classes=self.spec.box_classes)
            outcomes = outcomes and scale_boxes(outcomes, image.size, (len(labels.image), labels.image.shape[1]))
            insort(self.worst, (review, (labels, shown), outcomes), key=lambda entry: _rank(entry[0]))
            del self.worst[self.worst_shown :]

    def _whole_fields(self, truth: Truth, prediction: Prediction) -> tuple[Boxes, Prediction]:
        """The user's rectangles, or else where the known values are printed, and fields in place of words."""
        extractor, given = Extractor(self.spec), prediction.given
        if truth.fields:
            true = truth.fields.boxes
        else:
            true = extractor.boxes(flawless_page(extractor, truth.boxes or NO_BOXES, with_links=True))
        if given is None:
            return true, prediction
        found = extractor.boxes(extractor.page(given, prediction.links))
        ones = np.ones(len(found), np.float32)
        return true, replace(prediction, given=ScoredBoxes(found, ones, ones[:, None]))

    def _score(self, scores: Scores, outcomes: Boxes | None) -> float | None:
        """The mean of the headline metrics. A clean image has none, but can still be got wrong."""
        headlines = [scores.metrics[name] for task in self.tasks for name in task.headlines if name in scores.metrics]
        if headlines:
            return fmean(headlines)
        if has_false_alarm(outcomes):
            return 0.0
        return min(scores.metrics.values(), default=None if outcomes is None else 1.0)

    def worst_first(self) -> list[ImageReview]:
        return sorted(self.images, key=_rank)


def _rank(image: ImageReview) -> tuple[int, float, str]:
    return -(image.field_errors or 0), (2.0 if image.score is None else image.score), image.id
