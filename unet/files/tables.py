"""Reading CSV files and Excel workbooks as rows of text."""

import csv
import io
import zipfile
from collections import Counter
from datetime import date, datetime, time
from decimal import Decimal
from math import isfinite
from pathlib import Path

from unet.errors import InputError
from unet.files.parsing import MAX_TEXT_BYTES, MEBIBYTE, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_CELLS = 10_000_000  # of a sheet, with the empty ones between the others
_SEPARATORS = ",;\t"
_SAMPLE = 20  # rows that show the separator

Rows = list[list[str]]


def read_sheets(path: Path) -> dict[str, Rows]:
    """By sheet, or by the stem of a CSV file. Cells are stripped, and blank rows left out."""
    sheets = _workbook(path) if path.suffix.lower() == ".xlsx" else {path.stem: _csv(path)}
    return {
        name: [cells for row in rows if any(cells := [cell.strip() for cell in row])] for name, rows in sheets.items()
    }


def cell_text(value: object) -> str:
    """Numbers with a decimal point and no exponent, and dates as in ISO 8601."""
    if isinstance(value, float):
        return format(Decimal(f"{value:.15g}"), "f") if isfinite(value) else ""
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else value.isoformat() if isinstance(value, date) else str(value)


def _csv(path: Path) -> Rows:
    text = read_text(path)

    def rows(separator: str, lines: str, strict: bool) -> Rows:
        return list(csv.reader(io.StringIO(lines, newline=""), delimiter=separator, strict=strict))

    def merit(separator: str) -> tuple[int, int]:
        """How many rows it cuts alike, and into how many cells. Decimal commas do not cut the titles."""
        start = rows(separator, "\n".join(text[:65536].splitlines()[:_SAMPLE]), strict=False)
        widths = Counter(len(row) for row in start if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    try:
        return rows(max(_SEPARATORS, key=merit), text, strict=True)
    except csv.Error as error:
        raise InputError(f"{path}: is not valid CSV ({error}). Check its quotation marks, or save it again.") from error


def _workbook(path: Path) -> dict[str, Rows]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_TEXT_BYTES:
                raise InputError(f"{path}: unpacks to over {MAX_TEXT_BYTES // MEBIBYTE} MiB. Divide it.")
        with CalamineWorkbook.from_path(path) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            sheets = {}
            for name in names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.height * sheet.width > MAX_CELLS:
                    raise InputError(
                        f"{path}: the sheet '{name}' spans {sheet.height:,} rows and {sheet.width:,} columns, over the "
                        f"limit of {MAX_CELLS:,} cells. Delete any stray cell far from the table, or divide it."
                    )
                sheets[name] = sheet.to_python()
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path}: cannot be read as a workbook ({error}). Save it again, with no password.") from error
    return {name: [list(map(cell_text, row)) for row in rows] for name, rows in sheets.items()}
