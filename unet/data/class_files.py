"""Class files: which class each value or colour of a mask stands for."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unet.data.readers.entry import class_name
from unet.errors import InputError
from unet.files.parsing import read_json, read_lines

COLOUR = 1 << 24  # a key is a mask value, or this plus a colour's 0xRRGGBB
_FILE_NAMES = (
    *("classes.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "labels.txt"),
    *("_classes.csv", "classes.csv", "class_dict.csv", "classes.json", "id2label.json"),
)

_CELL = re.compile(r'\s*"[^"]*"|[^,;:=\t]+')
_NUMBER = re.compile(r"-?\d+(\.0*)?([eE]\+?\d+)?")
_NAME_TITLE = re.compile(r"class|label|.*name")
_HEX = re.compile(r"#([0-9a-fA-F]{6})")
_TRIPLE = re.compile(r'(?<![^\s,;:=])["(\[]*(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})[")\]]*(?![^\s,;:=])')
_CVAT_LINE = re.compile(r"([^:]+):(\d+), ?(\d+), ?(\d+):[^:]*:[^:]*")  # name, colour, parts, actions
_MAX_LINE = 500


@dataclass(frozen=True)
class ClassFile:
    path: Path = field(compare=False)  # copies in each split's folder are one table
    names: tuple[str, ...]
    values: tuple[int, ...]  # per name, or empty. With no colours either, it is a plain list
    colours: tuple[int, ...]  # a key per name, or empty


class _Row(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


def find_class_file(folder: Path, root: Path) -> Path | None:
    """The nearest class file, from a folder of masks up to the dataset's root."""
    above = [parent for parent in folder.parents if parent.is_relative_to(root)] or [root]
    for place in (folder, *above):
        present = {file.name.lower(): file for file in place.glob("*.*") if file.name.lower() in _FILE_NAMES}
        if found := next((present[name] for name in _FILE_NAMES if name in present), None):
            return found
    return None


def read_class_file(path: Path) -> ClassFile:
    try:
        rows = _from_json(path) if path.suffix.lower() == ".json" else _from_lines(path)
        names = tuple(class_name(row.name) for row in rows)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: is not a class file ({error}). Write one name a line, starting at 0.") from error
    if not names:
        raise InputError(f"{path}: names no classes. Write one name a line, starting with the class of 0.")
    values = tuple(row.value for row in rows if row.value is not None)
    colours = tuple(row.colour for row in rows if row.colour is not None)
    if any(keys and len(set(keys)) < len(names) for keys in (values, colours)):
        raise InputError(f"{path}: must give each class a value or colour of its own. Check for repeats and gaps.")
    return ClassFile(path, names, values, colours)


def colour_key(red: int, green: int, blue: int) -> int:
    if not all(0 <= value <= 255 for value in (red, green, blue)):
        raise ValueError(f"{red}, {green}, {blue} is not a colour")
    return COLOUR | red << 16 | green << 8 | blue


def describe_key(key: int) -> str:
    return str(key) if key < COLOUR else f"({key >> 16 & 255}, {key >> 8 & 255}, {key & 255})"


def _from_json(path: Path) -> list[_Row]:
    table = read_json(path)
    if isinstance(table, list):
        return [_Row(name) for name in table]
    if all(isinstance(name, str) for name in table.values()):
        return [_Row(name, int(value)) for value, name in table.items()]
    return [
        _Row(name, None, colour_key(*key)) if isinstance(key, list) else _Row(name, int(key))
        for name, key in table.items()
    ]


def _from_lines(path: Path) -> list[_Row]:
    lines = [line for line in read_lines(path) if line.strip(",;") and not re.match(r"#(?!\w{6}\b)|sep=.$", line)]
    if any(len(line) > _MAX_LINE for line in lines):
        raise ValueError(f"a line is longer than {_MAX_LINE} characters")
    if all(cvat := [_CVAT_LINE.fullmatch(line) for line in lines]):
        return [_Row(match[1], None, colour_key(*map(int, match.groups()[1:]))) for match in cvat if match]
    # '0 background' starts a table of values, but '1 euro' may be a name.
    is_spaced = bool(lines) and bool(re.fullmatch(r"0 [^\d,;:=\t][^,;:=\t]*", lines[0]))
    table = [_cells(line.replace(" ", ",", 1) if is_spaced else line) for line in lines]
    keyed = [index for index, cells in enumerate(table) if len(cells) > 1 and any(map(_is_key, cells))]
    if 2 * len(keyed) < len(lines) - 2 or not keyed:  # a few names may look like 'type: 2'
        if path.suffix.lower() == ".csv" and any(len(cells) > 1 for cells in table):
            raise ValueError("it has columns, but no values or colours")
        return [_Row(line) for line in lines[lines[:1] == ["__ignore__"] :]]  # labelme lists it first, as -1
    header = [cell.lower() for cell in table[keyed[0] - 1]] if keyed[0] else []
    rows: list[_Row] = []
    for line, cells in list(zip(lines, table, strict=True))[keyed[0] :]:
        row = _row(cells, header if len(header) == len(cells) else [""] * len(cells))
        if row is None or (rows and [part is None for part in row] != [part is None for part in rows[0]]):
            raise InputError(f"{path}: the line '{line}' is not value,name or name,R,G,B. Write all lines in one form.")
        rows.append(row)
    return rows


def _cells(line: str) -> list[str]:
    cells = (cell.strip().strip('"').strip() for cell in _CELL.findall(_TRIPLE.sub(r",\1,\2,\3,", line)))
    return [cell for cell in cells if cell]


def _is_key(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _HEX.fullmatch(cell))


def _row(cells: list[str], header: list[str]) -> _Row | None:
    """A name with a value, a colour or both, in any order. A header settles which column is which."""
    columns = list(zip(header, cells, strict=True))
    texts = [(not re.search("name|class|label", title), cell) for title, cell in columns if not _is_key(cell)]
    if not texts and (named := [column for column in columns if _NAME_TITLE.fullmatch(column[0])]):
        texts = [(False, named[-1][1])]  # a class may be called 10
        columns.remove(named[-1])
    numbers = [(title, int(float(cell))) for title, cell in columns if _NUMBER.fullmatch(cell)]
    colour = next((COLOUR | int(cell[1:], 16) for cell in cells if _HEX.fullmatch(cell)), None)
    channels = {title[0]: number for title, number in numbers if title in ("r", "g", "b", "red", "green", "blue")}
    values = [number for title, number in numbers if title not in ("a", "alpha")]
    if len(channels) == 3:
        colour = colour_key(*(channels[channel] for channel in "rgb"))
        values = [number for title, number in numbers if re.search("id|index|value", title)]
    elif colour is None and len(values) in (3, 4):
        colour, values = colour_key(*values[-3:]), values[:-3]
    if not texts or len(values) > 1 or (colour is None and not values):
        return None
    return _Row(min(texts, key=lambda text: text[0])[1], values[0] if values else None, colour)
