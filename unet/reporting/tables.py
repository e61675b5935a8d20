"""A table of text and numbers, for the terminal and the HTML report."""

from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: Sequence[tuple[str | int | float, ...]]

    def cells(self) -> list[list[str]]:
        formats = {float: "{:.4f}", int: "{:,}", str: "{}"}
        return [[formats[type(value)].format(value) for value in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        """Which columns hold numbers, and so align to the right."""
        return [
            any(not isinstance(value, str) for value in column) for column in zip(self.header, *self.rows, strict=True)
        ]

    def as_text(self) -> str:
        lines = [self.header, *([printable(cell) for cell in row] for row in self.cells())]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = [str.rjust if numeric else str.ljust for numeric in self.numeric()]
        return "\n".join(
            "  ".join(align(cell, width) for align, cell, width in zip(aligns, line, widths, strict=True)).rstrip()
            for line in lines
        )


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
