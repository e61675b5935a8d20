"""The formats, and choosing the one that a path holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from unet.data.problems import DatasetError
from unet.data.readers import coco, cvat, funsd, label_studio, labelme, masks, results, values, voc, yolo
from unet.data.readers.entry import Entry
from unet.data.readers.proposal import propose_pairs, show_files
from unet.data.readers.several_sets import several_sets
from unet.data.readers.source import Source
from unet.data.readers.unread import name_unread
from unet.errors import InputError, some
from unet.files.parsing import read_json, read_text, read_xml

Reader = Callable[[Source], Iterable[Entry]]


@dataclass(frozen=True)
class Format:
    name: str
    read: Reader
    recognise: Callable[[Source], list[Path]] = lambda _: []  # its label files
    suffix: str = ""  # of its label files
    # What an image without a label file is. 'outside': the label files list the dataset's images.
    without_labels: Literal["outside", "empty", "ask"] = "outside"


FORMATS = {
    each.name: each
    for each in (
        Format("coco", coco.read, coco.recognise, ".json"),
        Format("voc", voc.read, voc.recognise, ".xml", "ask"),
        Format("yolo", yolo.read, yolo.recognise, ".txt", "empty"),
        Format("labelme", labelme.read, labelme.recognise, ".json", "ask"),
        Format("funsd", funsd.read, funsd.recognise, ".json", "ask"),
        Format("cvat", cvat.read, cvat.recognise, ".xml"),
        Format("label-studio", label_studio.read, label_studio.recognise, ".json"),
        Format("masks", masks.read, masks.recognise, "", "ask"),
    )
}
VALUES = Format("values", values.read, values.recognise, ".json")  # apart, as any JSON file or table looks like it


def choose_format(source: Source) -> Format:
    settings = source.settings
    if settings.reader is not None:
        return Format("custom", settings.reader)
    if settings.format == VALUES.name:
        if not values.recognise(source):
            raise InputError(
                f"{source.path}: holds neither JSON files named after its documents, nor a table with a column of "
                "their file names. docs/values.md shows the layouts."
            )
        return VALUES
    if settings.format in (None, "coco", "labelme", "funsd", "label-studio"):
        _report_damaged_json(source)
    found = recognise_format(source)
    if not found and source.results and not _holds_labels(source) and source.read_results():
        return choose_format(source)
    for folder in source.results:
        cure = f"To use them, add {results.path_to_name(folder)} to --data."
        source.report.warn(folder, f"Passed over the results of `unet predict`. {cure}")
    if not found and _holds_values(source):
        return VALUES
    if not found:
        raise _nothing_found(source)
    return FORMATS[next(iter(found))]


def _holds_values(source: Source) -> bool:
    """Where nothing suggests boxes in a format that is not read, or masks in an unknown layout."""
    if source.settings.format or source.settings.pairs or not (files := values.recognise(source)):
        return False
    return not name_unread(source, set(files)) and not propose_pairs(source.root, source.settings)


def recognise_format(source: Source) -> dict[str, list[Path]]:
    """The label files of the one format that the path holds, if it holds one."""
    candidates = [each for each in FORMATS.values() if source.settings.format in (None, each.name)]
    found = {each.name: files for each in candidates if (files := each.recognise(source))}
    if len(found) > 1:
        found.pop("masks", None)  # masks go with any format
    kinds = {file: name for name, files in found.items() for file in files if name != "masks"}
    if kinds and not (source.with_test or source.settings.format):
        kinds |= _test_files(source)
    if len(set(kinds.values())) > 1:
        raise several_sets(source.path, kinds, "labels in several formats")
    return found


def _test_files(source: Source) -> dict[Path, str]:
    """The format of each file such as test.json. In another format than the rest, it would hold nothing out."""
    kinds: dict[Path, str] = {}
    for file in source.files(".json", ".xml") if source.path.is_dir() else ():
        if source.split_of_folder(file.parent) != "test" and source.splits_of(None, file) == ["test"]:
            keys = source.json_keys(file) if file.suffix.lower() == ".json" else {"cvat"}
            kind = "label-studio" if "from_name" in keys else "coco" if "images" in keys else "cvat"
            kinds |= {file: kind} if keys & {"from_name", "images", "cvat"} else {}
    return kinds


def _holds_labels(source: Source) -> bool:
    return bool(source.report.faults) or any(each.recognise(source) for each in FORMATS.values())


def _report_damaged_json(source: Source) -> None:
    """A file too damaged to show its format may still hold a split's labels."""
    files = source.label_files(".json")
    has_pages = any(source.json_keys(file) & {"shapes", "form"} for file in files)
    for file in files:
        if not source.json_keys(file):
            with source.reading(file, skippable=source.image_of(file) is not None):
                read_json(file)
                if has_pages and source.image_of(file):
                    raise InputError("has neither `shapes` (LabelMe) nor `form` (FUNSD). Export it again.")


def _nothing_found(source: Source) -> InputError:
    for file in source.label_files(".xml"):
        with source.reading(file, skippable=False):
            read_xml(file)
    for file in filter(source.image_of, source.label_files(".txt")):
        with source.reading(file, skippable=False):
            read_text(file)
    if not source.settings.format and (unread := name_unread(source)) and not source.report.faults:
        return InputError(f"{unread} {show_files(source.root, source.settings)}" if source.path.is_dir() else unread)
    if source.report.faults:
        return DatasetError(source.report.faults)
    if source.results:
        files = some(list(map(results.path_to_name, source.results)))
        return InputError(f"{source.path}: holds only predictions. To use them as labels, point --data at {files}.")
    formats = source.settings.format or "COCO, Pascal VOC, YOLO, LabelMe, CVAT, Label Studio, FUNSD, value or mask"
    outside = "" if source.with_test else " outside a test split"
    return InputError(
        f"{source.path}: holds no {formats} labels{outside}. Name the folder that holds both the images "
        "and their labels, or the annotation file. docs/data.md shows the layouts. "
        + show_files(source.root, source.settings)
    )
