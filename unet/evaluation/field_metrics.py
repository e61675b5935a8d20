"""Scores whole fields. One is right when its document has a true field of that class with exactly that text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unet.documents.fields import fields_of
from unet.errors import counted
from unet.structures.boxes import Boxes
from unet.structures.prediction import ScoredBoxes
from unet.structures.records import Record, TextUnit
from unet.structures.scores import Tally

Texts = Counter[tuple[str, str]]  # by class and text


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

    def add(self, record: Record, given: ScoredBoxes | None) -> None:
        if record.boxes is None or given is None:
            return
        flawless = self._texts(ScoredBoxes(record.boxes, given.scores, given.probabilities))
        true = flawless if record.fields is None else self._true_texts(record.fields.boxes)
        self.counts.add(true, self._texts(given))
        self._ceiling.add(true, flawless)
        if record.fields is not None:
            rows = np.array(record.fields.rows)
            uncovered, multi_row = int((rows == 0).sum()), int((rows > 1).sum())
            self.caveats.update(text_from_words=record.fields.borrowed, uncovered=uncovered, multi_row=multi_row)

    def metrics(self) -> dict[str, float]:
        metrics = self.counts.metrics()
        if metrics and self._unit == "words":
            metrics["field_f1_ceiling"] = self._ceiling.total().scores()["f1"]
        return metrics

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
