"""Checks the settings of `Fields` against a dataset, and plans the rest from its training documents."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from unet.documents.expected import USUALLY, Expected, expected_documents, page_labels, single_classes
from unet.documents.field_types import AMOUNT, DATE, FieldTypes, readings
from unet.documents.fields import is_field
from unet.errors import InputError, some
from unet.settings import Fields
from unet.structures.habits import Habits
from unet.structures.records import Dataset
from unet.structures.spec import ModelSpec

_LEAST_VOTES = 3
_MOST_TEXTS = 500  # of one class, to tell its type and its conventions by
_MOST_FAMILIAR = 20_000


def check_fields(settings: Fields, classes: Sequence[str] | None = None) -> None:
    """Without `classes`, as far as that can be done before any data is read."""
    types, tables = settings.types or {}, settings.rows or {}
    for label, kind in types.items():
        _check_type(label, kind)
    columns = [label for labels in tables.values() for label in labels]
    for name, labels in tables.items():
        if not labels:
            raise InputError(f"Fields.rows gives {name!r} no columns. List their classes, such as ['name', 'price'].")
        if name in (classes or ()) and list(labels) != [name]:  # a list of plain values gives such a table
            raise InputError(f"Fields.rows has a table {name!r}, which is a class too. Give the table another name.")
    if repeated := [label for label, count in Counter(columns).items() if count > 1]:
        raise InputError(f"Fields.rows names {repeated[0]!r} twice. A class can be one column of one table.")
    if classes is None:
        return
    known = list(filter(is_field, classes))
    for setting, labels in {"types": list(types), "rows": columns}.items():
        if unknown := [label for label in labels if label not in known]:
            raise InputError(
                f"Fields.{setting} names {unknown[0]!r}, which is no class of field in the data. "
                f"The classes are: {some(known, 40) or 'none'}."
            )


def _check_type(label: str, kind: str) -> None:
    if kind in (AMOUNT, DATE):
        return
    cure = f"Use '{AMOUNT}', '{DATE}' or a regular expression such as r'INV-\\d+'."
    if re.fullmatch(r"\w*", kind):  # as an expression, 'number' would rule out every text but that word
        raise InputError(f"Fields.types gives {label!r} the type {kind!r}, which does not exist. {cure}")
    try:
        re.compile(kind)
    except re.error as error:
        raise InputError(f"Fields.types gives {label!r} the expression {kind!r}: {error}. {cure}") from error


def plan_fields(spec: ModelSpec, dataset: Dataset) -> ModelSpec:
    """`spec` with its habits, and with the types and tables that the settings leave open."""
    settings = Fields(spec.field_types, spec.field_rows)
    if not spec.reads_text:
        if settings.types or settings.rows:
            raise InputError("Fields.types and Fields.rows need boxes with text. Set Data.ocr, or leave them out.")
        return spec
    check_fields(settings, spec.box_classes)
    documents = expected_in(dataset, "train", spec.field_rows)
    tables = spec.field_rows or _tables(documents, spec.box_classes)
    types = _types(documents, spec.box_classes) | spec.field_types
    columns = {label for labels in tables.values() for label in labels}
    stated = {label for document in documents if document.from_values for label in document.texts}
    single = [label for label in single_classes(documents) if label not in columns - stated]
    single = [label for label in spec.box_classes if label in single]
    checksum = FieldTypes(types, Habits()).checksum
    familiar = Counter(
        checksum(label, text)
        for document in documents
        for label in single
        if label not in types
        for text in document.texts.get(label, ())
    )
    habits = Habits(
        date_order=_convention(documents, types, DATE),
        decimal_mark=_convention(documents, types, AMOUNT),
        single=tuple(single),
        required=_required(documents, [*single, *tables]),
        familiar=tuple(sorted(number for number, _ in familiar.most_common(_MOST_FAMILIAR))),
    )
    return replace(spec, field_types=types, field_rows=tables, field_habits=habits)


def with_settings(spec: ModelSpec, settings: Fields) -> ModelSpec:
    """A trained model's `spec`, with the types and tables that are set anew. Neither is in its weights."""
    check_fields(settings, spec.box_classes)
    types = spec.field_types | (settings.types or {})
    return replace(spec, field_types=types, field_rows=settings.rows or spec.field_rows)


def describe_fields(spec: ModelSpec) -> list[str]:
    """Lines for the log."""
    habits = spec.field_habits
    planned = {
        "Fields.types": spec.field_types,
        "Fields.rows": spec.field_rows,
        "Order of dates": habits.date_order,
        "Decimal mark": habits.decimal_mark,
        "Fields that every document should have": list(habits.required),
    }
    return [f"{name}: {value!r}" for name, value in planned.items() if value]


def expected_in(dataset: Dataset, split: str, tables: dict[str, list[str]]) -> list[Expected]:
    pages = (page_labels(record, dataset.box_classes) for record in dataset.splits[split])
    return list(expected_documents(pages, dataset.box_classes, tables).values())


def _tables(documents: list[Expected], classes: Collection[str]) -> dict[str, list[str]]:
    tables = defaultdict[str, dict[str, None]](dict)
    for document in documents:
        for name, rows in document.rows.items():
            tables[name] |= dict.fromkeys(label for row in rows for label in row if label in classes)
    return {name: list(labels) for name, labels in tables.items() if labels}


def _types(documents: list[Expected], classes: Collection[str]) -> dict[str, str]:
    """From known values alone: they are spelt otherwise than the print, so only their parsed values compare."""
    texts, columns = defaultdict[str, list[str]](list), set[str]()
    for document in (each for each in documents if each.from_values):
        columns.update(label for rows in document.rows.values() for row in rows for label in row)
        for label, text in document.all_texts():
            if label in classes and len(texts[label]) < _MOST_TEXTS:
                texts[label].append(text)
    kinds = {label: _type_of(own, label in columns) for label, own in texts.items()}
    return {label: kind for label, kind in kinds.items() if kind}


def _type_of(texts: list[str], is_column: bool) -> str | None:
    """Digits alone are more often a code than an amount or a date, unless they are a column of small counts."""

    def share(pattern: str) -> float:
        return sum(bool(re.search(pattern, text)) for text in texts) / len(texts)

    def usually_reads(kind: str) -> bool:
        return sum(bool(readings(kind, text)) for text in texts) >= USUALLY * len(texts)

    if share(r"\d") < USUALLY:
        return None
    if share(r"^\w*$") < 0.5 and share(r"(\S+\s+){5}") < 0.5 and usually_reads(DATE):
        return DATE
    is_count = is_column and share(r"^-?[1-9]\d{0,2}$") >= 0.5
    return AMOUNT if (is_count or share(r"\d[.,]\d\d?\D{0,4}$") >= 0.3) and usually_reads(AMOUNT) else None


def _convention(documents: list[Expected], types: dict[str, str], kind: str) -> str | None:
    """The order of dates, or the decimal mark, that nearly all documents follow, of those that show theirs."""
    fitting, voters = Counter[str](), 0
    for document in documents[:_MOST_TEXTS]:
        if possible := _possible_conventions(document, {label for label in types if types[label] == kind}, kind):
            fitting.update(possible)
            voters += 1
    ranked = [*fitting.most_common(2), ("", 0), ("", 0)]
    (best, votes), (_, next_votes) = ranked[:2]
    return best if votes - next_votes >= _LEAST_VOTES and votes >= USUALLY * voters else None


def _possible_conventions(document: Expected, labels: set[str], kind: str) -> set[str]:
    """Empty if its print shows none. A known value settles what the print leaves open."""
    known = defaultdict[str, set[object]](set)
    for label, text in document.all_texts() if document.from_values else ():
        if label in labels:
            known[label].update(readings(kind, text).values())
    shown = []
    for label, text, _ in document.printed:
        if label in labels and re.search(r"(?<!\d)\d\d?[-./ ]+\d\d?[-./ ]+\d" if kind == DATE else r"\d[.,]\d", text):
            found = readings(kind, text)
            if fits := {name for name, value in found.items() if not known[label] or value in known[label]}:
                shown.append(fits)
    return set.intersection(*shown) if shown else set()


def _required(documents: list[Expected], names: Iterable[str]) -> tuple[str, ...]:
    """Those of these classes and tables that nearly all documents have. Accounts leave an optional value blank."""
    having = Counter(name for each in documents for name, own in (each.texts | each.rows).items() if own)
    return tuple(name for name in names if having[name] and having[name] >= USUALLY * len(documents))
