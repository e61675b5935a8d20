"""What a labelled document should give, from its known values or else from its rectangles."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from unet.documents.field_types import AMOUNT, DATE, FieldTypes, readings
from unet.documents.fields import is_field
from unet.documents.rows import reading_order, upright
from unet.documents.words import plain_text
from unet.structures.links import ROW
from unet.structures.records import Record, TrueValues, Truth

USUALLY = 0.9  # the share of documents that makes a habit
DEFAULT_TABLE = "items"


class Printed(NamedTuple):
    label: str
    text: str
    row: int  # its id on the page; 0 or less in none


class PageLabels(NamedTuple):
    document: str
    number: int
    printed: list[Printed]
    values: TrueValues | None


@dataclass(frozen=True)
class Expected:
    texts: dict[str, list[str]]  # by class, for all that is in no line item. A class that is absent is not known
    rows: dict[str, list[dict[str, str]]]  # by table, if known
    printed: list[Printed]
    from_values: bool

    def all_texts(self) -> Iterable[tuple[str, str]]:
        yield from ((label, text) for label, texts in self.texts.items() for text in texts)
        yield from (cell for rows in self.rows.values() for row in rows for cell in row.items())

    def settled(self, types: FieldTypes) -> "Expected":
        """Accounts need not follow the print's habits: the known 1.459 may be printed 1,459, and 5/1/24 as 1.5.24.

        A known value that those habits would misread becomes its printed text.
        """
        printed = {(label, types.parse(label, text)): text for label, text, _ in self.printed}

        def settle(label: str, text: str) -> str:
            kind = types.types.get(label)
            if not self.from_values or kind not in (AMOUNT, DATE) or (label, types.parse(label, text)) in printed:
                return text
            return next(
                (printed[label, each] for each in readings(kind, text).values() if (label, each) in printed), text
            )

        texts = {label: [settle(label, text) for text in own] for label, own in self.texts.items()}
        rows = {
            name: [{label: settle(label, text) for label, text in row.items()} for row in own]
            for name, own in self.rows.items()
        }
        return replace(self, texts=texts, rows=rows)


def page_labels(truth: Truth | Record, classes: Sequence[str]) -> PageLabels | None:
    boxes = truth.fields.boxes if truth.fields else truth.boxes
    if boxes is None and truth.values is None:
        return None
    printed = []
    if boxes is not None:
        for index in reading_order(upright(boxes).corners) if ROW in boxes.extras else range(len(boxes)):
            label, text = classes[boxes.labels[index]], plain_text(boxes.texts[index])
            if is_field(label) and (text or truth.fields):
                printed.append(Printed(label, text, int(boxes.extras[ROW][index]) if ROW in boxes.extras else 0))
    return PageLabels(document_of(truth), truth.page.number if truth.page else 1, printed, truth.values)


def document_of(truth: Truth | Record) -> str:
    return truth.page.document if truth.page else truth.id


def expected_documents(
    pages: Iterable[PageLabels | None], classes: Sequence[str], tables: dict[str, list[str]]
) -> dict[str, Expected]:
    """By id. A row of rectangles belongs to the one of `tables` that has most of its classes."""
    by_document = defaultdict[str, list[PageLabels]](list)
    for page in sorted(filter(None, pages), key=lambda page: page[:2]):
        by_document[page.document].append(page)
    return {name: _expected(own, classes, tables) for name, own in by_document.items()}


def _expected(pages: list[PageLabels], classes: Sequence[str], tables: dict[str, list[str]]) -> Expected:
    printed = [each for page in pages for each in page.printed]
    if values := pages[0].values:
        texts = {label: [plain_text(text)] if text.strip() else [] for label, text in values.values.items()}
        rows = {name: list(filter(None, map(_filled, rows))) for name, rows in values.rows.items()}
        return Expected(texts, rows, printed, from_values=True)
    texts = {label: [] for label in classes if is_field(label)}
    cells = defaultdict[tuple[int, int], dict[str, str]](dict)
    for page in pages:
        for label, text, number in page.printed:
            if number > 0:
                row = cells[page.number, number]
                row[label] = f"{row.get(label, '')} {text}".strip()
            else:
                texts[label].append(text)
    rows = {name: [] for name in tables} if cells else {}
    for row in cells.values():
        table = max(tables, key=lambda name: len(row.keys() & tables[name]), default=DEFAULT_TABLE)
        rows.setdefault(table, []).append({label: row[label] for label in tables.get(table, row) if label in row})
    return Expected(texts, {name: list(filter(None, own)) for name, own in rows.items()}, printed, from_values=False)


def _filled(row: dict[str, str]) -> dict[str, str]:
    return {label: plain_text(text) for label, text in row.items() if text.strip()}


def single_classes(documents: Iterable[Expected]) -> tuple[str, ...]:
    """Those of which a document usually has one text, if it has any."""
    having, single = Counter[str](), Counter[str]()
    for document in documents:
        having.update(label for label, texts in document.texts.items() if texts)
        single.update(label for label, texts in document.texts.items() if len(set(texts)) == 1)
    return tuple(label for label in having if single[label] >= USUALLY * having[label])
