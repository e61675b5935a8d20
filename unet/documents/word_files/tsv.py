"""Tesseract's TSV: a row for each page, which states its size, and a row for each word."""

from collections import defaultdict

from unet.documents.word_files.stored import StoredPage, StoredPages, number, page_size
from unet.errors import InputError

FILE_COLUMN = "file_name"  # not Tesseract's own: it lets one table hold the words of many files

_NUMBERS = ("level", "page_num", "left", "top", "width", "height")
_PAGE_LEVEL, _WORD_LEVEL = 1, 5
_CURE = "Use the file as `tesseract IMAGE NAME tsv` writes it."


def parse_tsv(text: str, name: str) -> dict[str, StoredPages]:
    """The pages of each value in FILE_COLUMN, or of '' without it. A quotation mark is part of its word."""
    lines = [(index, line) for index, line in enumerate(text.split("\n"), 1) if line.strip()]
    header = [cell.strip().lower() for cell in lines[0][1].rstrip().split("\t")] if lines else []
    if missing := [column for column in (*_NUMBERS, "text") if column not in header]:
        raise InputError(f"{name}: its first line lacks the tab-separated columns {', '.join(missing)}. {_CURE}")
    if len(set(header)) < len(header):
        raise InputError(f"{name}: its first line names a column twice. {_CURE}")
    files: defaultdict[str, defaultdict[int, StoredPage]] = defaultdict(lambda: defaultdict(StoredPage))
    for line_number, line in lines[1:]:
        try:
            row = _cells(line, header)
            _add(files[row.get(FILE_COLUMN, "").strip()][int(_number(row, "page_num"))], row)
        except ValueError as error:
            raise InputError(f"{name}: line {line_number} {error}. {_CURE}") from error
    return {file: dict(pages) for file, pages in files.items()}


def _cells(line: str, header: list[str]) -> dict[str, str]:
    """A line's cells by column. Editors trim the tab before an empty last cell."""
    cells = line.rstrip().split("\t")
    if not len(header) - 1 <= len(cells) <= len(header):
        raise ValueError(f"has {len(cells)} cells, where the first line has {len(header)}")
    return dict(zip(header, [*cells, ""], strict=False))


def _number(row: dict[str, str], column: str) -> float:
    value = number(row[column], column)
    if value < 0 and column not in ("left", "top"):
        raise ValueError(f"has {row[column][:40]!r} as its {column}")
    return value


def _add(page: StoredPage, row: dict[str, str]) -> None:
    level, _, left, top, width, height = (_number(row, column) for column in _NUMBERS)
    if level == _PAGE_LEVEL:
        if page.size:
            raise ValueError("starts a page that came before")
        page.size = page_size(height, width)
    elif level == _WORD_LEVEL:
        confidence = number(row.get("conf", "").strip().replace(",", ".") or 100, "conf") / 100
        page.add(row["text"], left, top, width, height, confidence)
    elif level not in (2, 3, 4):
        raise ValueError(f"has the level {level:g}, which is not from 1 to 5")
