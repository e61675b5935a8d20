"""Scores key-value pairs. One is right when both of its fields have exactly the true boxes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from unet.documents.fields import is_field
from unet.model.task import Metric
from unet.structures.boxes import Boxes
from unet.structures.links import FIELD, KEYS, UNKNOWN, ids_of, labelled_pairs
from unet.structures.prediction import Prediction
from unet.structures.records import Truth
from unet.structures.scores import ClassTotals, Scores, Tally
from unet.structures.statistics import Statistics, values_of

Pairs = dict[tuple[tuple[int, ...], tuple[int, ...]], str]  # the rows of a key and of its value, to their classes


class LinkMetric(Metric):
    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self._true, self._predicted, self._right = Counter[str](), Counter[str](), Counter[str]()

    def add(self, truth: Truth, prediction: Prediction) -> None:
        boxes, given, links = truth.boxes, prediction.given, prediction.links
        if boxes is not None and truth.fields is not None:
            self._true.update(self._uncovered(truth.fields.boxes, boxes))
        if boxes is None or given is None or links is None or (ids_of(boxes, KEYS) == UNKNOWN).all():
            return
        true = self._pairs(labelled_pairs(boxes), ids_of(boxes, FIELD), boxes)
        predicted = self._pairs((pair[:2] for pair in links.pairs), links.fields, given.boxes)
        self._true.update(true.values())
        self._predicted.update((predicted | true)[pair] for pair in predicted)
        self._right.update(true[pair] for pair in true.keys() & predicted)

    def merge(self, other: "LinkMetric") -> None:
        self._true += other._true
        self._predicted += other._predicted
        self._right += other._right

    def scores(self) -> Scores:
        if not self._true:
            return Scores()
        counts = self._true, self._predicted, self._right
        by_kind = {kind: Tally(*(each[kind] for each in counts)).scores()["f1"] for kind in sorted(self._true)}
        totals = ClassTotals("Key and value", "pairs", dict(self._true))
        return Scores(values_of(self.statistics()), {"link_f1": by_kind}, {"link_f1": totals})

    def statistics(self) -> Statistics:
        return {"link_f1": Tally(self._true.total(), self._predicted.total(), self._right.total()).ratios()["f1"]}

    def _uncovered(self, rectangles: Boxes, words: Boxes) -> Iterator[str]:
        """The classes of the true pairs of which an end has no word. They can only be missed."""
        labels = dict(zip(ids_of(rectangles, FIELD).tolist(), rectangles.labels.tolist(), strict=True))
        covered = set(ids_of(words, FIELD).tolist())
        for pair in labelled_pairs(rectangles):
            if labels.keys() >= set(pair) and not covered.issuperset(pair):
                yield self._kind(labels[end] for end in pair)

    def _kind(self, labels: Iterable[int]) -> str:
        return " → ".join(self._classes[label] for label in labels)

    def _pairs(self, pairs: Iterable[tuple[int, int]], fields: NDArray[np.int64], boxes: Boxes) -> Pairs:
        """Without those of which an end has no box, or is no field."""
        members = defaultdict(list)
        for row, (field, label) in enumerate(zip(fields.tolist(), boxes.labels, strict=True)):
            if is_field(self._classes[label]):
                members[field].append(row)
        ends = ((tuple(members[key]), tuple(members[value])) for key, value in pairs)
        return {pair: self._kind(boxes.labels[end[0]] for end in pair) for pair in ends if all(pair)}
