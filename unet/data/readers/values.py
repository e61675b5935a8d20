"""Known values without boxes: a JSON file beside each document, or tables. Lists of records are line items."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from unet.data.deciding import deciding
from unet.data.readers import results, value_tables
from unet.data.readers.entry import Entry, class_name
from unet.data.readers.source import Source
from unet.documents.words import plain_text
from unet.errors import InputError, counted, some
from unet.files.parsing import read_json
from unet.files.tables import cell_text
from unet.structures.records import TrueValues

Json = dict[str, Any]

MAX_VALUES, MAX_LENGTH = 20_000, 2000  # of one document; of one value


def recognise(source: Source) -> list[Path]:
    return _own_files(source) or value_tables.recognise(source)


def read(source: Source) -> Iterator[Entry]:
    documents = list(_read_json(source) if _own_files(source) else value_tables.read(source))
    deciding = [each for each in documents if _split_of(source, each[0]) != "test"] or documents
    tables = {name for _, document in deciding for name, value in _flattened(document) if isinstance(value, list)}
    entries = []
    for entry, document in documents:
        with source.reading(entry.own_file):
            entry.shapes, entry.values = [], _values(document, tables)
            entries.append(entry)
    _name_columns(source, entries)
    labelled = {entry.image for entry in entries} | set(map(source.image_of, source.files(".json")))
    others = [image for image in source.images.all() if image not in labelled and source.is_wanted(image)]
    if names := [image.name for image in others if image.is_relative_to(source.path)]:
        source.report.warn(source.root, f"Left out {counted(len(names), 'file')} without values: {some(names, 3)}.")
    return iter(entries)


def _own_files(source: Source) -> list[Path]:
    """Textract's responses are also named after their documents."""
    files = filter(source.image_of, source.label_files(".json"))
    return [file for file in files if not results.mentions(file, '"Blocks"', '"DocumentMetadata"')]


def _read_json(source: Source) -> Iterator[tuple[Entry, Json]]:
    files = _own_files(source)
    folders = {file.parent for file in files}
    for file in source.label_files(".json"):
        if file.parent in folders and not source.image_of(file):
            source.report.count(file, "JSON files without one document of their name left out")
    for file in files:
        with source.reading(file):
            document = read_json(file)
            document = document[0] if isinstance(document, list) and len(document) == 1 else document
            if not isinstance(document, dict):
                raise InputError('is not one record. Write it as {"total": "12.50", "items": [{"name": "Tea"}]}.')
            yield Entry(source.find_image(file.stem, file.parent), file=file), document


def _split_of(source: Source, entry: Entry) -> str | None:
    return entry.split or source.splits_of(entry.image, entry.file)[0]


def _values(document: Json, lists: Collection[str]) -> TrueValues:
    """A list of plain values is a table of one column."""
    values, tables = {}, {}
    for name, value in _flattened(document, lists):
        if isinstance(value, list):
            rows = (_flattened(item if isinstance(item, dict) else {name: item}) for item in value)
            tables[name] = [{key: _text(cell) for key, cell in row if not isinstance(cell, list)} for row in rows]
        else:
            values[name] = _text(value)
    if len(values) + sum(len(row) for rows in tables.values() for row in rows) > MAX_VALUES:
        raise InputError(f"has over {MAX_VALUES:,} values, the limit for a document. Split it.")
    return TrueValues(values, tables)


def _flattened(record: Json, lists: Collection[str] = ()) -> list[tuple[str, Any]]:
    """{'seller': {'name': ...}} gives 'seller.name'. True and false are printed nowhere.

    `lists` are the names that other documents give a list. Exports write a list of one without its brackets.
    """
    found, pending = [], [(class_name(key), value) for key, value in reversed(record.items())]
    while pending:
        name, value = pending.pop()
        if name in lists and not isinstance(value, list | bool):
            found += [] if value in (None, "") else [(name, [value])]
        elif isinstance(value, dict):
            pending += [(f"{name}.{class_name(key)}", inner) for key, inner in reversed(value.items())]
        elif not isinstance(value, bool):
            found.append((name, value))
    return found


def _text(value: object) -> str:
    text = plain_text(cell_text(value))
    if len(text) > MAX_LENGTH:
        raise InputError(f"has a value of over {MAX_LENGTH:,} characters, which is the limit: '{text[:40]}...'.")
    return text


def _name_columns(source: Source, entries: Sequence[Entry]) -> None:
    """A column whose name is also used outside its table becomes 'table.column'."""
    placed = [(entry, _split_of(source, entry)) for entry in entries]
    owners: dict[str, set[str | None]] = defaultdict(set)
    for values in (entry.values for entry, _ in deciding(placed, lambda each: each[1]) if entry.values):
        for table, name in _names(values):
            owners[name].add(table)
    declared: dict[str | None, dict[str, None]] = defaultdict(dict)
    for entry, split in placed:
        if entry.values:
            for table, rows in entry.values.rows.items():
                rows[:] = [{f"{table}.{k}" if owners[k] - {table} else k: v for k, v in row.items()} for row in rows]
            declared[split] |= {name: None for _, name in _names(entry.values)}
    for split, names in declared.items():
        source.declare_classes(names, split)


def _names(values: TrueValues) -> Iterable[tuple[str | None, str]]:
    """Each with its table."""
    yield from ((None, name) for name in values.values)
    yield from ((table, name) for table, rows in values.rows.items() for row in rows for name in row)
