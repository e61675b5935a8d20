"""COCO: one JSON file for many images, with boxes, polygons, RLE, crowd regions and a `text` per box."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unet.data.problems import READING_ERRORS, describe
from unet.data.readers import panoptic, results
from unet.data.readers.entry import UNNAMED, Bitmap, Entry, ListedWords, Shape, class_name, stated_size, text_of
from unet.data.readers.layout import split_named, words
from unet.data.readers.many_images import read_files
from unet.data.readers.source import Source
from unet.data.shapes import rotated
from unet.errors import InputError, counted, some
from unet.files.parsing import read_json
from unet.structures.boxes import MAX_BOXES_PER_IMAGE, OCR_CONFIDENCE, Boxes
from unet.structures.records import PageOf

Json = dict[str, Any]
_YES = (1, "1", "true", "True")
KEY_IDS, ROW_ID = "key_ids", "row_id"  # of an annotation: the annotations that caption it, and its line item
_OTHER_TASKS = {"captions", "keypoints", "panoptic", "stuff", "info"}


def recognise(source: Source) -> list[Path]:
    files = [file for file in source.json_files("images") if "from_name" not in source.json_keys(file)]
    if any("instances" in words(file.stem) for file in files):
        files = [file for file in files if not words(file.stem) & _OTHER_TASKS]
    parts = [file for file in files if "trainval" not in words(file.stem)]
    return parts if any(split_named(file.stem) == "train" for file in parts) else files


def read(source: Source) -> Iterator[Entry]:
    return read_files(source, recognise(source), _read_file, _list_images)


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
        raise InputError("has neither `bbox` nor `segmentation`. Add one, or remove it.")
    shape = Shape(label, crowd=annotation.get("iscrowd") in _YES, id=annotation.get("id"))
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


def words_of(image: Json) -> ListedWords | None:
    """Each of `words` is left, top, right, bottom, text and the OCR's confidence."""
    if "words" not in image:
        return None
    rows = image["words"]
    numbers = np.array([[*row[:4], row[5]] for row in rows], np.float32).reshape(-1, 5)
    degrees = float(image.get("turn") or 0)
    if len(rows) > MAX_BOXES_PER_IMAGE or not np.isfinite(numbers.sum() + degrees):
        raise InputError(f"has over {MAX_BOXES_PER_IMAGE:,} `words`, or one without numbers. Predict again.")
    boxes = Boxes.of(numbers[:, :4], None, [str(row[4]) for row in rows], **{OCR_CONFIDENCE: numbers[:, 4]})
    return ListedWords(boxes, degrees)


def _list_images(source: Source, file: Path, with_unlabelled: bool) -> Iterator[Path]:
    document = read_json(file)
    for image in document["images"] if "images" in source.json_keys(file) else ():
        is_held_out = with_unlabelled or document.get("annotations") or image.get("mask_file")
        if is_held_out and (found := source.seek_image(image["file_name"], file.parent, split_named(file.stem))):
            yield found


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
    is_results = results.is_results_file(file, document)
    pending = annotations_by_image(document)[::-1]
    del document  # so that each image's annotations are freed as its shapes are made
    while pending:
        image, annotations = pending.pop()
        name = image["file_name"]
        with source.reading_image(file, name):
            entry = source.entry_of(file, name)
            entry.image_id = image.get("id")
            entry.size = stated_size(image.get("height"), image.get("width"))
            entry.shapes = _linked_shapes(annotations, names) if has_boxes else None
            if image.keys() >= {"document", "page", "pages"}:
                entry.page_of = PageOf(str(image["document"]), int(image["page"]), int(image["pages"]))
            entry.listed_words = words_of(image) if is_results else None
            entry.mask = file.parent / image["mask_file"].replace("\\", "/") if image.get("mask_file") else None
            if is_results or results.AS_PREDICTED in image:
                _settle_prediction(source, entry, file, image, annotations, names)
            yield entry


def _settle_prediction(
    source: Source, entry: Entry, file: Path, image: Json, annotations: list[Json], names: dict[str, str]
) -> None:
    beside = file.parent / results.MASKS / f"{entry.image.stem}.png"  # a labelling tool drops `mask_file`
    entry.mask = entry.mask or (beside if beside.exists() else None)
    source.not_masks.update([entry.mask] if entry.mask else ())
    entry.is_upright = True
    results.keep_corrections(entry, image, annotations, names.values(), source.settings.corrections)


def _linked_shapes(annotations: list[Json], names: dict[str, str]) -> list[Shape]:
    """A key that is not in the image is passed over: whoever corrects results deletes boxes, and not their ids."""
    shapes = [_labelled_shape(each, names) for each in annotations]
    if any(each.keys() & {KEY_IDS, ROW_ID} for each in annotations):
        ids = {_id(shape.id): shape.id for shape in shapes}
        for shape, annotation in zip(shapes, annotations, strict=True):
            keys, row = annotation.get(KEY_IDS), annotation.get(ROW_ID)
            keys = keys if isinstance(keys, list) else [] if keys is None else [keys]
            shape.keys = [ids[key] for key in map(_id, keys) if key in ids]
            shape.row = None if row in (None, "") else _id(row)
    return shapes


def _labelled_shape(annotation: Json, names: dict[str, str]) -> Shape:
    try:
        return shape_of(annotation, _label(annotation, names))
    except READING_ERRORS as error:
        raise InputError(f"annotation {annotation.get('id', 'without an id')} {describe(error)}") from error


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
        raise InputError(f"has the category id {category}, which `categories` lacks. Add the category.")
    return name


def _id(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
