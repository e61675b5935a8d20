"""The tables of scores that the terminal and the HTML report share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from unet.structures.scores import Scores


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: Sequence[tuple[str | int | float, ...]]

    def cells(self) -> list[list[str]]:
        formats = {float: "{:.4f}", int: "{:,}", str: "{}"}
        return [[formats[type(value)].format(value) for value in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        return [not isinstance(value, str) for value in (self.rows[0] if self.rows else self.header)]

    def as_text(self) -> str:
        lines = [self.header, *([_printable(cell) for cell in row] for row in self.cells())]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = [str.rjust if numeric else str.ljust for numeric in self.numeric()]
        return "\n".join(
            "  ".join(align(cell, width) for align, cell, width in zip(aligns, line, widths, strict=True)).rstrip()
            for line in lines
        )


def overall_table(scores: Scores) -> Table:
    return Table(
        ("Metric", "Value", "Meaning"), [(name, value, scores.meanings[name]) for name, value in scores.metrics.items()]
    )


def class_tables(scores: Scores) -> list[Table]:
    tables = []
    for totals in {each.title: each for each in scores.totals.values()}.values():
        columns = {name: scores.per_class[name] for name, each in scores.totals.items() if each.title == totals.title}
        rows: list[Any] = [
            (name, count, *(each[name] for each in columns.values())) for name, count in totals.counts.items()
        ]
        tables.append(Table((totals.title, totals.unit, *columns), rows))
    if scores.fields:
        header, tallies = ("Field class", "fields", "precision", "recall", "f1"), scores.fields.items()
        tables.append(Table(header, [(name, tally.true, *tally.scores().values()) for name, tally in tallies]))
    return tables


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
