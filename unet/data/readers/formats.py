"""The formats, and choosing the one that a path holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from unet.data.problems import DatasetError
from unet.data.readers import coco, funsd, labelme, masks, results, voc, yolo
from unet.data.readers.entry import Entry
from unet.data.readers.source import Source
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
        Format("masks", masks.read, masks.recognise, "", "ask"),
    )
}


def choose_format(source: Source) -> Format:
    settings = source.settings
    if settings.reader is not None:
        return Format("custom", settings.reader)
    if settings.format in (None, "coco", "labelme", "funsd"):
        _report_damaged_json(source)
    candidates = [FORMATS[settings.format]] if settings.format else FORMATS.values()
    found = {each.name: files for each in candidates if (files := each.recognise(source))}
    if len(found) > 1:
        found.pop("masks", None)  # masks go with any format
    if len(found) > 1:
        places = [f"  {name}: {some(sorted({file.parent for file in files}))}" for name, files in found.items()]
        cure = f"Point --data at one of them, or set Data.format = '{next(iter(found))}'."
        raise InputError("\n".join([f"{source.path}: holds labels in several formats:", *places, cure]))
    if not found and source.results and not _holds_labels(source) and source.read_results():
        return choose_format(source)
    for folder in source.results:
        cure = f"To use them, add {folder / results.COCO_FILE} to --data."
        source.report.warn(folder, f"Passed over the results of `unet predict`. {cure}")
    if not found:
        raise _nothing_found(source)
    return FORMATS[next(iter(found))]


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
    if source.report.faults:
        return DatasetError(source.report.faults)
    if source.results:
        files = some([folder / results.COCO_FILE for folder in source.results])
        return InputError(f"{source.path}: holds only predictions. To use them as labels, point --data at {files}.")
    formats = source.settings.format or "COCO, Pascal VOC, YOLO, LabelMe, FUNSD or mask"
    outside = "" if source.with_test else " outside a test split"
    return InputError(
        f"{source.path}: holds no {formats} labels{outside}. Point --data at the folder that holds both the images "
        "and their labels, or at the annotation file. docs/data.md shows the layouts."
    )
