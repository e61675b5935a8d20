"""COCO's average precision of found boxes and of their masks, with no limit on boxes per image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.evaluation.matching import IOU_THRESHOLDS, box_overlap, match_boxes
from unet.model.task import Metric
from unet.structures.boxes import Boxes, box_areas, box_iou
from unet.structures.object_masks import MASKS, ObjectMask, has_mask, mask_iou, masks_of
from unet.structures.prediction import Prediction
from unet.structures.records import Truth
from unet.structures.scores import ClassTotals, Scores
from unet.structures.statistics import Resampler, Statistic, Statistics, Weights, mean_over_classes

_RECALL_POINTS = np.linspace(0, 1, 101)
_F1_SLACK = 0.01  # F1 is flat near its best, which by itself tends to count too few
_FAINT, _DOUBT = 0.1, 0.2  # a score, and how much of F1's noise each factor e below it costs


class _Ranked(NamedTuple):
    """Found boxes along the last axis."""

    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    runners_up: NDArray[np.bool_]
    hits: NDArray[np.bool_]  # per IoU threshold
    ignored: NDArray[np.bool_]
    surplus: NDArray[np.bool_]  # its image already has as many better ones as it has true boxes


class _Curve:
    """One class's found boxes, best first, each from one of the parts that a resample weighs."""

    def __init__(self, parts: NDArray[np.int64], hits: NDArray[np.bool_], ignored: NDArray[np.bool_]) -> None:
        rows = [np.flatnonzero(each) for each in hits]
        end = max((own[-1] + 1 for own in rows if len(own)), default=0)  # nothing after the last hit counts
        self._parts, self._levels = parts[:end], list(zip(rows, map(np.flatnonzero, ignored[:, :end]), strict=True))

    def average_precisions(self, weights: Weights, true: NDArray[np.int64]) -> NDArray[np.float64]:
        """IoU thresholds x resamples. `true` is the number of true boxes in each resample."""
        drawn = weights.take(self._parts, 1)
        places, true = drawn.cumsum(1, np.int32), true.clip(min=1)[:, None]
        areas = np.zeros((len(self._levels), len(weights)))
        for area, (rows, ignored) in zip(areas, self._levels, strict=True):
            if not len(rows):
                continue
            hits, found = drawn.take(rows, 1).cumsum(1, np.int32), places.take(rows, 1)
            if len(ignored):
                skipped = np.pad(drawn.take(ignored, 1).cumsum(1, np.int32), ((0, 0), (1, 0)))
                found -= skipped.take(ignored.searchsorted(rows), 1)
            envelope = np.maximum.accumulate((hits / np.maximum(found, 1))[:, ::-1], 1)[:, ::-1]
            # Each hit gives its precision to the recall points that it is the first to reach.
            reached = _RECALL_POINTS.searchsorted(hits / true, "right")
            reached[:, 1:] -= reached[:, :-1]
            area[:] = np.einsum("ij,ij->i", envelope, reached) / len(_RECALL_POINTS)
        return areas


@dataclass(eq=False)
class _Ranking(Statistic):
    """Found boxes along the last axis."""

    true_counts: NDArray[np.int64]  # by class
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    hits: NDArray[np.bool_]  # per IoU threshold that the metric averages over
    ignored: NDArray[np.bool_]

    @property
    def is_measured(self) -> bool:
        return bool(self.true_counts.any())

    @classmethod
    def resampler(cls, parts: Sequence["_Ranking"]) -> Resampler:
        arrays = ((part.scores, part.labels, part.hits, part.ignored) for part in parts)
        scores, labels, hits, ignored = (np.concatenate(each, -1) for each in zip(*arrays, strict=True))
        owners = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
        order, counts = np.argsort(-scores, kind="stable"), np.array([part.true_counts for part in parts])
        present = np.flatnonzero(counts.any(0))
        rows = [order[labels[order] == label] for label in present]
        curves = [_Curve(owners[each], hits[:, each], ignored[:, each]) for each in rows]

        def resample(weights: Weights) -> NDArray[np.float64]:
            true = weights @ counts[:, present]
            values = [curve.average_precisions(weights, true[:, i]).mean(0) for i, curve in enumerate(curves)]
            return mean_over_classes(np.transpose(values), true > 0)

        return resample


class AveragePrecision(Metric):
    """With no `classes`, every box counts as one class."""

    name = "ap"

    def __init__(self, classes: tuple[str, ...]) -> None:
        self.classes = classes
        self._true_counts = np.zeros(max(len(classes), 1), np.int64)
        self._images: list[tuple[str, _Ranked]] = []

    def add(self, truth: Truth, prediction: Prediction) -> None:
        if truth.boxes is None or prediction.found is None:
            return
        found = prediction.found.best_first()
        boxes, (true, crowd) = found.boxes, self._scored_and_ignored(truth.boxes, truth.crowd)
        if not self.classes:
            boxes, true, crowd = (replace(part, labels=np.zeros_like(part.labels)) for part in (boxes, true, crowd))
        self._true_counts += np.bincount(true.labels, minlength=len(self._true_counts))
        partners, ignored = match_boxes(boxes, true, crowd, self._overlap)
        runners_up = found.is_runner_up()
        surplus = (~runners_up & ~ignored[0]).cumsum() > len(true)
        ranked = _Ranked(found.scores, boxes.labels, runners_up, partners >= 0, ignored, surplus)
        self._images.append((truth.id, ranked))

    def merge(self, other: "AveragePrecision") -> None:
        self._true_counts += other._true_counts
        self._images += other._images

    def scores(self) -> Scores:
        present = np.flatnonzero(self._true_counts).tolist()
        if not present:
            return Scores()
        ranked = self._ranked()
        precisions = np.array([self._average_precisions(ranked, label) for label in present])
        metrics = {self.name: float(precisions.mean()), f"{self.name}50": float(precisions[:, 0].mean())}
        scores = Scores(metrics, score_threshold=self._best_threshold(ranked))
        if not self.classes:
            return scores
        counts = {self.classes[label]: int(self._true_counts[label]) for label in present}
        by_class = dict(zip(counts, precisions.mean(1).tolist(), strict=True))
        totals = ClassTotals("Class of found boxes", "boxes", counts)
        at_half = dict(zip(counts, precisions[:, 0].tolist(), strict=True))
        per_class = {self.name: by_class, f"{self.name}50": at_half}
        return replace(scores, per_class=per_class, totals=dict.fromkeys(per_class, totals))

    def statistics(self) -> Statistics:
        if not self._images:
            return {}
        ranked = self._ranked()
        whole = _Ranking(self._true_counts.copy(), ranked.scores, ranked.labels, ranked.hits, ranked.ignored)
        return {self.name: whole, f"{self.name}50": replace(whole, hits=whole.hits[:1], ignored=whole.ignored[:1])}

    def _overlap(self, found: Boxes, true: Boxes, is_crowd: bool) -> NDArray[np.float64]:
        return box_overlap(found, true, is_crowd)

    def _scored_and_ignored(self, true: Boxes, crowd: Boxes) -> tuple[Boxes, Boxes]:
        return true, crowd

    def _ranked(self) -> _Ranked:
        # Sorted by image first, so that ties do not depend on batches or ranks.
        images = [ranked for _, ranked in sorted(self._images, key=lambda image: image[0])]
        order = np.argsort(-np.concatenate([image.scores for image in images]), kind="stable")
        return _Ranked(*(np.concatenate(parts, -1)[..., order] for parts in zip(*images, strict=True)))

    def _average_precisions(self, ranked: _Ranked, label: int) -> NDArray[np.float64]:
        """One per IoU threshold."""
        rows = np.flatnonzero(ranked.labels == label)
        curve = _Curve(np.zeros_like(rows), ranked.hits[:, rows], ranked.ignored[:, rows])
        return curve.average_precisions(np.ones((1, 1), np.int32), self._true_counts[[label]])[:, 0]

    def _best_threshold(self, ranked: _Ranked) -> float | None:
        """Of the thresholds with about the best F1 at IoU 0.5, the one that counts best. It lies between two scores."""
        ranked = _Ranked._make(part[..., ~ranked.runners_up] for part in ranked)  # no threshold above 0 gives those
        if not ranked.hits[0].any():
            return None
        f1 = 2 * ranked.hits[0].cumsum() / ((~ranked.ignored[0]).cumsum() + self._true_counts.sum())
        # A few lucky hits among faint boxes must not open the gate to all such boxes.
        faintness = np.log(_FAINT / ranked.scores.clip(1e-6, _FAINT))
        f1 -= _DOUBT * faintness / np.sqrt(self._true_counts.sum())
        following = np.append(ranked.scores[1:].astype(np.float64), -np.inf)
        f1 = np.where(ranked.scores > following, f1, -1)  # no threshold can part equal scores
        count_error = np.where(ranked.ignored[0], 0, np.where(ranked.surplus, 1, -1)).cumsum()
        last = np.lexsort((-f1, count_error, f1 < f1.max() - _F1_SLACK))[0]
        return float(ranked.scores[last] + max(following[last], 0)) / 2


class MaskAveragePrecision(AveragePrecision):
    name = "mask_ap"

    def _overlap(self, found: Boxes, true: Boxes, is_crowd: bool) -> NDArray[np.float64]:
        """0 for a found mask that cannot match, by its class and window. It is then never blended."""
        iou = np.zeros((len(found), len(true)))
        if not iou.size or MASKS not in found.extras:
            return iou
        masks, pairs = found.extras[MASKS], zip(masks_of(true), true.corners, strict=True)
        targets = [mask or ObjectMask.filling(box, masks[0].image_size) for mask, box in pairs]
        own = _windows(targets)
        # The share of each true window that a found one covers, and so the most pixels that their masks can share.
        shared = box_iou(own, _windows(masks), is_crowd=True).T * box_areas(own)
        needed = 0 if is_crowd else IOU_THRESHOLDS[0] * np.array([each.area for each in targets]) - 0.5
        rows = np.flatnonzero(((shared > needed) & (found.labels[:, None] == true.labels)).any(1))
        iou[rows] = mask_iou(list(masks[rows]), targets, is_crowd)
        return iou

    def _scored_and_ignored(self, true: Boxes, crowd: Boxes) -> tuple[Boxes, Boxes]:
        """An object without an outline counts neither as found nor as missed."""
        outlined = has_mask(true)
        return true.select(outlined), Boxes.concatenate([crowd, true.select(~outlined)])

    def _best_threshold(self, ranked: _Ranked) -> None:
        """The boxes choose it."""


def _windows(masks: Iterable[ObjectMask]) -> NDArray[Any]:
    return np.array(
        [(each.left, each.top, each.left + each.shape[1], each.top + each.shape[0]) for each in masks], float
    )
