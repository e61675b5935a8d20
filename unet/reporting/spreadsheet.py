"""CSV and .xlsx files that spreadsheets open safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from unet.files import atomic_file

if TYPE_CHECKING:  # they import torch
    from unet.evaluation.review import ImageReview
    from unet.structures.scores import Dispute

Cell = str | float | Decimal | date | None

_ROWS_PER_SHEET = 2**20
_COLUMN_WIDTH = 18
_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED_AMOUNT = re.compile(r"[+-] ?[$€£¥]?\d[\d.,]* ?[$€£¥%]?")


def image_table(images: Sequence["ImageReview"], metric_names: Sequence[str]) -> bytes:
    """Each image's scores and disputed labels, as CSV."""
    rows: list[Sequence[object]] = [["image", "score", *metric_names, "disputed", "disputed_labels"]]
    for image in images:
        values = [image.score, *map(image.metrics.get, metric_names)]
        numbers = ["" if value is None else f"{value:.4f}" for value in values]
        rows.append([image.id, *numbers, len(image.disputes), "\n".join(map(_sentence, image.disputes))])
    return csv_lines(rows, "utf-8-sig")  # Excel needs the mark to read UTF-8


def csv_lines(rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode(encoding, "replace")


def write_workbook(path: Path, sheets: Iterable[tuple[str, Iterable[Sequence[Cell]]]]) -> None:
    """Writes an .xlsx file row by row. Its cells can say that they are text, where CSV turns 007 into 7.

    Each sheet is a name and rows, of which the first is the header.
    """
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with atomic_file(path) as file, TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True, "default_date_format": "yyyy-mm-dd"}
        workbook = Workbook(file, options)
        bold = workbook.add_format({"bold": True})
        for name, rows in sheets:
            for index, row in enumerate(rows):
                line = index % _ROWS_PER_SHEET
                if line == 0:
                    sheet = workbook.add_worksheet(_sheet_name(name, workbook.sheetnames))
                    sheet.set_column(0, len(row) - 1, _COLUMN_WIDTH)
                if index == 0:
                    sheet.set_row(0, None, bold)
                    sheet.freeze_panes(1, 0)
                for column, cell in enumerate(row):
                    if isinstance(cell, str):  # `write` would make formulas and links of some
                        sheet.write_string(line, column, cell.encode(errors="replace").decode())
                    else:
                        sheet.write(line, column, cell)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError, which `atomic_file` explains


def _sheet_name(wanted: str, taken: Iterable[str]) -> str:
    """Excel allows 31 characters, few signs, and no name twice in any case."""
    stem, used = re.sub(r"[^\w -]", "_", wanted)[:26] or "_", {name.lower() for name in taken}
    return next(name for number in count(1) if (name := stem + f" {number}" * (number > 1)).lower() not in used)


def _sentence(dispute: "Dispute") -> str:
    text = f" reading {dispute.text!r}" if dispute.text else ""
    verdict = f"labelled {dispute.labelled!r}, predicted {dispute.predicted!r} ({dispute.confidence:.2f})"
    return f"{dispute.subject}{text}: {verdict}"


def as_text(cell: str) -> str:
    """Quotes a cell that starts like a formula, which a spreadsheet would run. A credit of -12.50 is none."""
    is_formula = cell.lstrip().startswith(_FORMULA_STARTS) and not _SIGNED_AMOUNT.fullmatch(cell)
    return "'" + cell if is_formula else cell
