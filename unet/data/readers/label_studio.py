"""Label Studio's own JSON: a list of tasks, each with an image and its annotations. Its predictions are not read."""

import cmath
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
from numpy.typing import NDArray

from unet.data.readers.entry import IGNORED, UNNAMED, Bitmap, Entry, Shape, class_name, stated_size
from unet.data.readers.image_index import suffix_of
from unet.data.readers.many_images import read_files
from unet.data.readers.results import ORDER_FILE
from unet.data.readers.source import Source
from unet.data.shapes import ellipse, encoded
from unet.errors import InputError, some
from unet.files.parsing import read_json
from unet.imaging.images import IMAGE_SUFFIXES
from unet.imaging.raster import MAX_PIXELS

Json = dict[str, Any]

TASKS_FILE = "tasks.json"  # of `unet predict --for label-studio`
ROW = "row"  # the name of a region's Number that says which line item it is in

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")  # which Label Studio adds to an uploaded file's name
_IMAGE_KEYS = ("image", "ocr", "img", "image_url", "url")
_GEOMETRY = {"x", "points", "rle", "imageDataURL", "vertices"}


def recognise(source: Source) -> list[Path]:
    return source.json_files("from_name")


def read(source: Source) -> Iterator[Entry]:
    return read_files(source, recognise(source), _read_file, _list_images)


def _list_images(source: Source, file: Path, _with_unlabelled: bool) -> Iterator[Path]:
    tasks = _tasks(file)
    names = [_image_name(source, file, task) for task in tasks] if "from_name" in source.json_keys(file) else []
    return filter(None, (source.seek_image(name, file.parent) for name in names))


def _tasks(file: Path) -> list[Json]:
    document = read_json(file)
    return document if isinstance(document, list) else [document]


def _read_file(source: Source, file: Path) -> Iterator[Entry]:
    tasks = _tasks(file)
    results = [result for task in tasks for annotation in _submitted(task) for result in annotation["result"]]
    has_classes = any(_classes(result) for result in results if "value" in result and _is_region(result))
    if not results and (file.parent / ORDER_FILE).exists() and file.name == TASKS_FILE:
        if len(recognise(source)) > 1:  # the export has been put beside the pre-labels
            return
        raise InputError("holds only pre-labels. Correct them in Label Studio, and put its JSON export in this folder.")
    for task in tasks:
        name = _image_name(source, file, task)
        if not _submitted(task):
            source.report.count(file, "Tasks without a submitted annotation left out")
            continue
        with source.reading_image(file, name):
            chosen = _chosen(_submitted(task), source.settings.annotation)
            regions = _regions(chosen)
            entry = source.entry_of(file, name)
            sizes = (stated_size(each[0].get("original_height"), each[0].get("original_width")) for each in regions)
            entry.size, entry.is_upright = next(filter(None, sizes), None), True
            entry.normalised = entry.size is None
            shapes = [_shape(source, entry, region, has_classes) for region in regions]
            entry.shapes = [shape for shape in shapes if shape]
            _link(entry.shapes, chosen)
            yield entry


def _link(shapes: list[Shape], results: list[Json]) -> None:
    """A relation's arrow points from the key to its value. One with two heads counts as it was drawn."""
    by_id = {shape.id: shape for shape in shapes}
    for relation in (result for result in results if result.get("type") == "relation"):
        key, value = relation["from_id"], relation["to_id"]
        if relation.get("direction") == "left":
            key, value = value, key
        if value in by_id:
            by_id[value].keys = [*by_id[value].keys, key]


def _submitted(task: Json) -> list[Json]:
    annotations = task.get("annotations") or task.get("completions") or ()
    return [each for each in annotations if not each.get("was_cancelled") and not each.get("skipped")]


def _chosen(annotations: list[Json], choice: str | None) -> list[Json]:
    """The results of the annotation that counts."""
    annotations = [each for each in annotations if each.get("ground_truth")] or annotations
    values = [[result.get("value") for result in each["result"]] for each in annotations]
    if choice is None and any(each != values[0] for each in values):
        raise InputError(
            f"has {len(annotations)} annotations that differ. Mark one as the ground truth in Label Studio, or set "
            "Data.annotation = 'latest' (or 'first')."
        )
    if choice == "first":
        return min(annotations, key=lambda each: each.get("created_at") or "")["result"]
    return max(reversed(annotations), key=lambda each: each.get("updated_at") or each.get("created_at") or "")["result"]


def _image_name(source: Source, file: Path, task: Json) -> str:
    data = {key: _path_in(value) for key, value in task["data"].items() if isinstance(value, str)}
    names = [name for name in data.values() if suffix_of(name) in IMAGE_SUFFIXES]
    names = [data[key] for key in _IMAGE_KEYS if key in data][:1] or names or list(data.values())
    if len(names) != 1:
        raise InputError(f"task {task.get('id')} must have one image in its `data`. Call that one `image`.")
    # Users have their own files, or the copies that Label Studio stored.
    spellings = [names[0], _UPLOAD_PREFIX.sub("", names[0])]
    return next((name for name in spellings if source.has_image(name, file.parent)), spellings[-1])


def _path_in(address: str) -> str:
    if "://" not in address and "?d=" not in address:
        return address
    parts = urlsplit(address)
    return parse_qs(parts.query.replace("+", "%2B")).get("d", [parts.path])[0]


def _regions(results: list[Json]) -> list[list[Json]]:
    """The results of one region share its id: its outline first, and its class and its text if they are apart."""
    regions: dict[object, list[Json]] = defaultdict(list)
    for place, result in enumerate(results):
        if "value" in result:
            regions[result.get("id", place)].append(result)
    found = [sorted(region, key=lambda result: not _is_region(result)) for region in regions.values()]
    return [region for region in found if _is_region(region[0])]


def _is_region(result: Json) -> bool:
    return not _GEOMETRY.isdisjoint(result["value"])


def _classes(result: Json) -> list[str]:
    return [name for key, names in result["value"].items() if key.endswith("labels") for name in names]


def _shape(source: Source, entry: Entry, region: list[Json], has_classes: bool) -> Shape | None:
    value, number = region[0]["value"], region[0].get("id")
    if "x" in value and "height" not in value and "radiusX" not in value:
        source.report.count(entry.image, "Points and lines left out")
        return None
    labels = [name for result in region for name in _classes(result)]
    if not has_classes:
        labels = [name for result in region for name in result["value"].get("choices", ())] or [UNNAMED]
    if len(set(labels)) > 1:
        raise InputError(f"region {number} has the classes {some(labels)}. Give it one.")
    if not labels:
        source.report.count(entry.image, "Shapes without a class, which are not scored")
    typed = [result["value"].get("text") or [] for result in region if result.get("type") == "textarea"]
    text = " ".join(line for lines in typed for line in ([lines] if isinstance(lines, str) else lines))
    shape = Shape(class_name(labels[0]) if labels else IGNORED, text=text, id=number)
    shape.row = next((result["value"].get("number") for result in region if result.get("from_name") == ROW), None)
    _add_geometry(shape, value, entry.size)
    return shape


def _add_geometry(shape: Shape, value: Json, size: tuple[int, int] | None) -> None:
    """Coordinates are percentages of the image's sides, and a shape turns clockwise about its (x, y)."""
    height, width = size or (1, 1)
    across, down, degrees = width / 100, height / 100, float(value.get("rotation") or 0)
    if size is None and (degrees or "rle" in value):
        raise KeyError("original_width")
    value = value | {key: float(value[key]) for key in value.keys() & {"x", "y", "width", "height"}}
    if "rle" in value:
        shape.bitmaps = [Bitmap(encoded(_brush_mask(value["rle"], height, width)))]
    elif "points" in value:
        shape.polygons = [[each for x, y in value["points"] for each in (x * across, y * down)]]
    elif "radiusX" in value:
        radii = value["radiusX"] * across, value["radiusY"] * down
        shape.polygons = [ellipse(value["x"] * across, value["y"] * down, *radii, degrees)]
    elif "x" in value:
        start, turn = complex(value["x"] * across, value["y"] * down), cmath.rect(1, math.radians(degrees))
        sides = (0, value["width"] * across), (0, value["height"] * down)
        corners = [start + complex(x, y) * turn for x in sides[0] for y in sides[1]]
        xs, ys = [each.real for each in corners], [each.imag for each in corners]
        shape.box = (min(xs), min(ys), max(xs), max(ys))
    else:
        raise InputError(f"region {shape.id} is of a kind that is not read. Use the brush or a polygon.")


def _brush_mask(rle: list[int], height: int, width: int) -> NDArray[np.bool_]:
    """Decodes the RGBA bytes of the whole image, packed as bits.

    The header has their number, their width, and four widths for a run's length. A run has a flag for 'one value
    repeated', the choice among those four, its length less one, and its value or values.
    """
    bits, position = (np.unpackbits(np.frombuffer(bytes(rle), np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[position - count : position], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * height * width or height * width > MAX_PIXELS:
        raise ValueError(f"a brush mask is not of the image's size of {width} x {height}")
    rgba = bytearray()
    while len(rgba) < total:
        is_repeated, length = take(1), take(length_bits[take(2)]) + 1
        rgba += bytes([take(value_bits)]) * length if is_repeated else bytes(take(value_bits) for _ in range(length))
    alpha = np.frombuffer(rgba, np.uint8)[3:total:4].reshape(height, width)
    return alpha > alpha.max() // 2  # a stroke's edge is soft
