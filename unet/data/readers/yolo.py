"""YOLO: one text file an image, with a box or a polygon a line, in coordinates from 0 to 1."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from unet.data.class_lines import check_gap, read_name_list
from unet.data.readers.entry import Entry, class_name
from unet.data.readers.layout import is_label_folder, is_split_name
from unet.data.readers.several_sets import is_part, several_sets
from unet.data.readers.source import Source
from unet.data.readers.yolo_rows import Row, meaning_of, read_dota, read_rows, shape_of
from unet.errors import InputError, some
from unet.files.parsing import read_lines, read_yaml

Description = tuple[Path, dict[str, Any]]

_NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt")
_YAML = (".yaml", ".yml")
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_PROSE = ("readme", "license", "licence", "notes", "requirements")


def recognise(source: Source) -> list[Path]:
    """The text files of the folders that hold labels. Empty files alone prove nothing."""
    files = [file for file in source.label_files(".txt") if source.image_of(file) or not _has_other_job(file)]
    folders: set[Path] = set()
    for file in files:
        with suppress(InputError):
            if file.parent not in folders and _starts_like_labels(read_lines(file), _is_dota(file)):
                folders.add(file.parent)
    if folders:
        folders |= {
            folder
            for folder in {file.parent for file in files}
            if any(map(is_label_folder, folder.parts[-2:])) or _is_dota(folder / "any")
        }
    return [file for file in files if file.parent in folders]


def read(source: Source) -> Iterator[Entry]:
    names = _class_names(source)
    source.declare_classes(names.values())
    meaning: str | None = source.settings.yolo_rows or ("boxes" if _declares_keypoints(source) else None)
    is_upright = bool(descriptions(source) or _descriptions_above(source))  # Ultralytics turns photos upright
    hyphenated = {name.replace(" ", "-"): name for name in names.values()}  # as Roboflow writes them in labelTxt
    rows: dict[Path, list[Row]] = {}
    for file in recognise(source):
        with source.reading(file):
            if _is_dota(file):
                image = source.find_image(file.stem, file.parent)
                yield Entry(image, read_dota(file, hyphenated), file=file, is_upright=is_upright)
            else:
                rows[file] = read_rows(file, names)
    if rows and not names:
        source.report.warn(source.root, "No data.yaml, obj.names or classes.txt names the classes, so numbers do.")
    _check_blank_lines(source, names, {row.label for own in rows.values() for row in own})
    if meaning is None:
        unusual = [file for file, own in rows.items() if any(len(row.values) > 4 for row in own)]
        deciding = [file for file in unusual if source.splits_of(source.image_of(file), file) != ["test"]] or unusual
        meaning = meaning_of([row for file in deciding for row in rows[file]])

    def entry_of(file: Path) -> Entry:
        shapes = [shape_of(row, meaning) for row in rows.pop(file)]
        image = source.find_image(file.stem, file.parent)
        return Entry(image, shapes, file=file, normalised=True, is_upright=is_upright)

    yield from source.read_each(list(rows), entry_of)


def _is_dota(file: Path) -> bool:
    return "labeltxt" in (part.lower() for part in file.parts[-3:-1])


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
    found = []
    for file in sorted(file for file in folder.iterdir() if file.suffix.lower() in _YAML):
        with nullcontext() if file.stem == "data" else suppress(InputError):  # another may be a sibling's
            found += _descriptions_among(source, [file])
    own = [pair for pair in found if any(source.root.name in Path(str(pair[1].get(key))).parts for key in _SPLIT_KEYS)]
    return own or found


def _has_other_job(file: Path) -> bool:
    name = file.name.lower()
    return name in _NAME_LISTS or name.startswith(_PROSE) or is_split_name(file.stem)


def _starts_like_labels(lines: list[str], is_dota: bool) -> bool:
    if is_dota:
        return any(lines)
    fields = next((line for line in lines if line and line[0] != "#"), "").replace(",", " ").replace(";", " ").split()
    try:
        return len([float(field) for field in fields]) >= 5
    except ValueError:
        return False


def _class_names(source: Source) -> dict[int, str]:
    tables = _name_tables(source)
    if not tables:
        return {}
    (first, names), *others = tables.items()
    if differing := [file for file, other in others if other != names]:
        folders = {file.parent for file in tables}
        if len(folders) == len(tables) and not any(is_part(each) or folders & {*each.parents} for each in folders):
            kinds = {file: f"yolo {some(list(table.values()), 3)}" for file, table in tables.items()}
            raise several_sets(source.path, kinds, "several datasets with different classes")
        cure = f"Name the right one, as in Data.class_file = {first.as_posix()!r}."
        raise InputError(f"{first} and {differing[0]} list different classes. {cure}")
    return names


def _check_blank_lines(source: Source, names: dict[int, str], used: set[str]) -> None:
    for file in _name_tables(source):
        if file.suffix.lower() not in _YAML:
            check_gap(file, read_name_list(file).gap, [number for number, name in names.items() if name in used])


def _name_tables(source: Source) -> dict[Path, dict[int, str]]:
    if named := source.named_path("class_file"):
        return {named: read_names(named)}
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
    return {file: read_names(file) for file in files}


def read_names(file: Path) -> dict[int, str]:
    try:
        is_yaml = file.suffix.lower() in _YAML
        names = read_yaml(file)["names"] if is_yaml else [row.name for row in read_name_list(file).rows]
        if isinstance(names, str) or not names:
            raise TypeError("it has no such list")
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), class_name(name)) for number, name in numbered))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: must list the class names, in YAML under `names` ({error}).") from error
