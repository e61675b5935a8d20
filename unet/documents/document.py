"""The record that one document gives."""

from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from unet.documents.field_types import FieldTypes
from unet.documents.fields import Field, FieldPair

Row = dict[str, Field]  # by class


class Origin(NamedTuple):
    file: str | None  # None for one in memory
    pages: int
    dpi: int | None  # for a PDF alone


@dataclass(frozen=True)
class Document:
    fields: list[Field]  # by page, then in reading order
    chosen: dict[str, Field]  # by class: the field that gives its value
    tables: dict[str, list[Row]]
    pairs: list[FieldPair]
    faults: list[str]  # these two are the reasons for a review: what is amiss, and what is unsure
    doubts: list[str]
    types: FieldTypes = field(repr=False)
    errors: tuple[str, ...] = ()  # why pages are missing; each is among the faults too
    origin: Origin | None = None

    @property
    def values(self) -> dict[str, str]:
        """Each class's text, as printed."""
        return {label: each.text for label, each in self.chosen.items()}

    @property
    def rows(self) -> dict[str, list[dict[str, str]]]:
        """Each table's line items, as printed."""
        return {
            name: [{label: each.text for label, each in row.items()} for row in rows]
            for name, rows in self.tables.items()
        }

    @property
    def parsed(self) -> dict[str, Any]:
        """The values that have a type, as `Decimal`, `date` or text, and the line items. None stands for ambiguous."""

        def parse(row: Row) -> dict[str, Any]:
            return {label: self.types.parse(label, each.text) for label, each in row.items()}

        typed = {label: each for label, each in self.chosen.items() if label in self.types.types}
        return parse(typed) | {name: list(map(parse, rows)) for name, rows in self.tables.items()}

    @property
    def confidence(self) -> dict[str, Any]:
        """Of each value, and for each table of its line items' least sure cells."""
        of_rows = {
            name: [min(each.confidence for each in row.values()) for row in rows] for name, rows in self.tables.items()
        }
        return {label: each.confidence for label, each in self.chosen.items()} | of_rows

    @property
    def review_reasons(self) -> list[str]:
        return self.faults + self.doubts

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    def to_dict(self) -> dict[str, Any]:
        """Its entry in fields.json."""
        return {
            **(self.origin._asdict() if self.origin else {}),
            "errors": list(self.errors),
            "values": self.values,
            "parsed": _plain(self.parsed),
            "confidence": self.confidence,
            "needs_review": self.needs_review,
            "review_reasons": self.review_reasons,
            "rows": self.rows,
            "pairs": [
                {"key": key.text, "value": value.text, "page": value.page, "confidence": confidence}
                | {"key_box": list(key.box), "value_box": list(value.box)}
                for key, value, confidence in self.pairs
            ],
            "fields": [
                {"class": each.label, "text": each.text, "page": each.page}
                | {"box": list(each.box), "confidence": each.confidence}
                for each in self.fields
            ],
        }


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {name: _plain(each) for name, each in value.items()}
        case list():
            return list(map(_plain, value))
        case Decimal():
            return float(value)
        case date():
            return value.isoformat()
    return value
