"""The user's own boxes to classify: every box in file order, with its text, needing neither images nor classes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from unet.data.problems import READING_ERRORS, describe
from unet.data.readers import coco, funsd
from unet.data.readers.entry import UNNAMED, Shape, stated_size
from unet.data.shapes import bounds, ordered
from unet.errors import InputError
from unet.files.parsing import read_json
from unet.files.walking import walk
from unet.structures.boxes import MAX_BOXES_PER_IMAGE, Boxes, GivenBoxes
from unet.structures.records import TextUnit


def read_given_boxes(path: Path | str, unit: TextUnit = "entities") -> dict[str, GivenBoxes]:
    """By `file_name` as a COCO file writes it, or by a FUNSD file's stem. `path` is such a file or a folder of them.

    A FUNSD file holds both entities and words, and gives those that `unit` asks for.
    """
    path = Path(path)
    files = _json_files(path) if path.is_dir() else [path]
    given: dict[str, GivenBoxes] = {}
    for file in files:
        document = read_json(file)
        try:
            for name, page in _pages(file, document, unit):
                if name in given:
                    raise InputError(f"gives boxes for '{name}' a second time. Keep one set for each image.")
                given[name] = page
        except READING_ERRORS as error:
            raise InputError(f"{file}: {describe(error)}") from error
    return given


def _json_files(path: Path) -> list[Path]:
    files = [folder / name for folder, names in walk(path) for name in names if name.lower().endswith(".json")]
    if not files:
        raise InputError(f"{path}: holds no JSON file. Name a COCO file, or a folder of FUNSD files.")
    return files


def _pages(file: Path, document: object, unit: TextUnit) -> Iterator[tuple[str, GivenBoxes]]:
    if isinstance(document, dict) and "form" in document:
        if unit == "words":
            shapes = [word for entity in document["form"] for word in funsd.words_of(entity, UNNAMED)]
        else:
            shapes = [funsd.shape_of(entity, UNNAMED) for entity in document["form"]]
        yield file.stem, GivenBoxes(_boxes(file.stem, shapes), unit=unit)
    elif isinstance(document, dict) and "images" in document:
        stated = document["info"].get("text_unit") if isinstance(document.get("info"), dict) else None
        for image, annotations in coco.annotations_by_image(document):
            name, shapes = str(image["file_name"]), [coco.shape_of(each, UNNAMED) for each in annotations]
            listed = coco.words_of(image) if stated == "words" else None  # the annotations are then whole fields
            boxes = listed.boxes if listed else _boxes(name, shapes)
            yield name, GivenBoxes(boxes, stated_size(image.get("height"), image.get("width")), stated)
    else:
        raise InputError("is neither COCO (with `images` and `annotations`) nor FUNSD (with `form`).")


def _boxes(name: str, shapes: list[Shape]) -> Boxes:
    if len(shapes) > MAX_BOXES_PER_IMAGE:
        raise InputError(f"'{name}' has {len(shapes):,} boxes, over the limit of {MAX_BOXES_PER_IMAGE:,} an image.")
    corners = [shape.box or bounds(shape) for shape in shapes]
    if not all(box and np.abs(box).max() < 1e9 for box in corners):
        raise InputError(f"'{name}' has a box whose corners are missing or not finite. Give each four numbers.")
    return Boxes.of([ordered(box) for box in corners if box], texts=[shape.text for shape in shapes])
