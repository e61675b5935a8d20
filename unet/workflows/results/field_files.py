"""Each document's record, as JSON and as tables."""

import json
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from unet.documents.document import Document, Origin
from unet.documents.extraction import Extractor
from unet.documents.fields import is_field
from unet.documents.pages import Page
from unet.errors import InputError
from unet.files import atomic_file
from unet.reporting.spreadsheet import Cell, csv_lines, write_workbook
from unet.workflows.results.reorder_buffer import ReorderBuffer
from unet.workflows.results.result_folder import FIELDS_CSV, FIELDS_JSON, FIELDS_XLSX, path_from

_COLUMNS = ("file", "page", "class", "text", "confidence", "left", "top", "right", "bottom")

Sheet = Iterator[Sequence[Cell]]


class FieldWriter:
    """Writes in `draft`, with the documents' paths relative to `folder`, where the files end up."""

    def __init__(self, folder: Path, draft: Path, spool: IO[bytes], extractor: Extractor) -> None:
        self._folder, self._draft, self._extractor = folder, draft, extractor
        self._pages, self._documents = ReorderBuffer(spool), ReorderBuffer(spool)

    def add(self, page_id: int, fields: bytes) -> None:
        """`fields` are the page's `PageFields`, pickled."""
        self._pages.add(page_id, fields)

    def finish(
        self,
        pages: Sequence[Page],
        problems: Mapping[int, InputError],
        on_document: Callable[[Sequence[Page], Document], None],
    ) -> None:
        """`problems` are by page id. They are written too, so that a failed page cannot pass for one without fields."""
        with atomic_file(self._draft / FIELDS_JSON) as listing, atomic_file(self._draft / FIELDS_CSV) as table:
            listing.write(b'{"documents": [')
            table.write(csv_lines([_COLUMNS], "utf-8-sig"))  # Excel needs the mark to read UTF-8
            for index, (path, group) in enumerate(groupby(pages, lambda page: page.path)):
                own, file = list(group), path_from(self._folder, path)
                errors = [str(problems[page.id]) for page in own if page.id in problems]
                done = [pickle.loads(self._pages.get(page.id)) for page in own if page.id not in problems]
                document = replace(
                    self._extractor.document(done, errors), origin=Origin(file, own[0].count, own[0].dpi)
                )
                text = json.dumps(document.to_dict(), indent=1, ensure_ascii=False)
                listing.write((b",\n" if index else b"\n") + text.encode(errors="backslashreplace"))
                table.write(csv_lines(_field_lines(file, document)))
                self._documents.add(index, pickle.dumps((file, document)))
                on_document(own, document)
            listing.write(b"\n]}\n")
        spec = self._extractor.spec
        sheets = [("Documents", self._document_sheet()), *((name, self._item_sheet(name)) for name in spec.field_rows)]
        sheets += [("Pairs", self._pair_sheet())] if "pairs" in spec.link_kinds else []
        write_workbook(self._draft / FIELDS_XLSX, [*sheets, ("Fields", self._field_sheet())])

    def _stored(self) -> Iterator[tuple[str, Document]]:
        return (pickle.loads(self._documents.get(index)) for index in self._documents.in_order())

    def _document_sheet(self) -> Sheet:
        extractor = self._extractor
        labels = [
            name for name in extractor.spec.box_classes if is_field(name) and not extractor.is_only_a_column(name)
        ]
        yield "file", *self._headers(labels), "needs_review", "review_reasons"
        for file, document in self._stored():
            cells = self._cells(labels, document.values, document.parsed)
            yield file, *cells, document.needs_review, " ".join(document.review_reasons)

    def _item_sheet(self, name: str) -> Sheet:
        labels = self._extractor.spec.field_rows[name]
        yield "file", "page", *self._headers(labels), "confidence"
        for file, document in self._stored():
            parts = document.tables[name], document.rows[name], document.parsed[name], document.confidence[name]
            for row, texts, parsed, confidence in zip(*parts, strict=True):
                yield file, min(cell.page for cell in row.values()), *self._cells(labels, texts, parsed), confidence

    def _pair_sheet(self) -> Sheet:
        yield "file", "page", "key", "value", "confidence"
        for file, document in self._stored():
            for key, value, confidence in document.pairs:
                yield file, value.page, key.text, value.text, confidence

    def _field_sheet(self) -> Sheet:
        yield _COLUMNS
        for file, document in self._stored():
            yield from _field_lines(file, document)

    def _headers(self, labels: Sequence[str]) -> list[str]:
        return [*labels, *(f"{label} (parsed)" for label in labels if label in self._extractor.spec.field_types)]

    def _cells(self, labels: Sequence[str], texts: Mapping[str, str], parsed: Mapping[str, Any]) -> list[Cell]:
        typed = [label for label in labels if label in self._extractor.spec.field_types]
        return [*map(texts.get, labels), *map(parsed.get, typed)]


def _field_lines(file: str, document: Document) -> Sheet:
    for each in document.fields:
        yield file, each.page, each.label, each.text, each.confidence, *each.box
