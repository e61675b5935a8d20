"""Label Studio: tasks with predictions, and the labelling config that they fit."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from unet.data.readers.label_studio import ROW, TASKS_FILE
from unet.data.readers.results import IMAGES
from unet.files import write_text
from unet.structures.object_masks import ObjectMask
from unet.structures.preprocessing import Size
from unet.workflows.results.prelabels.shapes import Prelabel, PrelabelledImage, Schema

Json = dict[str, Any]

_CONTROLS = {"box": "RectangleLabels", "polygon": "PolygonLabels", "mask": "BrushLabels"}
_LENGTH_BITS = 16


def write(folder: Path, schema: Schema, images: Iterable[PrelabelledImage]) -> None:
    write_text(folder / "config.xml", _config(schema))
    with (folder / TASKS_FILE).open("w", encoding="ascii") as file:
        file.write("[")
        for place, image in enumerate(images):
            prediction = {"model_version": "joint-unet", "score": image.confidence, "result": list(_results(image))}
            data = {"image": f"/data/local-files/?d={IMAGES}/{quote(image.name)}"}
            file.write((",\n" if place else "\n") + json.dumps({"data": data, "predictions": [prediction]}))
        file.write("\n]\n")


def _config(schema: Schema) -> str:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    for name, tag in _CONTROLS.items():
        SubElement(view, "Header", value=name.capitalize())
        control = SubElement(view, tag, name=name, toName="image")
        control.extend(Element("Label", value=label, background=colour) for label, colour in schema.colours().items())
    per_region = {"toName": "image", "perRegion": "true"}
    if schema.has_text:
        SubElement(view, "TextArea", per_region, name="text", editable="true", maxSubmissions="1")
    if schema.has_rows:
        SubElement(view, "Number", per_region, name=ROW, min="1")
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def _results(image: PrelabelledImage) -> Iterator[Json]:
    """The results of one region share its id."""
    height, width = image.size
    for place, shape in enumerate(image.shapes):
        region = {"id": f"r{place}", "to_name": "image", "score": shape.score}
        region |= {"original_width": width, "original_height": height, "image_rotation": 0}
        name, geometry = _geometry(shape, image.size)
        kind = _CONTROLS[name].lower()
        yield region | {"from_name": name, "type": kind, "value": geometry | {kind: [shape.label]}}
        if shape.text:
            yield region | {"from_name": "text", "type": "textarea", "value": geometry | {"text": [shape.text]}}
        if shape.row:
            yield region | {"from_name": ROW, "type": "number", "value": geometry | {"number": shape.row}}
    for place, shape in enumerate(image.shapes):
        for key in shape.keys:
            yield {"type": "relation", "from_id": f"r{key}", "to_id": f"r{place}", "direction": "right"}


def _geometry(shape: Prelabel, size: Size) -> tuple[str, Json]:
    """Coordinates are percentages of the image's sides."""
    if shape.mask:
        return "mask", {"format": "rle", "rle": _brush_rle(shape.mask)}
    points = (np.reshape(shape.polygon or shape.box, (-1, 2)) * 100 / size[::-1]).clip(0, 100)
    if shape.polygon:
        return "polygon", {"points": points.tolist(), "closed": True}
    (x, y), (width, height) = points[0].tolist(), (points[1] - points[0]).tolist()
    return "box", {"x": x, "y": y, "width": width, "height": height, "rotation": 0}


def _brush_rle(mask: ObjectMask) -> list[int]:
    """The whole image's RGBA bytes as the reader describes them, in runs of one value with the widest length."""
    height, width = mask.image_size
    rows, columns = np.diff(mask.pixels(), axis=1, prepend=False, append=False).nonzero()
    runs = 4 * np.diff((rows + mask.top) * width + columns + mask.left, prepend=0, append=height * width)
    bits = [f"{4 * height * width:032b}{8 - 1:05b}", *(f"{each - 1:04b}" for each in (3, 4, 8, _LENGTH_BITS))]
    for place, run in enumerate(runs.tolist()):
        for left in range(run, 0, -(2**_LENGTH_BITS)):
            bits.append(f"111{min(left, 2**_LENGTH_BITS) - 1:0{_LENGTH_BITS}b}{place % 2 * 255:08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) - ord("0")).tolist()
