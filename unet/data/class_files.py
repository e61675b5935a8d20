"""Class files: which class each value or colour of a mask stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unet.data.class_lines import COLOUR, Listing, Row, colour_key, read_class_lines
from unet.data.readers.entry import IGNORED, class_name
from unet.errors import InputError
from unet.files.parsing import read_json

_FILE_NAMES = (
    *("classes.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "labels.txt"),
    *("_classes.csv", "classes.csv", "class_dict.csv", "classes.json", "id2label.json"),
)


@dataclass(frozen=True)
class ClassFile:
    path: Path = field(compare=False)  # copies in each split's folder are one table
    names: tuple[str, ...]
    values: tuple[int, ...]  # per name, or empty. With no colours either, it is a plain list
    colours: tuple[int, ...]  # a key per name, or empty
    gap: int | None = None  # as in `Listing`

    @classmethod
    def of(cls, path: Path, names: Mapping[int, str]) -> "ClassFile":
        return cls(path, tuple(names.values()), tuple(names), ())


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
        rows, gap = Listing(_from_json(read_json(path))) if path.suffix.lower() == ".json" else read_class_lines(path)
        names = tuple(class_name(row.name) for row in rows)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: is not a class file ({error}). Write one name a line, starting at 0.") from error
    if not names:
        raise InputError(f"{path}: names no classes. Write one name a line, starting with the class of 0.")
    values = tuple(row.value for row in rows if row.value is not None)
    colours = tuple(row.colour for row in rows if row.colour is not None)
    if any(keys and len(set(keys)) < len(names) for keys in (values, colours)):
        raise InputError(f"{path}: must give each class a value or colour of its own. Check for repeats and gaps.")
    return ClassFile(path, names, values, colours, gap)


def describe_key(key: int) -> str:
    return str(key) if key < COLOUR else f"({key >> 16 & 255}, {key >> 8 & 255}, {key & 255})"


def _from_json(table: Any) -> list[Row]:
    """The keys of a JSON object have no order, so values give it."""
    if isinstance(table, list):
        return [Row(name) for name in table]
    if isinstance(labels := table.get("labels"), dict):  # nnU-Net's dataset.json
        if any(isinstance(value, list) and len(value) > 1 for value in labels.values()):
            raise ValueError("its labels are regions of several values, but a pixel has one class")
        values = {name: value[0] if isinstance(value, list) else value for name, value in labels.items()}
        table = {IGNORED if name == "ignore" else name: value for name, value in values.items()}
    if all(isinstance(name, str) and value.lstrip("-").isdecimal() for value, name in table.items()):
        rows = [Row(name, int(value)) for value, name in table.items()]
    else:
        rows = [
            Row(name, None, colour_key(*key)) if isinstance(key, list) else Row(name, int(key))
            for name, key in table.items()
        ]
    return sorted(rows, key=lambda row: row.value or 0)
