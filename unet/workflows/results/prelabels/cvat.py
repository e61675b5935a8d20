"""CVAT's own XML for images, version 1.1, and the labels for its 'Raw' editor."""

import json
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from unet.files import write_text
from unet.workflows.results.prelabels.shapes import Prelabel, PrelabelledImage, Schema, runs_of

_TEXT = {"name": "text", "input_type": "text", "mutable": False, "default_value": "", "values": [""]}


def write(folder: Path, schema: Schema, images: Iterable[PrelabelledImage]) -> None:
    attributes = [_TEXT] if schema.has_text else []
    labels = [
        {"name": name, "color": colour, "type": "any", "attributes": attributes}
        for name, colour in schema.colours().items()
    ]
    write_text(folder / "labels.json", json.dumps(labels, indent=1, ensure_ascii=False))
    with (folder / "annotations.xml").open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n')
        file.write(_as_text(_meta(schema)))
        for frame, (name, (height, width), _, shapes) in enumerate(images):
            image = Element("image", id=str(frame), name=name, width=str(width), height=str(height))
            image.extend(map(_shape, shapes))
            file.write(_as_text(image))
        file.write("</annotations>\n")


def _meta(schema: Schema) -> Element:
    meta = Element("meta")
    labels = SubElement(SubElement(meta, "task"), "labels")
    for name in schema.classes:
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        if schema.has_text:
            attribute = SubElement(SubElement(label, "attributes"), "attribute")
            SubElement(attribute, "name").text = SubElement(attribute, "input_type").text = "text"
    return meta


def _shape(shape: Prelabel) -> Element:
    if shape.polygon:
        element = Element("polygon", points=";".join(f"{x},{y}" for x, y in shape.polygon))
    elif mask := shape.mask:
        window = {"left": mask.left, "top": mask.top, "width": mask.shape[1], "height": mask.shape[0]}
        runs = ", ".join(map(str, runs_of(mask.pixels())))
        element = Element("mask", {key: str(value) for key, value in window.items()}, rle=runs)
    else:
        element = Element("box", dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, shape.box), strict=True)))
    element.attrib |= {"label": shape.label, "source": "auto", "occluded": "0", "z_order": "0"}
    if shape.row:
        element.set("group_id", str(shape.row))
    if shape.text:
        SubElement(element, "attribute", name="text").text = shape.text
    return element


def _as_text(element: Element) -> str:
    indent(element)
    return tostring(element, encoding="unicode") + "\n"
