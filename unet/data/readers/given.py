"""The user's own boxes to classify: every box in file order, with its text, needing neither images nor classes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from unet.data.documents import read_json
from unet.data.problems import READING_ERRORS, describe
from unet.data.readers import coco, funsd, layout
from unet.data.readers.entry import UNNAMED, Shape
from unet.data.records import MAX_BOXES_PER_IMAGE, Boxes
from unet.data.shapes import bounds, ordered
from unet.errors import InputError


def read_given_boxes(path: Path | str) -> dict[str, Boxes]:
    """By `file_name` as a COCO file writes it, or by a FUNSD file's stem. `path` is such a file or a folder of them."""
    path = Path(path)
    files = _json_files(path) if path.is_dir() else [path]
    given: dict[str, Boxes] = {}
    for file in files:
        document = read_json(file)
        try:
            for name, shapes in _pages(file, document):
                if name in given:
                    raise InputError(f"gives boxes for '{name}' a second time. Keep one set for each image.")
                given[name] = _boxes(name, shapes)
        except READING_ERRORS as error:
            raise InputError(f"{file}: {describe(error)}") from error
    return given


def _json_files(path: Path) -> list[Path]:
    files = [folder / name for folder, names in layout.walk(path) for name in names if name.lower().endswith(".json")]
    if not files:
        raise InputError(f"{path}: holds no JSON file. Name a COCO file, or a folder of FUNSD files.")
    return files


def _pages(file: Path, document: object) -> Iterator[tuple[str, list[Shape]]]:
    if isinstance(document, dict) and "form" in document:
        yield file.stem, [funsd.shape_of(entity, UNNAMED) for entity in document["form"]]
    elif isinstance(document, dict) and "images" in document:
        for image, annotations in coco.annotations_by_image(document):
            yield str(image["file_name"]), [coco.shape_of(annotation, UNNAMED) for annotation in annotations]
    else:
        raise InputError("is neither COCO (with `images` and `annotations`) nor FUNSD (with `form`).")


def _boxes(name: str, shapes: list[Shape]) -> Boxes:
    if len(shapes) > MAX_BOXES_PER_IMAGE:
        raise InputError(f"'{name}' has {len(shapes):,} boxes, over the limit of {MAX_BOXES_PER_IMAGE:,} an image.")
    corners = [shape.box or bounds(shape) for shape in shapes]
    if not all(box and np.abs(box).max() < 1e9 for box in corners):
        raise InputError(f"'{name}' has a box whose corners are missing or not finite. Give each four numbers.")
    return Boxes.of([ordered(box) for box in corners if box], texts=[shape.text for shape in shapes])
