"""Labelling the words of a dataset's documents from their known values."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from unet.data.class_map import ClassMap
from unet.data.classes import Classes, Part
from unet.data.deciding import deciding
from unet.data.inspection import Inspected
from unet.data.readers.entry import ERASED, IGNORED
from unet.documents.fields import is_field
from unet.documents.occurrences import PrintedText
from unet.documents.placement import Placed, place_values
from unet.documents.value_labels import label_pages
from unet.errors import some
from unet.structures.boxes import NO_BOXES
from unet.structures.records import TrueValues


class _Document(NamedTuple):
    pages: list[Inspected]
    values: TrueValues
    placed: list[Placed]
    spread: set[str]  # the classes whose value is printed on several pages


def match_values(part: Part, classes: Classes) -> None:
    """Sets each page's `values` and `labelled_words`."""
    pages: dict[object, list[Inspected]] = defaultdict(list)
    for item in part.items:
        if item.entry.values:
            pages[item.entry.image, item.entry.split].append(item)
    class_map = ClassMap(part.source.settings)
    documents = [_placed(each, class_map) for each in pages.values()]
    judged = deciding(documents, lambda each: each.pages[0].entry.split)
    found = Counter(name for each in judged for name in {value.label for value in each.placed if value.places})
    spread = Counter(name for each in judged for name in each.spread)
    repeated = {name for name, count in spread.items() if count > found[name] / 2}  # so it is no coincidence
    tables = {
        name: table for each in judged for table, rows in each.values.rows.items() for row in rows for name in row
    }
    if never := {value.label: None for each in judged for value in each.placed if not found[value.label]}:
        cure = (part.source.settings.class_map or {}) | {
            name: None for name in sorted(part.own_names) if class_map.name(name) in never
        }
        part.source.report.warn(
            part.source.path,
            f"No value of {some([*never], 12)} is printed in its document, so none can be learnt. "
            f"To leave them out of the scores, set Data.class_map = {cure}.",
        )
    blank_is_none = part.source.settings.missing_labels == "empty"
    for document in documents:
        values = _with_blanks(document.values, [name for name in found if name not in tables], blank_is_none)
        unknown = _unknown_classes(values, document.placed, found, tables, blank_is_none)
        words = [item.ocr_words or NO_BOXES for item in document.pages]
        labelled = label_pages(words, document.placed, classes.boxes, unknown, repeated, tables)
        unmatched = tuple((value.label, value.text) for value in document.placed if not value.places)
        for item, page in zip(document.pages, labelled, strict=True):
            item.values, item.labelled_words = replace(values, unmatched=unmatched), page


def _placed(pages: list[Inspected], class_map: ClassMap) -> _Document:
    def renamed(record: dict[str, str]) -> dict[str, str]:
        """Of merged classes, the first with a value counts."""
        merged: dict[str, str] = {}
        for name, text in zip(map(class_map.name, record), record.values(), strict=True):
            if name not in (ERASED, IGNORED) and is_field(name):
                merged[name] = merged.get(name) or text
        return merged

    stated = pages[0].entry.values or TrueValues({}, {})
    tables = {table: [renamed(row) for row in rows] for table, rows in stated.rows.items()}
    values = TrueValues(renamed(stated.values), tables)
    printed = PrintedText([item.ocr_words or NO_BOXES for item in pages])
    placed = place_values(values, printed)
    spread = {value.label for value in placed if len({printed.pages[words[0]] for words in value.places}) > 1}
    return _Document(pages, values, placed, spread)


def _with_blanks(values: TrueValues, classes: Sequence[str], blank_is_none: bool) -> TrueValues:
    """A blank may only mean that nobody typed the value in."""
    if blank_is_none:
        single, tables = dict.fromkeys(classes, "") | values.values, values.rows
    else:
        single = {name: text for name, text in values.values.items() if text}
        tables = {
            table: [{name: text for name, text in row.items() if text} for row in rows]
            for table, rows in values.rows.items()
        }
    return TrueValues(single, {table: [row for row in rows if any(row.values())] for table, rows in tables.items()})


def _unknown_classes(
    values: TrueValues,
    placed: Sequence[Placed],
    learnable: Collection[str],
    tables: dict[str, str],
    blank_is_none: bool,
) -> list[str]:
    """Those that may be printed where no word is labelled with them.

    A class that is found nowhere is not among them: nothing would then stop the model from giving it to any word.
    """

    def is_given(name: str) -> bool:
        if name not in tables:
            return name in values.values
        return tables[name] in values.rows and all(name in row for row in values.rows[tables[name]])

    lost = {value.label for value in placed if not value.places}
    return [name for name in learnable if name in lost or not (blank_is_none or is_given(name))]
