"""Scores whole objects at a threshold: how many are right, the counts, and which images are flagged."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.documents.expected import document_of
from unet.evaluation.matching import match_boxes
from unet.inference.objects import objects_of, regions_of
from unet.structures.boxes import NO_BOXES, Boxes, box_areas
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import IGNORE, Truth
from unet.structures.scores import ClassTotals, Confusion, Scores, Tally
from unet.structures.statistics import Ratio, Statistics, values_of

# In the order of the colours that they get.
OUTCOMES = ("", "missed", "right", "extra", "wrong class")
_MISSED, _RIGHT, _EXTRA, _WRONG_CLASS = range(1, 5)
_SIZES = (0, 8, 16, 32, 96, np.inf)  # the side of a square of the box's area
_MEANINGS = {
    "object_precision": "share of the found objects that are right, at the threshold and a box IoU of 0.5",
    "object_recall": "share of the true objects that are found, at the threshold and a box IoU of 0.5",
    "count_error": "mean absolute error in the number of objects of an image",
    "image_recall": "share of the images with objects in which any is found",
    "false_alarm_rate": "share of the images without objects in which one is found",
}


class _Matched(NamedTuple):
    """Objects along each array: first the true ones, then the found ones of any score."""

    true_images: NDArray[np.int64]
    true_labels: NDArray[np.int64]
    true_sizes: NDArray[np.float32]
    found_at: NDArray[np.float64]  # the score of the object that hits it, or -1
    images: NDArray[np.int64]
    labels: NDArray[np.int64]
    scores: NDArray[np.float64]
    hits: NDArray[np.bool_]


@dataclass
class ObjectMetrics:
    threshold: float
    classes: tuple[str, ...] = ()
    _images: list[_Matched] = field(default_factory=list)
    _documents: list[str] = field(default_factory=list)  # of each image
    _outcomes: list[NDArray[np.int64]] = field(default_factory=list)  # pairs of labels; -1 is no object

    def add(self, truth: Truth, prediction: Prediction) -> Boxes | None:
        """Returns the image's objects, labelled with their OUTCOMES; None if it lacks the labels."""
        found, classes = objects_of(prediction)
        if prediction.found is not None:
            true, crowd = truth.boxes, truth.crowd
        else:
            true, crowd = None if truth.mask is None else regions_of(truth.mask).boxes, NO_BOXES
            found = found and found.select(_labelled(found, truth))
        if found is None or true is None:
            return None
        if prediction.found is not None and not prediction.box_classes:
            true, crowd = _one_class(true), _one_class(crowd)
        self.classes = classes
        partners, ignored = (each[0] for each in match_boxes(found.boxes, true, crowd))
        found_at, hits = np.full(len(true), -1.0), partners >= 0
        found_at[partners[hits]] = found.scores[hits]
        number, kept = len(self._images), ~ignored
        true_part = np.full(len(true), number), true.labels, np.sqrt(box_areas(true.corners)), found_at
        found_part = np.full(kept.sum(), number), found.boxes.labels[kept], found.scores[kept].astype(float), hits[kept]
        self._images.append(_Matched(*true_part, *found_part))
        self._documents.append(document_of(truth))
        return self._judge(true, crowd, found.above(self.threshold).boxes)

    def scores(self) -> Scores:
        if not self._images:
            return Scores()
        every = self._all()
        counts = np.bincount(every.true_labels, minlength=len(self.classes))
        present = {self.classes[label]: int(label) for label in np.flatnonzero(counts)}
        by_class = {name: self._metrics(every, label) for name, label in present.items()}
        per_class = {
            metric: {name: own[metric] for name, own in by_class.items() if metric in own} for metric in _MEANINGS
        }
        per_class = {metric: values for metric, values in per_class.items() if values}
        totals = ClassTotals("Object class", "objects", {name: int(counts[label]) for name, label in present.items()})
        confusions = {"objects": self._confusion()}
        return Scores(self._metrics(every), per_class, dict.fromkeys(per_class, totals), confusions, _MEANINGS)

    def statistics(self) -> dict[str, Statistics]:
        """By document."""
        if not self._images:
            return {}
        counts, pages = self._counts(self._all()), defaultdict(list)
        for number, document in enumerate(self._documents):
            pages[document].append(number)
        return {document: _statistics(*counts[:, numbers]) for document, numbers in pages.items()}

    def threshold_for(self, recall: float, of: Literal["objects", "images"]) -> tuple[float | None, float]:
        """A threshold that reaches `recall`, if any does, and the highest recall that there is.

        For objects it is the highest. Images can lie far apart, so it goes halfway down to the next false alarm.
        """
        every = self._all()
        best = np.full(len(self._images), -1.0)
        np.maximum.at(best, every.images, every.scores)
        scores = every.found_at if of == "objects" else best[np.unique(every.true_images)]
        if not len(scores):
            return None, 0.0
        reachable = float((scores >= 0).mean())
        needed = float(np.sort(scores)[::-1][max(int(np.ceil(recall * len(scores) - 1e-9)), 1) - 1])
        if needed < 0:
            return None, reachable
        clean = np.delete(best, every.true_images)
        if of == "images" and len(clean):
            needed = (needed + float(clean[clean < needed].max(initial=0))) / 2
        return needed, reachable

    def curves(self) -> dict[str, NDArray[np.float64]]:
        """By class: points x (recall, precision), as the threshold falls."""
        every, curves = self._all(), {}
        for label in np.unique(every.true_labels).tolist():
            own = every.labels == label
            right = every.hits[own][np.argsort(-every.scores[own], kind="stable")].cumsum()
            points = np.column_stack([right / (every.true_labels == label).sum(), right / np.arange(1, own.sum() + 1)])
            curves[self.classes[label]] = points[:: len(points) // 400 + 1]
        return curves

    def recall_by_size(self) -> list[tuple[str, int, float]]:
        """Each range of sizes, with its number of true objects and their recall."""
        every, rows = self._all(), []
        for low, high in pairwise(_SIZES):
            if (inside := (every.true_sizes >= low) & (every.true_sizes < high)).any():
                name = f"{low} or more" if high == np.inf else f"{low} to {high}"
                rows.append((name, int(inside.sum()), float((every.found_at[inside] >= self.threshold).mean())))
        return rows

    def __len__(self) -> int:
        return len(self._images)

    def _all(self) -> _Matched:
        return _Matched(*map(np.concatenate, zip(*self._images, strict=True)))

    def _metrics(self, every: _Matched, label: int | None = None) -> dict[str, float]:
        """Of one class, or of all objects."""
        return values_of(_statistics(*self._counts(every, label)))

    def _counts(self, every: _Matched, label: int | None = None) -> NDArray[np.int64]:
        """3 x images: the true objects, the found ones and the right ones."""
        is_true, is_found = np.full(len(every.true_labels), True), every.scores >= self.threshold
        if label is not None:
            is_true, is_found = every.true_labels == label, is_found & (every.labels == label)
        images = every.true_images[is_true], every.images[is_found], every.images[is_found & every.hits]
        return np.array([np.bincount(each, minlength=len(self._images)) for each in images])

    def _judge(self, true: Boxes, crowd: Boxes, found: Boxes) -> Boxes:
        """Matches whatever the classes, so that a misnamed object is told from a missed one."""
        partners, ignored = (each[0] for each in match_boxes(_one_class(found), _one_class(true), _one_class(crowd)))
        found, partners = found.select(~ignored), partners[~ignored]
        missed = true.select(np.setdiff1d(np.arange(len(true)), partners))
        true_labels = np.append(true.labels, -1)[partners]
        pairs = [(true_labels, found.labels), (missed.labels, np.full(len(missed), -1))]
        self._outcomes.append(np.concatenate(pairs, 1))
        outcomes = np.select([partners < 0, true_labels == found.labels], [_EXTRA, _RIGHT], _WRONG_CLASS)
        return Boxes.concatenate(
            [replace(found, labels=outcomes), replace(missed, labels=np.full(len(missed), _MISSED))]
        )

    def _confusion(self) -> Confusion:
        counts = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        np.add.at(counts, tuple(np.concatenate(self._outcomes, 1)), 1)
        return Confusion((*self.classes, "no object"), counts, "objects", "found objects")


def _statistics(true: NDArray[np.int64], found: NDArray[np.int64], right: NDArray[np.int64]) -> Statistics:
    """From the numbers of objects in each image."""
    ratios = Tally(int(true.sum()), int(found.sum()), int(right.sum())).ratios()
    return {
        "object_precision": ratios["precision"],
        "object_recall": ratios["recall"],
        "count_error": Ratio.of(np.abs(found - true).sum(), len(true), "count"),
        "image_recall": Ratio.of((found[true > 0] > 0).sum(), (true > 0).sum()),
        "false_alarm_rate": Ratio.of((found[true == 0] > 0).sum(), (true == 0).sum()),
    }


def has_false_alarm(outcomes: Boxes | None) -> bool:
    """Whether an image without objects had some found."""
    return bool(outcomes) and outcomes is not None and bool((outcomes.labels == _EXTRA).all())


def _one_class(boxes: Boxes) -> Boxes:
    return replace(boxes, labels=np.zeros_like(boxes.labels))


def _labelled(regions: ScoredBoxes, truth: Truth) -> NDArray[np.bool_]:
    """Which regions lie mostly on pixels that are not ignored."""
    if (mask := truth.mask) is None:
        return np.zeros(len(regions.scores), bool)
    return np.array([(mask[each.window][each.pixels()] != IGNORE).mean() > 0.5 for each in regions.masks or ()], bool)
