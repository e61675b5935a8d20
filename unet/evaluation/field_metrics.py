"""Scores whole documents: their fields, their values and their line items."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from unet.documents.expected import Expected, PageLabels, expected_documents, page_labels, single_classes
from unet.documents.extraction import Extractor, PageFields
from unet.documents.field_plan import expected_in
from unet.errors import counted
from unet.evaluation.judging import Judgement, Texts, judge
from unet.model.task import Metric
from unet.structures.boxes import Boxes
from unet.structures.links import FIELD, Links
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import Dataset, Truth
from unet.structures.scores import ClassTotals, Scores, Tally
from unet.structures.spec import ModelSpec
from unet.structures.statistics import Ratio, Statistics, values_of

MEANINGS = {
    "field_precision": "share of the predicted fields whose class and whole text are right",
    "field_recall": "share of the true fields that come back with their class and whole text",
    "field_f1": "F1 of whole fields, over all classes",
    "document_accuracy": "share of the documents with every field right, and no extra one",
    "value_accuracy": "share of the values that are right: as parsed, or else by letters and digits in any case",
    "value_accuracy_exact": "share of the values whose text is exactly the expected one",
    "row_f1": "F1 of line items, each with all its cells right",
}
_CEILING = {"field_f1_ceiling": "field F1 if every word got its true class and field: what the OCR allows"}
_OF_ENTITIES = {"field_f1": "F1 of whole fields, from the true boxes and their text: no end-to-end figure"}
_CAVEATS = {
    "text_from_words": "without text in the labels, and so scored against the OCR's own words, "
    "whose errors go uncounted",
    "uncovered": "covered by no word, and so missed",
    "multi_row": "on several rows, and so missed, as this model gives each row as a field of its own",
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

    def statistics(self) -> Statistics:
        total = self.total()
        statistics: Statistics = {f"field_{name}": ratio for name, ratio in total.ratios().items()}
        return statistics | {"document_accuracy": Ratio.of(self.perfect, self.documents)}

    def metrics(self) -> dict[str, float]:
        return values_of(self.statistics()) if self.true else {}


def measurable(spec: ModelSpec, dataset: Dataset, split: str) -> list[str]:
    """The metrics that the split's labels give a value, whatever is predicted."""
    if not spec.reads_text:
        return []
    extractor, documents = Extractor(spec), expected_in(dataset, split, spec.field_rows)
    single = _single(spec, documents)
    return list(
        _scores(
            {str(n): judge(extractor.document([]), each, extractor, single) for n, each in enumerate(documents)}
        ).metrics
    )


class FieldMetrics(Metric):
    """Keeps each page's fields, and judges documents at the end, as their pages may lie on different ranks."""

    def __init__(self, spec: ModelSpec, with_ceiling: bool = False) -> None:
        self._spec, self._extractor = spec, Extractor(spec)
        self._with_ceiling = with_ceiling and spec.text_unit == "words"
        self._pages: list[tuple[PageLabels, PageFields, PageFields]] = []  # with the predicted and the flawless fields
        self.caveats = Counter(dict.fromkeys(_CAVEATS, 0))  # numbers of true fields

    def add(self, truth: Truth, prediction: Prediction) -> None:
        given, links = prediction.given, prediction.links
        labels = page_labels(truth, self._spec.box_classes) if self._spec.reads_text else None
        if labels is None:
            return
        predicted = flawless = PageFields()
        if given is not None:
            predicted = self._extractor.page(given, links, labels.number)
        if self._with_ceiling and truth.boxes:
            flawless = flawless_page(self._extractor, truth.boxes, links is not None, labels.number)
        self._pages.append((labels, predicted, flawless))
        if truth.fields is not None and truth.values is None:
            rows = np.array(truth.fields.rows)
            uncovered, multi_row = int((rows == 0).sum()), int((rows > 1).sum()) * (links is None)
            self.caveats.update(text_from_words=truth.fields.borrowed, uncovered=uncovered, multi_row=multi_row)

    def merge(self, other: "FieldMetrics") -> None:
        self._pages += other._pages
        self.caveats.update(other.caveats)

    def scores(self) -> Scores:
        scores = _scores(self._judge((labels, predicted) for labels, predicted, _ in self._pages))
        if self._with_ceiling and "field_f1" in scores.metrics:
            best = _scores(self._judge((labels, flawless) for labels, _, flawless in self._pages))
            scores |= Scores({"field_f1_ceiling": best.metrics["field_f1"]}, meanings=_CEILING)
        return scores if self._spec.text_unit == "words" else scores | Scores(meanings=_OF_ENTITIES)

    def statistics(self) -> Statistics:
        statistics = _statistics(self._judge((labels, predicted) for labels, predicted, _ in self._pages).values())
        if self._with_ceiling:
            best = self._judge((labels, flawless) for labels, _, flawless in self._pages)
            statistics["field_f1_ceiling"] = _count_fields(best.values()).statistics()["field_f1"]
        return statistics

    def notes(self) -> list[str]:
        total = counted(sum(len(labels.printed) for labels, _, _ in self._pages), "true field")
        return [f"{number:,} of {total}: {_CAVEATS[kind]}." for kind, number in self.caveats.items() if number]

    def _judge(self, pages: Iterable[tuple[PageLabels, PageFields]]) -> dict[str, Judgement]:
        spec, extractor, found = self._spec, self._extractor, defaultdict[str, list[PageFields]](list)
        for labels, fields in sorted(pages, key=lambda page: page[0].number):
            found[labels.document].append(fields)
        expected = expected_documents((page[0] for page in self._pages), spec.box_classes, spec.field_rows)
        single = _single(spec, expected.values())
        return {
            name: judge(extractor.document(found[name]), each, extractor, single) for name, each in expected.items()
        }


def _single(spec: ModelSpec, documents: Iterable[Expected]) -> tuple[str, ...]:
    """A model from before habits were stored leaves it to the scored documents."""
    return single_classes(documents) if spec.field_habits.single is None else spec.field_habits.single


def flawless_page(extractor: Extractor, words: Boxes, with_links: bool, number: int = 1) -> PageFields:
    """What a page gives if each word gets its true class."""
    certain = np.eye(len(extractor.spec.box_classes), dtype=np.float32)[words.labels]
    return extractor.page(
        ScoredBoxes(words, certain.max(1), certain), _true_links(words) if with_links else None, number
    )


def _true_links(words: Boxes) -> Links | None:
    if FIELD not in words.extras:
        return None
    ids = np.where(words.extras[FIELD] > 0, words.extras[FIELD], -1 - np.arange(len(words)))
    distinct, numbers = np.unique(ids, return_inverse=True)
    return Links(numbers, np.ones(len(distinct), np.float32))


def _count_fields(judgements: Iterable[Judgement]) -> FieldCounts:
    counts = FieldCounts()
    for each in judgements:
        counts.add(each.true_fields, each.predicted_fields)
    return counts


def _statistics(judgements: Collection[Judgement]) -> Statistics:
    values = [outcome for each in judgements for outcome in each.values]
    rows = [outcome for each in judgements for outcome in each.rows]
    true, predicted = sum(bool(each.expected) for each in rows), sum(bool(each.extracted) for each in rows)
    return _count_fields(judgements).statistics() | {
        "value_accuracy": Ratio.of(sum(each.right for each in values), len(values)),
        "value_accuracy_exact": Ratio.of(sum(each.expected == each.extracted for each in values), len(values)),
        "row_f1": Tally(true, predicted, sum(each.right for each in rows)).ratios()["f1"],
    }


def _scores(judgements: dict[str, Judgement]) -> Scores:
    counts, overall = _count_fields(judgements.values()), values_of(_statistics(judgements.values()))
    verdicts = {name: each.verdict for name, each in judgements.items()}
    scores = Scores(counts.metrics(), meanings=MEANINGS, fields=counts.by_class(), documents=verdicts)
    values = [outcome for each in judgements.values() for outcome in each.values]
    if any(each.expected for each in values):
        metrics = {name: overall[name] for name in ("value_accuracy", "value_accuracy_exact")}
        totals = dict(sorted(Counter(each.label for each in values).items()))
        right = Counter(each.label for each in values if each.right)
        by_class = {"value_accuracy": {label: right[label] / count for label, count in totals.items()}}
        scores |= Scores(metrics, by_class, {"value_accuracy": ClassTotals("Value", "documents", totals)})
    if "row_f1" in overall:
        scores |= Scores({"row_f1": overall["row_f1"]})
    return scores
