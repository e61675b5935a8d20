"""Class files: which class each value or colour of a mask stands for."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from unet.data.documents import read_json, read_lines
from unet.data.problems import MALFORMED
from unet.data.readers.entry import class_name
from unet.errors import InputError

COLOUR = 1 << 24  # a key is a mask value, or this plus a colour's 0xRRGGBB
_FILE_NAMES = (
    *("classes.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "labels.txt"),
    *("_classes.csv", "classes.csv", "class_dict.csv", "classes.json"),
)

_GAP = r"\s*[,;:=\t]\s*"
_RGB = r"[\"(\[]*(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})[\")\]]*"
_HEX = r"#(?P<hex>[0-9a-fA-F]{6})"
_NAME = r"(?P<name>.+?)"
_ROWS = [
    re.compile(row)
    for row in (
        rf"(?:\d+{_GAP})?{_NAME}(?:{_GAP}|\s+){_RGB}(?::.*)?",  # CVAT's labelmap.txt ends in parts and actions
        rf"{_RGB}(?:{_GAP}|\s+){_NAME}",
        rf"(?:\d+{_GAP})?{_NAME}(?:{_GAP}|\s+){_HEX}",
        rf"(?P<value>\d+){_GAP}{_NAME}",
        rf"{_NAME}{_GAP}(?P<value>\d+)",
    )
]
_SPACED_ROW = re.compile(rf"(?P<value>\d+)\s+{_NAME}")


@dataclass(frozen=True)
class ClassFile:
    path: Path = field(compare=False)  # copies in each split's folder are one table
    names: tuple[str, ...]
    keys: tuple[int, ...] | None  # per name. None: a plain list, whose order gives the values


def find_class_file(folder: Path, root: Path) -> Path | None:
    """The nearest one, from a folder of masks up to the dataset's root."""
    above = [parent for parent in folder.parents if parent.is_relative_to(root)] or [root]
    for place in (folder, *above):
        present = {file.name.lower(): file for file in place.glob("*.*") if file.name.lower() in _FILE_NAMES}
        if found := next((present[name] for name in _FILE_NAMES if name in present), None):
            return found
    return None


def read_class_file(path: Path) -> ClassFile:
    try:
        names, keys = _from_json(path) if path.suffix.lower() == ".json" else _from_lines(path)
        table = ClassFile(path, tuple(map(class_name, names)), tuple(keys) if keys else None)
    except MALFORMED as error:
        raise InputError(f"{path}: is not a class file ({error}). Write one name a line, starting at 0.") from error
    if not table.names:
        raise InputError(f"{path}: names no classes. Write one name a line, starting with the class of 0.")
    if keys and len(set(keys)) < len(keys):
        raise InputError(f"{path}: gives two classes the same value or colour. Give each its own.")
    return table


def colour_key(red: int, green: int, blue: int) -> int:
    if max(red, green, blue) > 255:
        raise ValueError(f"{red}, {green}, {blue} is not a colour")
    return COLOUR | red << 16 | green << 8 | blue


def describe_key(key: int) -> str:
    return str(key) if key < COLOUR else f"({key >> 16 & 255}, {key >> 8 & 255}, {key & 255})"


def _from_json(path: Path) -> tuple[list[str], list[int] | None]:
    table = read_json(path)
    if isinstance(table, list):
        return table, None
    if all(isinstance(value, str) for value in table.values()):
        return list(table.values()), [int(key) for key in table]
    return list(table), [colour_key(*value) if isinstance(value, list) else int(value) for value in table.values()]


def _from_lines(path: Path) -> tuple[list[str], list[int] | None]:
    lines = [line.strip(",;\t ") for line in read_lines(path) if not re.match(r"#|sep=.$", line)]
    lines = [line for line in lines if line]
    if any(len(line) > 500 for line in lines):
        raise ValueError("a line is longer than 500 characters")
    unquoted = [line.replace('"', "") for line in lines]
    has_header = bool(lines) and bool(re.search(_GAP, lines[0])) and not re.search(r"\d", lines[0])
    rows = unquoted[1:] if has_header else unquoted
    # '0 background' starts a table of values, but '1 euro' may be a name.
    for pattern in [*_ROWS, _SPACED_ROW] if rows and rows[0].startswith("0 ") else _ROWS:
        matches = [match for row in rows if (match := pattern.fullmatch(row))]
        if rows and len(matches) == len(rows):
            return [match["name"] for match in matches], [_key(match.groupdict()) for match in matches]
    is_table = path.suffix.lower() == ".csv" and any(re.search(_GAP, line) for line in lines)
    if is_table or sum(any(pattern.fullmatch(row) for pattern in _ROWS) for row in rows) > len(rows) / 2:
        odd = next((row for row in rows if not any(pattern.fullmatch(row) for pattern in _ROWS)), lines[0])
        raise InputError(f"{path}: the line '{odd}' is not like the others. Write each as value,name or name,R,G,B.")
    # labelme's own list starts with the label that it stores as -1.
    return (lines[1:] if lines[:1] == ["__ignore__"] else lines), None


def _key(fields: dict[str, str]) -> int:
    if "hex" in fields:
        return COLOUR | int(fields["hex"], 16)
    return int(fields["value"]) if "value" in fields else colour_key(*(int(fields[part]) for part in "rgb"))
