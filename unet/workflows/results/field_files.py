"""Each document's fields, as JSON and as tables."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

from unet.documents.fields import Document, Field
from unet.documents.pages import Page
from unet.errors import InputError
from unet.files import atomic_file
from unet.reporting.spreadsheet import csv_lines, write_workbook
from unet.workflows.results.reorder_buffer import ReorderBuffer
from unet.workflows.results.result_folder import FIELDS_CSV, FIELDS_JSON, FIELDS_XLSX, path_from

_COLUMNS = ("file", "page", "class", "text", "confidence", "left", "top", "right", "bottom")


class FieldWriter:
    """Writes in `draft`, with the documents' paths relative to `folder`, where the files end up."""

    def __init__(self, folder: Path, draft: Path, spool: IO[bytes]) -> None:
        self._folder, self._draft, self._spool = folder, draft, ReorderBuffer(spool)

    def add(self, page: Page, fields: Sequence[Field]) -> None:
        self._spool.add(page.id, json.dumps([astuple(field) for field in fields]).encode())

    def finish(self, pages: Sequence[Page], problems: Mapping[int, InputError]) -> None:
        """`problems` are by page id. They are written too, so that a failed page cannot pass for one without fields."""
        with atomic_file(self._draft / FIELDS_JSON) as listing, atomic_file(self._draft / FIELDS_CSV) as table:
            listing.write(b'{"documents": [')
            table.write(csv_lines([_COLUMNS], "utf-8-sig"))  # Excel needs the mark to read UTF-8
            for index, document in enumerate(self._documents(pages, problems)):
                text = json.dumps(document, indent=1, ensure_ascii=False)
                listing.write((b",\n" if index else b"\n") + text.encode(errors="backslashreplace"))
                table.write(csv_lines(_rows(document)))
            listing.write(b"\n]}\n")
        rows = (row for document in self._documents(pages, problems) for row in _rows(document))
        write_workbook(self._draft / FIELDS_XLSX, chain([_COLUMNS], rows))

    def _documents(self, pages: Sequence[Page], problems: Mapping[int, InputError]) -> Iterator[dict[str, Any]]:
        for path, group in groupby(pages, lambda page: page.path):
            own = list(group)
            document = Document([Field(*row) for page in own for row in json.loads(self._spool.get(page.id) or b"[]")])
            yield {
                "file": path_from(self._folder, path),
                "pages": own[0].count,
                "dpi": own[0].dpi,
                "errors": [str(problems[page.id]) for page in own if page.id in problems],
                "values": document.values,
                "fields": [
                    {"class": each.label, "text": each.text, "page": each.page}
                    | {"box": each.box, "confidence": each.confidence}
                    for each in document.fields
                ],
            }


def _rows(document: dict[str, Any]) -> Iterator[tuple[str | float, ...]]:
    for field in document["fields"]:
        yield document["file"], field["page"], field["class"], field["text"], field["confidence"], *field["box"]
