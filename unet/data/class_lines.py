"""Class files of text: a plain list of names, or a table of names with values or colours, as people type them."""

import csv
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from unet.errors import InputError
from unet.files.parsing import read_lines

COLOUR = 1 << 24  # a key is a mask value, or this plus a colour's 0xRRGGBB

_NUMBER = re.compile(r"-?\d+(\.0*)?([eE]\+?\d+)?")
_HEX = re.compile(r"#([0-9a-fA-F]{6})")
_TRIPLE = re.compile(r'(?:^|[\s,;:=]+)["(\[]*(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})[")\]]*(?:[\s,;:=]+|$)')
_CVAT_LINE = re.compile(r"(.+?):(\d+), ?(\d+), ?(\d+):[^:]*:[^:]*")  # name, colour, parts, actions
_COMMENT = re.compile(r"#([\s#!=-].*)?|//.*|sep=.")
_NAME_TITLE = re.compile(r"class|label|.*name")
_LIST_TITLE = re.compile(r"(class|label)([ _]?names?)|names?|class(es)?|labels?", re.IGNORECASE)
_BACKGROUND = re.compile(r"_*(background|bg)_*", re.IGNORECASE)
_TOTAL = re.compile(r"\W*(grand )?(total|sum)\b[\W\d]*(classes)?\W*", re.IGNORECASE)
_SEPARATORS = "\t,;:="
_MAX_LINE = 500


class Row(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


class Listing(NamedTuple):
    rows: list[Row]
    gap: int | None = None  # how many names of a plain list come before its first blank line


def is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(name))


def colour_key(red: int, green: int, blue: int) -> int:
    if not all(0 <= value <= 255 for value in (red, green, blue)):
        raise ValueError(f"{red}, {green}, {blue} is not a colour")
    return COLOUR | red << 16 | green << 8 | blue


def read_class_lines(path: Path) -> Listing:
    with_blanks = _uncommented(path)
    lines = [line for line in with_blanks if line]
    if any(len(line) > _MAX_LINE for line in lines):
        raise ValueError(f"a line is longer than {_MAX_LINE} characters")
    named = [line for line in lines if not line.startswith("#label:")]
    if all(cvat := [_CVAT_LINE.fullmatch(line) for line in named]):
        return Listing([Row(match[1], None, colour_key(*map(int, match.groups()[1:]))) for match in cvat if match])
    if rows := _table(path, lines):
        return Listing(rows)
    if path.suffix.lower() == ".csv" and any(len(_cells(line, ",")) > 1 for line in lines if not _is_total(line)):
        raise ValueError("it has columns, but no values or colours")
    # labelme lists '__ignore__' first, as -1.
    has_title = (
        len(lines) > 1 and _LIST_TITLE.fullmatch(lines[0]) and (path.suffix == ".csv" or is_background(lines[1]))
    )
    if has_title or lines[0] == "__ignore__":
        with_blanks.remove(lines[0])
    return _plain_list(path, with_blanks)


def read_name_list(path: Path) -> Listing:
    """For a file that holds only names, whatever they look like."""
    return _plain_list(path, _uncommented(path))


def check_gap(path: Path, gap: int | None, used: Collection[int]) -> None:
    """Some tools count a blank line as a class. It is none if the labels use its number, or none after it."""
    if gap is not None and gap not in used and max(used, default=0) > gap:
        raise InputError(
            f"{path}: has a blank line after {gap} of its names, which may stand for the unused class {gap}. "
            "Remove the line, or write a name on it."
        )


def _uncommented(path: Path) -> list[str]:
    """An empty row of a spreadsheet becomes a blank line."""
    return [line if line.strip(",;") else "" for line in read_lines(path) if not _COMMENT.fullmatch(line)]


def _is_total(line: str) -> bool:
    return bool(_TOTAL.fullmatch(line) and re.search(r"\d", line))


def _plain_list(path: Path, with_blanks: list[str]) -> Listing:
    places = [place for place, line in enumerate(with_blanks) if line]
    if places and _is_total(with_blanks[places[-1]]):
        places.pop()
    names = [re.sub(r'^"(.*)"$', r"\1", with_blanks[place]) for place in places]
    for index, line in enumerate(with_blanks[place] for place in places):
        if re.match(r"#[^\W\d]", line) and (index == 0 or " " in line):
            raise InputError(
                f"{path}: '{line}' could be a comment or a name. Put a space after the #, or the name in quotes."
            )
    gaps = (index for index in range(1, len(places)) if places[index] - places[index - 1] > 1)
    return Listing([Row(name) for name in names], next(gaps, None))


def _table(path: Path, lines: list[str]) -> list[Row] | None:
    """None for a plain list, of which a few names may look like 'type: 2'."""
    # '0 background' starts a table of values, but '1 euro' may be a name.
    is_spaced = bool(lines) and bool(re.match(r"0 [^\d\s,;:=]", lines[0]))
    texts = [line.replace(" ", "\t", 1) for line in lines] if is_spaced else lines
    tables = {each: [_cells(text, each) for text in texts] for each in _SEPARATORS}
    separator = max(tables, key=lambda each: _fit(tables[each]))
    table = tables[separator]
    keyed = [index for index, cells in enumerate(table) if len(cells) > 1 and any(map(_is_key, cells))]
    if lines and _TOTAL.fullmatch(lines[-1]) and _is_sum_row(table):
        table, keyed = table[:-1], [index for index in keyed if index < len(table) - 1]
    if not keyed or 2 * len(keyed) < len(table) - 2 or any(map(is_background, lines[: keyed[0]])):
        return None
    first = keyed[0]
    header = [cell.strip().lower() for cell in table[first - 1]] if first else []
    if separator in ":=" and len(header) < 2 and not _is_key(table[first][0]):
        starts = [table[index][0] for index in keyed]
        if len(set(starts)) < len(starts) or (first and len(keyed) == 1):
            return None
    is_headed = len(header) > 1 and not _TRIPLE.search(lines[first])
    return _rows(path, lines[first:], _with_whole_names(table[first:], separator, len(header) * is_headed), header)


def _fit(table: list[list[str]]) -> tuple[int, int]:
    """The right separator frees the most values, and then also splits the header."""
    rows = [cells for cells in table if len(cells) > 1]
    return sum(sum(_form(cells)) for cells in rows), len(rows)


def _is_sum_row(table: list[list[str]]) -> bool:
    """A last row called Total is a class only if it is written as the others are."""
    numbers = [float(cell) for cell in table[-1] if _NUMBER.fullmatch(cell.strip())]
    return _form(table[-1]) not in map(_form, table[:-1]) or (len(numbers) > 2 and max(numbers) > 255)


def _cells(line: str, separator: str) -> list[str]:
    if not re.fullmatch(r"\W*\d+(, ?\d+){3}\b.*", line):  # a value before a colour needs no help
        line = _TRIPLE.sub(lambda triple: separator.join(["", *triple.groups(), ""]), line)
    line = re.sub(rf'{separator} +"', f'{separator}"', line)
    return [cell for cell in next(csv.reader([line], delimiter=separator)) if cell.strip()]


def _is_key(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()) or _HEX.fullmatch(cell.strip()))


def _form(cells: list[str]) -> list[bool]:
    return list(map(_is_key, cells))


def _with_whole_names(table: list[list[str]], separator: str, titles: int) -> list[list[str]]:
    """A row that is wider than the header or the narrowest row has the separator in its name."""
    narrowest = min(table, key=len)
    width = min(len(narrowest), titles or len(narrowest))
    if all(_form(narrowest)) or width < 2:
        return table
    start = _form(narrowest).index(False)
    ends = (start + 1 + len(cells) - width for cells in table)
    return [
        cells
        if any(_form(cells[start:end])) and width > 2
        else [*cells[:start], separator.join(cells[start:end]), *cells[end:]]
        for cells, end in zip(table, ends, strict=True)
    ]


def _rows(path: Path, lines: list[str], table: list[list[str]], header: list[str]) -> list[Row]:
    rows: list[Row] = []
    texts: dict[str, list[str]] = {}
    for line, cells in zip(lines, ([cell.strip() for cell in cells] for cells in table), strict=False):
        row = _row(cells, header if len(header) == len(cells) else [""] * len(cells))
        if row is None or (rows and [part is None for part in row] != [part is None for part in rows[0]]):
            raise InputError(f"{path}: the line '{line}' is not value,name or name,R,G,B. Write all lines in one form.")
        own = [cell for cell in cells if not _is_key(cell)]
        if texts.setdefault(row.name, own) != own and len(header) != len(cells):
            raise InputError(
                f"{path}: the line '{line}' would be a second class '{row.name}'. Put whole names in quotes, or add a "
                "header that says which column is the name."
            )
        rows.append(row)
    return rows


def _row(cells: list[str], header: list[str]) -> Row | None:
    """A name with a value, a colour or both, in any order. A header settles which column is which."""
    columns = list(zip(header, cells, strict=True))
    texts = [(not re.search("name|class|label", title), cell) for title, cell in columns if not _is_key(cell)]
    if not texts and (named := [column for column in columns if _NAME_TITLE.fullmatch(column[0])]):
        texts = [(False, named[-1][1])]  # a class may be called 10
        columns.remove(named[-1])
    numbers = [(title, int(float(cell))) for title, cell in columns if _NUMBER.fullmatch(cell)]
    colour = next((COLOUR | int(cell[1:], 16) for cell in cells if _HEX.fullmatch(cell)), None)
    channels = {title[0]: number for title, number in numbers if title in ("r", "g", "b", "red", "green", "blue")}
    values = [number for title, number in numbers if title not in ("a", "alpha", "count", "pixels", "images")]
    if len(channels) == 3:
        colour = colour_key(*(channels[channel] for channel in "rgb"))
        values = [number for title, number in numbers if re.search("id|index|value", title)]
    elif colour is None and len(values) in (3, 4):
        colour, values = colour_key(*values[-3:]), values[:-3]
    if not texts or len(values) > 1 or (colour is None and not values):
        return None
    return Row(min(texts, key=lambda text: text[0])[1], values[0] if values else None, colour)
