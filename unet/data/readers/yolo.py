"""YOLO: one text file an image, with a box or a polygon a line, in coordinates from 0 to 1."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from unet.data.readers.entry import Entry, Shape, class_name
from unet.data.readers.layout import is_label_folder, is_split_name
from unet.data.readers.source import Source
from unet.errors import InputError
from unet.files.parsing import read_lines, read_yaml

Description = tuple[Path, dict[str, Any]]

_NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt")
_YAML = (".yaml", ".yml")
_PROSE = ("readme", "license", "licence", "notes", "requirements")


def recognise(source: Source) -> list[Path]:
    """The text files of the folders that hold labels. Empty files alone prove nothing."""
    files = [file for file in source.label_files(".txt") if source.image_of(file) or not _has_other_job(file)]
    folders: set[Path] = set()
    for file in files:
        with suppress(InputError):
            if file.parent not in folders and _starts_like_labels(read_lines(file)):
                folders.add(file.parent)
    if folders:
        folders |= {
            folder for folder in {file.parent for file in files} if any(map(is_label_folder, folder.parts[-2:]))
        }
    return [file for file in files if file.parent in folders]


def read(source: Source) -> Iterator[Entry]:
    names = _read_names(source)
    source.declare_classes(names.values())
    has_keypoints = _declares_keypoints(source)

    def read_file(file: Path) -> Entry:
        shapes = []
        for number, line in enumerate(read_lines(file), 1):
            if fields := line.partition("#")[0].split():
                shapes.append(_shape(fields[:5] if has_keypoints else fields, names, number))
        return Entry(source.find_image(file.stem, file.parent), shapes, file=file, normalised=True)

    return source.read_each(recognise(source), read_file)


def descriptions(source: Source) -> list[Description]:
    """The YAML files that describe a YOLO dataset, data.yaml first."""
    return _descriptions_among(source, source.files(*_YAML))


def _descriptions_among(source: Source, files: list[Path]) -> list[Description]:
    found = []
    for file in [source.path] if source.path in files else sorted(files, key=lambda file: file.stem != "data"):
        try:
            document = read_yaml(file)
        except InputError:
            if file.stem in ("data", "dataset") or file == source.path or source.files(*_YAML) == [file]:
                raise
            continue
        if isinstance(document, dict) and ("names" in document or {"train", "val"} <= document.keys()):
            found.append((file, document))
        elif file.stem == "data" and not document:
            raise InputError(f"{file}: is empty. Export it again, or remove it.")
    return found


def _declares_keypoints(source: Source) -> bool:
    named = source.named_path("class_file")
    files = [named] if named and named.suffix.lower() in _YAML else []
    found = [*_descriptions_among(source, files), *(descriptions(source) or _descriptions_above(source))]
    return any("kpt_shape" in document for _, document in found)


def _descriptions_above(source: Source) -> list[Description]:
    """For a path that is one split, such as `train` or `labels/train`."""
    folder = source.outermost.parent if is_label_folder(source.outermost.name) else source.outermost
    if folder == source.root:
        return []
    return _descriptions_among(source, sorted(file for file in folder.iterdir() if file.suffix.lower() in _YAML))


def _has_other_job(file: Path) -> bool:
    name = file.name.lower()
    return name in _NAME_LISTS or name.startswith(_PROSE) or is_split_name(file.stem)


def _starts_like_labels(lines: list[str]) -> bool:
    fields = next((line for line in lines if line and line[0] != "#"), "").replace(",", " ").replace(";", " ").split()
    try:
        return len([float(field) for field in fields]) >= 5
    except ValueError:
        return False


def _read_names(source: Source) -> dict[int, str]:
    tables = _name_tables(source)
    if not tables:
        source.report.warn(source.root, "No data.yaml, obj.names or classes.txt names the classes, so numbers do.")
        return {}
    (first, names), *others = tables.items()
    for file, other in others:
        if other != names:
            raise InputError(f"{first} and {file} list different classes. Name the right one with Data.class_file.")
    return names


def _name_tables(source: Source) -> dict[Path, dict[int, str]]:
    if named := source.named_path("class_file"):
        return {named: _table(named)}
    files = [file for file, document in descriptions(source) if "names" in document] or [
        file
        for file in source.files(".names", ".labels", ".txt")
        if (file.suffix.lower() != ".txt" or file.name.lower() in _NAME_LISTS)
        and file.parent.name.lower() != "masks"
        and source.is_wanted(None, file)
    ]
    if not files:
        described = [file for file, document in _descriptions_above(source) if "names" in document]
        listed = [file for name in ("obj.names", "classes.txt") if (file := source.outermost / name).is_file()]
        files = [file for file in described if file.stem == "data"] or listed[:1] or described
    return {file: _table(file) for file in files}


def _table(file: Path) -> dict[int, str]:
    try:
        is_yaml = file.suffix.lower() in _YAML
        names = read_yaml(file)["names"] if is_yaml else [line for line in read_lines(file) if line]
        if isinstance(names, str) or not names:
            raise TypeError("it has no such list")
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), class_name(name)) for number, name in numbered))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: must list the class names, in YAML under `names` ({error}).") from error


def _shape(fields: list[str], names: dict[int, str], line: int) -> Shape:
    try:
        index, *values = map(float, fields)
    except ValueError as error:
        raise InputError(f"line {line}: {error}. Separate numbers with spaces, and use a decimal point.") from error
    if not index.is_integer() or index < 0 or (names and index not in names):
        raise InputError(f"line {line} has the class {fields[0]}, which the class list lacks. Fix either.")
    label = names.get(int(index), f"class_{int(index)}")
    if len(values) in (4, 5) or _ends_in_keypoints(values):  # a fifth is a detector's confidence
        x, y, width, height = values[:4]
        return Shape(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) < 6 or len(values) % 2:
        raise InputError(
            f"line {line} has {len(values)} coordinates. A box has 4, and a polygon 6 or more in pairs. "
            "If keypoints follow the box, state `kpt_shape` in data.yaml."
        )
    return Shape(label, polygons=[values])


def _ends_in_keypoints(values: list[float]) -> bool:
    """Each has x, y and a visibility of 0, 1 or 2. No polygon has a coordinate of 2, or an odd number of them."""
    flags = set(values[6::3])
    is_no_polygon = 2 in flags or len(values) % 2 == 1
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and is_no_polygon
