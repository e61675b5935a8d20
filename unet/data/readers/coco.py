"""COCO: one JSON file for many images, with boxes, polygons, RLE, crowd regions and a `text` per box."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from unet.data.problems import READING_ERRORS, Report, describe
from unet.data.readers import panoptic
from unet.data.readers.entry import UNNAMED, Bitmap, Entry, Shape, class_name, stated_size, text_of
from unet.data.readers.layout import split_named, words
from unet.data.readers.source import Source, absolute
from unet.data.readers.split_names import given_paths
from unet.data.readers.tree import images_under
from unet.data.shapes import rotated
from unet.errors import InputError, counted, some
from unet.files.parsing import read_json

Json = dict[str, Any]
_YES = (1, "1", "true", "True")
_OTHER_TASKS = {"captions", "keypoints", "panoptic", "stuff", "info"}


def recognise(source: Source) -> list[Path]:
    files = source.json_files("images")
    if any("instances" in words(file.stem) for file in files):
        files = [file for file in files if not words(file.stem) & _OTHER_TASKS]
    parts = [file for file in files if "trainval" not in words(file.stem)]
    return parts if any(split_named(file.stem) == "train" for file in parts) else files


def read(source: Source) -> Iterator[Entry]:
    files = recognise(source)
    wholes = _may_hold_everything(source, files)
    held_out = cache(partial(_held_out_images, source))
    for file in files:
        split = source.splits_of(None, file)[0]
        taken = set() if source.is_all_test or split == "test" else held_out(file in wholes)
        kept = left = 0
        with source.reading(file, skippable=False):
            for entry in _read_file(source, file):
                if entry.image in taken:
                    left += 1
                    source.report.count(file, "Images left to the validation or test file that also lists them")
                else:
                    kept += 1
                    yield entry
            if left and not kept and split == "train":
                raise InputError("lists only images that are also test images. Remove them from one of the two files.")
            if left and not kept and split == "valid":
                source.report.warn(file, "All its images are test images too, so it is not used for validation.")


def annotations_by_image(document: Json) -> list[tuple[Json, list[Json]]]:
    """Each image with its annotations, in file order. Ids match whether written as numbers or as text."""
    groups: dict[str, list[Json]] = defaultdict(list)
    for annotation in document.get("annotations") or ():
        groups[_id(annotation["image_id"])].append(annotation)
    images: dict[str, Json] = {}
    for place, image in enumerate(document["images"]):
        key = _id(image["id"]) if groups else str(place)
        if images.setdefault(key, image) is not image:
            raise InputError(f"two images have the id {key}. Give each its own.")
    if unknown := [key for key in groups if key not in images]:
        raise InputError(f"has annotations for the image ids {some(unknown)}, which `images` lacks. Remove them.")
    return [(image, groups.get(key, [])) for key, image in images.items()]


def shape_of(annotation: Json, label: str) -> Shape:
    if "bbox" not in annotation and "segmentation" not in annotation:
        raise InputError("has an annotation with neither `bbox` nor `segmentation`. Add one, or remove it.")
    shape = Shape(label, crowd=annotation.get("iscrowd") in _YES)
    if box := annotation.get("bbox"):
        left, top, width, height = map(float, box)
        shape.box = (left, top, left + width, top + height)
    if outline := annotation.get("segmentation"):
        if isinstance(outline, dict):
            shape.bitmaps = [Bitmap(outline)]
        else:
            shape.polygons = outline if isinstance(outline[0], list) else [outline]
    attributes = annotation.get("attributes")  # CVAT's
    attributes = attributes if isinstance(attributes, dict) else {}
    if shape.box and not outline and "occluded" in attributes and (degrees := attributes.get("rotation")):
        shape.box = rotated(shape.box, float(degrees))
    shape.text = text_of(annotation.get("text", attributes.get("text")))
    return shape


def _may_hold_everything(source: Source, files: list[Path]) -> list[Path]:
    """Without a training file, one such as annotations.json trains, and the other splits may have been cut from it."""
    splits = {file: source.splits_of(None, file)[0] for file in files if "trainval" not in words(file.stem)}
    if "train" in splits.values() or source.path in source.paths_apart():
        return []
    return [file for file in files if splits.get(file) is None]


def _held_out_images(source: Source, from_whole: bool) -> set[Path]:
    """Labelled test images leave every other file. A file that may hold everything leaves all that others list."""
    images = set()
    for owner, file in _held_out_files(source, ("valid", "test") if from_whole else ("test",)):
        # Beside a training split, a test folder with images of its own stays shut.
        has_own_folder = owner.split_of_folder(file.parent) == "test" or (owner.is_all_test and owner.path.is_dir())
        if not from_whole and has_own_folder and any(images_under(file.parent)):
            continue
        with suppress(*READING_ERRORS):  # faults are reported when that split is read
            document = read_json(file)
            for image in document["images"]:
                with suppress(*READING_ERRORS):
                    if from_whole or document.get("annotations") or image.get("mask_file"):
                        images.add(_find_image(owner, image["file_name"], file))
    return images


def _held_out_files(source: Source, splits: tuple[str, ...]) -> Iterator[tuple[Source, Path]]:
    inside = source.files(".json") if source.path.is_dir() else []
    yield from ((source, file) for file in inside if source.splits_of(None, file)[0] in splits)
    for path in (absolute(path) for path, split in given_paths(source.settings) if split in splits):
        if path.exists() and path != source.path:
            owner = Source(path, source.settings, Report())
            yield from ((owner, file) for file in owner.label_files(".json"))


def _read_file(source: Source, file: Path) -> Iterator[Entry]:
    document = read_json(file)
    if panoptic.is_panoptic(document):
        yield from panoptic.read_document(source, file, document)
        return
    split = source.splits_of(None, file)[0]
    names = _read_categories(source, document, split)
    # A test file without a single annotation has had its labels withheld.
    has_boxes = bool(document.get("annotations")) or (bool(names) and "annotations" in document and split != "test")
    _settle_crowds(document.get("annotations") or [], source.settings.crowds_are_objects)
    pending = annotations_by_image(document)[::-1]
    del document  # so that each image's annotations are freed as its shapes are made
    while pending:
        image, annotations = pending.pop()
        name, found = image["file_name"], None
        try:
            found = _find_image(source, name, file)
            entry = Entry(found, size=stated_size(image.get("height"), image.get("width")), file=file)
            entry.shapes = [shape_of(each, _label(each, names)) for each in annotations] if has_boxes else None
            entry.mask = file.parent / image["mask_file"].replace("\\", "/") if image.get("mask_file") else None
        except READING_ERRORS as error:
            own_split = source.splits_of(found, file)[0]
            source.report.fault(found or file.parent / name, f"{describe(error)} Its labels are in {file}.", own_split)
        else:
            yield entry


def _settle_crowds(annotations: list[Json], are_objects: bool | None) -> None:
    """Some tools set `iscrowd` on every RLE. CVAT, known by its `occluded` attribute, may do so for brush masks."""
    crowds = [each for each in annotations if each.get("iscrowd") in _YES]
    is_doubtful = len(crowds) == len(annotations) > 1 or any(
        isinstance(each.get("segmentation"), dict) and "occluded" in (each.get("attributes") or ()) for each in crowds
    )
    if are_objects is None and is_doubtful:
        raise InputError(
            f"marks {counted(len(crowds), 'annotation')} as `iscrowd`, as some tools do for all brush masks. "
            "Set Data.crowds_are_objects = True to learn them, or False if they are regions to ignore."
        )
    for annotation in crowds if are_objects else ():
        annotation["iscrowd"] = 0


def _find_image(source: Source, name: str, file: Path) -> Path:
    try:
        return source.find_image(name, file.parent)
    except InputError:
        # annotations/val.json tells val/1.jpg from train/1.jpg by its own name only.
        if split := split_named(file.stem):
            return source.find_image(name, source.root / split)
        raise


def _read_categories(source: Source, document: Json, split: str | None) -> dict[str, str]:
    categories = document.get("categories") or []
    names: dict[str, str] = {}
    for category in categories:
        key, name = _id(category["id"]), class_name(category["name"])
        if names.setdefault(key, name) != name:
            raise InputError(f"the category id {key} is both '{names[key]}' and '{name}'. Give each its own.")
    ids = {name: int(key) if key.isdecimal() else None for key, name in names.items()}
    # Roboflow adds a category 0 that only groups the others.
    if ids.get(names.get("0", "")) == 0 and all(each.get("supercategory") == names["0"] for each in categories[1:]):
        is_used = any(_id(each.get("category_id")) == "0" for each in document.get("annotations") or ())
        if len(categories) > 1 and not is_used:
            del ids[names["0"]]
    source.declare_classes(dict(sorted(ids.items(), key=lambda item: item[1] or 0)), split)
    return names


def _label(annotation: Json, names: dict[str, str]) -> str:
    category = annotation.get("category_id")
    if not names:
        return UNNAMED if category is None else f"class_{_id(category)}"
    name = names.get(_id(category))
    if name is None:
        raise InputError(f"has a box of category id {category}, which `categories` lacks. Add the category.")
    return name


def _id(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
