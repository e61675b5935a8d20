"""From predictions on pages to a document's record. Validation, `evaluate` and `predict` all come through here."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from unet.documents.confidence import Calibration
from unet.documents.document import Document, Row
from unet.documents.field_types import FieldTypes, Parsed
from unet.documents.fields import Field, FieldPair, are_fields, field_of, fields_of, joined
from unet.documents.line_items import linked_rows, rows_by_geometry
from unet.documents.rows import Corners, levelled, upright
from unet.errors import some
from unet.structures.boxes import Boxes
from unet.structures.links import Links
from unet.structures.prediction import ScoredBoxes
from unet.structures.spec import ModelSpec
from unet.structures.verdicts import Evidence

_FAINT = 0.02  # the least probability of a class at which words of no field are still candidates for it


@dataclass(frozen=True)
class PageFields:
    fields: list[Field] = field(default_factory=list)
    pairs: list[FieldPair] = field(default_factory=list)
    faint: list[Field] = field(default_factory=list)  # less likely than not, yet they can support a value or fill a gap
    ruled_out: list[Field] = field(default_factory=list)  # by their class's type
    has_linked_rows: bool = False


class Extractor:
    def __init__(self, spec: ModelSpec, calibration: Calibration | None = None) -> None:
        self.spec, self.calibration = spec, calibration or Calibration()
        self.types = FieldTypes(spec.field_types, spec.field_habits)
        self._single, self._familiar = spec.field_habits.single or (), frozenset(spec.field_habits.familiar)
        self._columns = {label for labels in spec.field_rows.values() for label in labels}

    def page(self, given: ScoredBoxes, links: Links | None = None, number: int = 1) -> PageFields:
        classes, corners = self.spec.box_classes, upright(given.boxes).corners
        level = levelled(corners) if self._columns else corners
        fields = fields_of(given, classes, self.spec.text_unit, number, links, level)
        return PageFields(
            [each for each in fields if self._fits(each)],
            list(_pairs(given, classes, links, number, level)) if links else [],
            [each for each in self._faint(given, number, level) if self._fits(each)],
            [each for each in fields if not self._fits(each)],
            has_linked_rows=links is not None and links.rows is not None,
        )

    def document(self, pages: Sequence[PageFields], errors: Sequence[str] = ()) -> Document:
        """`pages` are in order. `errors` say why others are missing."""
        fields = [each for page in pages for each in page.fields]
        faults, tables, placed = list(errors), {}, dict[int, Field | None]()
        for name, columns in self.spec.field_rows.items():
            group = linked_rows if any(page.has_linked_rows for page in pages) else rows_by_geometry
            rows = group([each for each in fields if each.label in columns], self.types.types)
            tables[name] = [self._row(row, columns) for row in rows]
            for row in rows:
                placed |= self._whole(row)
        loose = [each for each in fields if id(each) not in placed]
        fields = [whole for each in fields if (whole := placed.get(id(each), each))]
        if strays := [each.text for each in loose if self.is_only_a_column(each.label)]:
            faults.append(f"In no line item: {some(list(map(repr, strays)))}.")
        candidates = defaultdict[str, list[Field]](list)
        for each in loose:
            if not self.is_only_a_column(each.label):
                candidates[each.label].append(each)
        chosen, weighed = {}, dict[int, Field]()
        for label in dict.fromkeys([*candidates, *self._single]):
            faint = [each for page in pages for each in page.faint if each.label == label]
            weighed |= self._weigh(label, [*candidates[label], *faint])
            if best := self._choose(label, candidates[label], faint, weighed):
                chosen[label] = weighed[id(best)]
                fields += [best] if any(best is each for each in faint) else []
        fields = [weighed.get(id(each)) or self._rated(each) for each in sorted(fields, key=lambda each: each.page)]
        document = Document(fields, chosen, tables, [pair for page in pages for pair in page.pairs], [], [], self.types)
        faults += self._faults(document, [each for page in pages for each in page.ruled_out])
        doubts = list(self._doubts(document))
        return replace(document, faults=list(dict.fromkeys(faults)), doubts=doubts, errors=tuple(errors))

    def boxes(self, page: PageFields) -> Boxes:
        """One page's whole fields, to draw."""
        fields = self.document([replace(page, faint=[])]).fields
        labels = [self.spec.box_classes.index(each.label) for each in fields]
        return Boxes.of([each.box for each in fields], labels, [each.text for each in fields])

    def shipped(self, document: Document) -> list[Field]:
        """What a user takes from it: one value of the classes that have one, the cells, and all fields of the rest."""
        values = [each for label, each in document.chosen.items() if label in self._single]
        cells = [each for rows in document.tables.values() for row in rows for each in row.values()]
        return values + cells + [each for each in document.fields if each.label not in (*self._single, *self._columns)]

    def _fits(self, each: Field) -> bool:
        return bool(self.types.meanings(each.label, each.text))

    def is_only_a_column(self, label: str) -> bool:
        return label in self._columns and label not in self._single

    def _faint(self, given: ScoredBoxes, number: int, level: Corners) -> list[Field]:
        classes = self.spec.box_classes
        is_other = ~are_fields(classes)
        if not self._single or not is_other.any():
            return []
        known = given.probabilities.shape[1]
        odds = given.probabilities * np.isin(classes[:known], self._single)
        is_faint = is_other[given.boxes.labels] & (odds.max(1) >= _FAINT)
        boxes = replace(given.boxes, labels=np.where(is_faint, odds.argmax(1), is_other.argmax()))
        return fields_of(ScoredBoxes(boxes, odds.max(1), odds), classes, self.spec.text_unit, number, level=level)

    def _row(self, fields: list[Field], columns: Sequence[str]) -> Row:
        row = {}
        for label in columns:
            if parts := [each for each in fields if each.label == label]:
                if label in self.types.types:
                    row[label] = self._weigh(label, parts, rivals=True)[
                        id(max(parts, key=lambda each: each.confidence))
                    ]
                else:
                    row[label] = self._rated(joined(parts))
        return row

    def _whole(self, row: list[Field]) -> dict[int, Field | None]:
        """What each field becomes: the first line of a wrapped cell takes in the others on its page."""
        cells, whole = defaultdict[tuple[int, str], list[Field]](list), dict[int, Field | None]()
        for each in row:
            whole[id(each)] = each
            if self.spec.text_unit == "words" and each.label not in self.types.types:
                cells[each.page, each.label].append(each)
        for parts in cells.values():
            whole |= dict.fromkeys(map(id, parts)) | {id(parts[0]): joined(parts)}
        return whole

    def _weigh(self, label: str, candidates: list[Field], rivals: bool = False) -> dict[int, Field]:
        """Where only one value can be right, the places that show it support each other, and other values detract."""
        if not rivals and label not in self._single:
            return {id(each): self._rated(each) for each in candidates}
        alike = defaultdict[Parsed, list[Field]](list)
        for each in candidates:
            alike[self.types.key(label, each.text)].append(each)
        support = {key: 1 - math.prod(1 - each.evidence.label for each in group) for key, group in alike.items()}
        total, weighed = max(sum(support.values()), 1e-9), dict[int, Field]()
        for key, group in alike.items():
            ocr = 1 - math.prod(1 - each.evidence.ocr for each in group)
            for each in group:
                familiar = self.types.checksum(label, each.text) in self._familiar
                evidence = Evidence(support[key] ** 2 / total, ocr, each.evidence.grouping, familiar)
                weighed[id(each)] = self._rated(replace(each, evidence=evidence))
        return weighed

    def _choose(self, label: str, clear: list[Field], faint: list[Field], weighed: dict[int, Field]) -> Field | None:
        """By the evidence as it stands, so that calibration changes no value. The first wins among equals."""
        if not clear and label not in self.spec.field_habits.required:
            return None
        return max(clear or faint, key=lambda each: (weighed[id(each)].evidence.label, each.confidence), default=None)

    def _rated(self, each: Field) -> Field:
        return replace(each, confidence=self.calibration.confidence(each.label, each.evidence))

    def _faults(self, document: Document, ruled_out: list[Field]) -> Iterator[str]:
        unread = [each for each in ruled_out if each.label not in document.chosen]
        for each in unread:
            yield f"{each.label}: {each.text!r} does not fit its type."
        for name in self.spec.field_habits.required:
            if not (name in document.chosen or document.tables.get(name) or any(each.label == name for each in unread)):
                yield f"{name}: not found."
        if not document.fields and not unread and not self.spec.field_habits.required:
            yield "No field was found."
        cells = (each for rows in document.tables.values() for row in rows for each in row.values())
        for each in (*document.chosen.values(), *cells):
            if len(meanings := self.types.meanings(each.label, each.text)) > 1:
                yield f"{each.label}: {each.text!r} is ambiguous: {' or '.join(map(str, meanings))}."
        for name, rows in document.tables.items():
            usual = [
                label for label in self.spec.field_rows[name] if sum(label in row for row in rows) > 0.75 * len(rows)
            ]
            for number, row in enumerate(rows, 1):
                if lacking := [label for label in usual if label not in row]:
                    yield f"{name}: line item {number} lacks {', '.join(lacking)}."

    def _doubts(self, document: Document) -> Iterator[str]:
        unsure = defaultdict[str, list[Field]](list)
        for each in sorted(self.shipped(document), key=lambda each: each.confidence):
            if each.confidence < self.calibration.review_below:
                unsure[each.label].append(each)
        for label, (least, *others) in unsure.items():
            more = f", and {len(others):,} more of this class fall short" if others else ""
            yield f"{label}: {least.text!r} has a confidence of only {least.confidence:.3f}{more}."


def _pairs(given: ScoredBoxes, classes: Sequence[str], links: Links, page: int, level: Corners) -> Iterator[FieldPair]:
    """A caption need not be of a field's class."""
    ends = {
        number: field_of(given, classes, np.flatnonzero(links.fields == number).tolist(), page, links, level)
        for number in {number for pair in links.pairs for number in pair[:2]}
    }
    for key, value, confidence in sorted(links.pairs, key=lambda pair: ends[pair.value].place[1::-1]):
        yield FieldPair(ends[key], ends[value], round(float(confidence), 4))
