"""LabelMe: one JSON file an image. Shapes of one class with one group id are one object."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from unet.data.readers.entry import Bitmap, Entry, Shape, class_name, stated_size, text_of
from unet.data.readers.image_index import image_stem
from unet.data.readers.source import Source, absolute
from unet.data.shapes import ellipse, encoded
from unet.errors import InputError
from unet.files.names import fold
from unet.files.parsing import read_json
from unet.imaging.images import decoding, load_image, open_image

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_RECOMPRESSION = 12  # grey levels by which it may change a thumbnail


def recognise(source: Source) -> list[Path]:
    return source.json_files("shapes")


def read(source: Source) -> Iterator[Entry]:
    def read_file(file: Path) -> Entry:
        document = read_json(file)
        items = [item for item in document["shapes"] if _kind(item) not in _WITHOUT_AREA]
        if len(items) < len(document["shapes"]):
            source.report.count(file, "Points and lines left out", len(document["shapes"]) - len(items))
        size = stated_size(document.get("imageHeight"), document.get("imageWidth"))
        image, name = _image(source, file, document)
        return Entry(image, _shapes(items), size=size, file=file, name=name, is_upright=True)

    return source.read_each(recognise(source), read_file)


def _image(source: Source, file: Path, document: dict[str, Any]) -> tuple[Path, str]:
    """The image, and the path that the file gives for it."""
    name = (document.get("imagePath") or file.stem).replace("\\", "/")
    was_renamed = image_stem(name.rpartition("/")[2]) != fold(file.stem)
    found = (source.image_of(file) if was_renamed else None) or source.seek_image(name, file.parent)
    if not document.get("imageData"):
        return found or source.find_image(name, file.parent), name
    is_own = found and (found.parent == file.parent or found == absolute(file.parent / name) or _shows(found, file))
    image = found if found and is_own else file
    return image, image.as_posix()


def _shows(image: Path, file: Path) -> bool:
    """Whether the image is the one embedded in the file, which LabelMe may have compressed again."""
    thumbnails = [
        cv2.resize(load_image(path).mean(2), (32, 32), interpolation=cv2.INTER_AREA) for path in (image, file)
    ]
    return bool(np.abs(thumbnails[0] - thumbnails[1]).max() <= _RECOMPRESSION)


def _text(item: dict[str, Any]) -> str:
    """LabelMe's AI tools write their score and the class in `description`, which is then no text of the image."""
    text = text_of(item.get("text", item.get("description")))
    with suppress(ValueError, RecursionError):
        if text.startswith("{") and "score" in json.loads(text):
            return ""
    return text


def _shapes(items: list[dict[str, Any]]) -> list[Shape]:
    shapes: dict[object, Shape] = {}
    for place, item in enumerate(items):
        label, group = class_name(item["label"]), item.get("group_id")
        shape = shapes.setdefault(place if group is None else (label, group), Shape(label, row=group))
        shape.text = " ".join(filter(None, [shape.text, _text(item)]))
        points = [(float(x), float(y)) for x, y in item["points"]]
        if _kind(item) == "mask":
            shape.bitmaps = [*shape.bitmaps, _bitmap(item["mask"], points)]
        else:
            shape.polygons = [*shape.polygons, _polygon(_kind(item), points)]
    return list(shapes.values())


def _kind(item: dict[str, Any]) -> str:
    return (item.get("shape_type") or "polygon").strip().lower()


def _polygon(kind: str, points: list[tuple[float, float]]) -> list[float]:
    if kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return [left, top, right, top, right, bottom, left, bottom]
    if kind == "circle":
        centre, rim = (complex(*point) for point in points)
        return ellipse(centre.real, centre.imag, abs(rim - centre), abs(rim - centre))
    if kind in ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral"):
        return [value for point in points for value in point]
    raise InputError(f"has a shape of the unknown type '{kind}'. Draw it as a polygon.")


def _bitmap(png: str, points: list[tuple[float, float]]) -> Bitmap:
    with decoding("A mask shape"):
        pixels = np.array(open_image(base64.b64decode(png)).convert("L")) > 0
    left, top = (int(min(values)) for values in zip(*points, strict=True))
    return Bitmap(encoded(pixels), (left, top))
