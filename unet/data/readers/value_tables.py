"""Known values in CSV files and workbooks: a column of file names, and a column for each class."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from unet.data.readers import layout
from unet.data.readers.entry import Entry
from unet.data.readers.list_files import SPLIT_TITLES
from unet.data.readers.source import Source
from unet.errors import InputError, some
from unet.files.tables import TABLE_SUFFIXES, Rows

Json = dict[str, Any]

_ITEMS = "items"  # the name of line items that share a table with their documents' values
_SAMPLE = 20  # rows that show which column names the documents
_LEAST_REPEATED = 0.2  # of the documents of a table with line items. Fewer are slips


@dataclass(eq=False)
class _Sheet:
    file: Path
    name: str
    documents: dict[Path, list[Json]]  # each one's rows
    splits: dict[Path, str | None]


def recognise(source: Source) -> list[Path]:
    """A file that cannot be read counts if it is the only table, so that its fault is reported."""
    files, found = _files(source), []
    for file in files:
        try:
            found += (
                [file]
                if any(_name_column(source, file, rows) is not None for rows in _sheets(source, file).values())
                else []
            )
        except InputError:
            found += [file] if len(files) == 1 or source.settings.format else []
    return found


def read(source: Source) -> Iterator[tuple[Entry, Json]]:
    """Each document with its values as a JSON file would hold them."""
    sheets: list[_Sheet] = []
    for file in recognise(source):
        if file.suffix == ".csv" and (book := file.with_suffix(".xlsx")) in source.label_files(".xlsx"):
            source.report.warn(
                book, f"Passed over, with all its sheets, for {file.name}. To read it, remove that file."
            )
        with source.reading(file, skippable=False):
            sheets += filter(None, (_read_sheet(source, file, *sheet) for sheet in _sheets(source, file).items()))
    # By name, as each split may have an items.csv, and a small one need not repeat a document.
    with_items = {sheet.name for sheet in sheets if any(len(rows) > 1 for rows in sheet.documents.values())}
    single = [sheet for sheet in sheets if sheet.name not in with_items]
    repeating = [sheet for sheet in sheets if sheet.name in with_items]
    described = {image for sheet in single for image in sheet.documents}
    flat = [sheet for sheet in repeating if described.isdisjoint(sheet.documents)]
    varying = _varying_columns(source, flat)
    documents: dict[Path, tuple[Entry, Json]] = {}
    for sheet in single + repeating:
        for image, rows in sheet.documents.items():
            entry = Entry(image, file=sheet.file, split=sheet.splits[image])
            if sheet in repeating and sheet not in flat:
                own: Json = {sheet.name: rows}
            else:
                own = {title: _first(rows, title) for title in rows[0] if title not in varying}
                items = [{title: row[title] for title in row if title in varying} for row in rows]
                own |= {_ITEMS: items} if any(items) else {}
            with source.reading_image(sheet.file, str(image)):
                _merge(documents.setdefault(image, (entry, {}))[1], own)
    return iter(documents.values())


def _files(source: Source) -> list[Path]:
    """Without those that are one image's own, Excel's lock files, and a workbook that was also saved as CSV."""
    files = [file for suffix in TABLE_SUFFIXES for file in source.label_files(suffix) if not source.image_of(file)]
    saved = {file.with_suffix(".xlsx") for file in files if file.suffix == ".csv"}
    return [file for file in files if not file.name.startswith("~$") and file not in saved]


def _sheets(source: Source, file: Path) -> dict[str, Rows]:
    """Each from its titles on: the widest of the rows above the first that names a document."""

    def from_titles(rows: Rows) -> Rows:
        above = takewhile(lambda row: not any(source.has_image(cell, file.parent) for cell in row), rows[:_SAMPLE])
        widths = [max(column for column, cell in enumerate(row) if cell) for row in above]
        return rows[widths.index(max(widths)) :] if widths else []

    return {name: from_titles(rows) for name, rows in source.sheets(file).items()}


def _name_column(source: Source, file: Path, rows: Rows) -> int | None:
    """None for a table without values. An invoice's number may also be its file's name, so a suffix counts first."""

    def merit(column: int) -> tuple[int, int]:
        cells = [row[column] for row in sample if len(row) > column]
        found = [cell for cell in cells if source.has_image(cell, file.parent)]
        return sum("." in cell for cell in found), len(found)

    sample = rows[1 :: len(rows) // _SAMPLE + 1]
    columns = [column for column in range(len(rows[0])) if _is_value(rows, column)] if sample else []
    best = max(columns, key=merit, default=None)
    return best if best is not None and len(columns) > 1 and merit(best)[1] else None


def _is_value(rows: Rows, column: int) -> bool:
    """A column without a title is a row's number, as pandas writes it."""
    cells = (row[column] for row in rows[1:] if len(row) > column)
    is_split = rows[0][column].lower() in SPLIT_TITLES and all(layout.split_named(cell) for cell in cells if cell)
    return bool(rows[0][column]) and not is_split


def _read_sheet(source: Source, file: Path, name: str, rows: Rows) -> _Sheet | None:
    if (names := _name_column(source, file, rows)) is None:
        return None
    titles = rows[0]
    if twice := [title for title, count in Counter(filter(None, titles)).items() if count > 1]:
        raise InputError(f"has two columns called {some(twice)}. Rename one.")
    columns = [column for column in range(len(titles)) if _is_value(rows, column)]
    split = next((column for column, title in enumerate(titles) if title and column not in columns), None)
    sheet = _Sheet(file, name, defaultdict(list), {})
    for row in rows[1:]:
        cells = row + [""] * (len(titles) - len(row))
        if any(cells[len(titles) :]):
            raise InputError(f"has more cells than titles in the row of '{cells[names]}'. Put its values in quotes.")
        if not cells[names]:
            raise InputError(f"has a row without a file name: {some([*filter(None, row)])}. Fill it in, or remove it.")
        with source.reading_image(file, cells[names]):
            image = source.seek_image(cells[names], file.parent)
            if image is None:
                raise InputError(f"the document '{cells[names]}' is missing. Add it, or remove its row.")
            sheet.documents[image].append({titles[column]: cells[column] for column in columns if column != names})
            stated = None if split is None else layout.split_named(cells[split])
            sheet.splits[image] = (
                sheet.splits.get(image) or stated or layout.split_named(name if layout.is_split_name(name) else "")
            )
    return sheet


def _varying_columns(source: Source, sheets: list[_Sheet]) -> set[str]:
    """Where a document has a row for each line item, its own values are the same in all, or stand only in one."""
    every = [(sheet, image, rows) for sheet in sheets for image, rows in sheet.documents.items()]
    tested = {image for sheet, image, _ in every if "test" in (sheet.splits[image], *source.splits_of(image))}
    deciding = [each for each in every if each[1] not in tested] or every
    differing = {
        (sheet.file, image.name, title)
        for sheet, image, rows in deciding
        for title in rows[0]
        if len({row[title] for row in rows} - {""}) > 1
    }
    if differing and sum(len(rows) > 1 for _, _, rows in deciding) < _LEAST_REPEATED * len(deciding):
        file, name, title = min(differing)
        raise InputError(
            f"{file}: has several rows for {name}, which differ in '{title}'. Keep one. If they are line items, "
            "put those in a sheet or a CSV file of their own."
        )
    return {title for _, _, title in differing}


def _first(rows: list[Json], title: str) -> str:
    return next(filter(None, (row[title] for row in rows)), "")


def _merge(values: Json, more: Json) -> None:
    for title, value in more.items():
        if values.get(title) and value and values[title] != value:
            raise InputError(f"has two values of '{title}' in different tables. Keep one.")
        values[title] = values.get(title) or value
