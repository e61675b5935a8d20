"""FUNSD: one JSON file a page, with a box, a class and a text per entity."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unet.data.documents import read_json
from unet.data.readers.entry import Entry, Shape, class_name, text_of
from unet.data.readers.source import Source


def recognise(source: Source) -> list[Path]:
    return source.json_files("form")


def read(source: Source) -> Iterator[Entry]:
    def read_page(file: Path) -> Entry:
        shapes = [shape_of(entity, class_name(entity["label"])) for entity in read_json(file)["form"]]
        return Entry(source.find_image(file.stem, file.parent), shapes, file=file)

    return source.read_each(recognise(source), read_page)


def shape_of(item: dict[str, Any], label: str) -> Shape:
    """An entity, or one of its `words`."""
    left, top, right, bottom = map(float, item["box"])
    return Shape(label, (left, top, right, bottom), text=text_of(item.get("text")))
