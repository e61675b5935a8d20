"""Scores whole fields. One is right when its document has a true field of that class with exactly that text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unet.documents.fields import fields_of
from unet.errors import counted
from unet.structures.boxes import Boxes
from unet.structures.prediction import ScoredBoxes
from unet.structures.records import TextUnit, Truth
from unet.structures.scores import Scores, Tally

Texts = Counter[tuple[str, str]]  # by class and text
_MEANINGS = {
    "field_precision": "share of the predicted fields whose class and whole text are right",
    "field_recall": "share of the true fields that come back with their class and whole text",
    "field_f1": "F1 of whole fields, from the true boxes and their text: no end-to-end figure",
    "document_accuracy": "share of the documents with every field right, and no extra one",
    "field_f1_ceiling": "field F1 if every word got its true class: what the OCR and the merging allow",
}


@dataclass
class FieldCounts:
    documents: int = 0
    perfect: int = 0
    true: Counter[str] = field(default_factory=Counter)  # these three by class
    predicted: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)

    def add(self, true: Texts, predicted: Texts) -> None:
        """One document. Each true field is matched at most once."""
        self.documents += 1
        self.perfect += true == predicted
        for counts, texts in ((self.true, true), (self.predicted, predicted), (self.right, true & predicted)):
            counts.update(label for label, _ in texts.elements())

    def total(self) -> Tally:
        return Tally(self.true.total(), self.predicted.total(), self.right.total())

    def by_class(self) -> dict[str, Tally]:
        names = sorted(self.true | self.predicted)
        return {name: Tally(self.true[name], self.predicted[name], self.right[name]) for name in names}

    def metrics(self) -> dict[str, float]:
        if not self.true:
            return {}
        scores = {f"field_{name}": value for name, value in self.total().scores().items()}
        return scores | {"document_accuracy": self.perfect / self.documents}


class FieldMetrics:
    """Each labelled image is a document."""

    def __init__(self, classes: Sequence[str], unit: TextUnit) -> None:
        self._classes, self._unit = classes, unit
        self.counts, self._ceiling = FieldCounts(), FieldCounts()
        self.caveats = Counter({"text_from_words": 0, "uncovered": 0, "multi_row": 0})  # numbers of true fields

    def add(self, truth: Truth, given: ScoredBoxes | None) -> None:
        if truth.boxes is None or given is None:
            return
        flawless = self._texts(ScoredBoxes(truth.boxes, given.scores, given.probabilities))
        true = flawless if truth.fields is None else self._true_texts(truth.fields.boxes)
        self.counts.add(true, self._texts(given))
        self._ceiling.add(true, flawless)
        if truth.fields is not None:
            rows = np.array(truth.fields.rows)
            uncovered, multi_row = int((rows == 0).sum()), int((rows > 1).sum())
            self.caveats.update(text_from_words=truth.fields.borrowed, uncovered=uncovered, multi_row=multi_row)

    def scores(self) -> Scores:
        metrics = self.counts.metrics()
        if metrics and self._unit == "words":
            metrics["field_f1_ceiling"] = self._ceiling.total().scores()["f1"]
        meanings = _MEANINGS | ({"field_f1": "F1 of whole fields, over all classes"} if self._unit == "words" else {})
        return Scores(metrics, meanings=meanings, fields=self.counts.by_class())

    def notes(self) -> list[str]:
        meanings = {
            "text_from_words": "without text in the labels, and so scored against the OCR's own words, "
            "whose errors go uncounted",
            "uncovered": "covered by no word, and so missed",
            "multi_row": "on several rows, and so missed, as each row comes back as a field of its own",
        }
        total = counted(self.counts.total().true, "true field")
        return [f"{number:,} of {total}: {meanings[kind]}." for kind, number in self.caveats.items() if number]

    def _texts(self, scored: ScoredBoxes) -> Texts:
        return Counter((each.label, each.text) for each in fields_of(scored, self._classes, self._unit))

    def _true_texts(self, boxes: Boxes) -> Texts:
        return Counter(zip((self._classes[label] for label in boxes.labels), boxes.texts, strict=True))
