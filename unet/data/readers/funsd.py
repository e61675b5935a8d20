"""FUNSD: one JSON file a page, with a box, a class, a text and links per entity."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from unet.data.readers.entry import OWN_WORDS, Entry, Shape, class_name, text_of
from unet.data.readers.source import Source
from unet.files.parsing import read_json


def recognise(source: Source) -> list[Path]:
    return source.json_files("form")


def read(source: Source) -> Iterator[Entry]:
    def read_page(file: Path) -> Entry:
        form = read_json(file)["form"]
        shapes = [shape_of(entity, class_name(entity["label"])) for entity in form]
        _link(form, shapes)
        entry = Entry(source.find_image(file.stem, file.parent), shapes, file=file)
        if source.settings.ocr == OWN_WORDS:
            entry.words = [
                replace(word, part_of=shape.id)
                for entity, shape in zip(form, shapes, strict=True)
                for word in words_of(entity, shape.label)
            ]
        return entry

    return source.read_each(recognise(source), read_page)


def _link(form: list[dict[str, Any]], shapes: list[Shape]) -> None:
    """A link is the id of a key and the id of its value, and is listed at both."""
    for place, shape in enumerate(shapes, 1):
        shape.id = place
    by_id = {entity.get("id"): shape for entity, shape in zip(form, shapes, strict=True)}
    for key, value in (link for entity in form for link in entity.get("linking") or ()):
        if key in by_id and value in by_id:
            by_id[value].keys = [*by_id[value].keys, by_id[key].id]


def words_of(entity: dict[str, Any], label: str) -> list[Shape]:
    """Without the blank ones, which mark what could not be read."""
    return [word for item in entity["words"] if (word := shape_of(item, label)).text.strip()]


def shape_of(item: dict[str, Any], label: str) -> Shape:
    """An entity, or one of its `words`."""
    left, top, right, bottom = map(float, item["box"])
    return Shape(label, (left, top, right, bottom), text=text_of(item.get("text")))
