"""COCO panoptic: each image's segments are listed in the JSON file, and drawn in a PNG in a folder of the same name."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unet.data.readers.entry import Entry, MaskDetails, Segment, class_name, stated_size
from unet.data.readers.source import Source
from unet.errors import InputError
from unet.files.names import fold

Json = dict[str, Any]


def is_panoptic(document: Json) -> bool:
    return any("segments_info" in annotation for annotation in (document.get("annotations") or [])[:1])


def read_document(source: Source, file: Path, document: Json) -> Iterator[Entry]:
    split = source.splits_of(None, file)[0]
    categories = {each["id"]: (class_name(each["name"]), bool(each["isthing"])) for each in document["categories"]}
    things = {name: number for number, (name, is_thing) in sorted(categories.items()) if is_thing}
    source.declare_classes(things, split)
    images = {image["id"]: image for image in document["images"]}
    folder = _folder(source, file, document["annotations"][0]["file_name"])
    present = {fold(file.name): file for file in folder.iterdir()}
    for annotation in document["annotations"]:
        mask = present.get(fold(annotation["file_name"])) or folder / annotation["file_name"]
        image, segments = images[annotation["image_id"]], {}
        with source.reading_image(file, image["file_name"]):
            for each in annotation["segments_info"]:
                if each["category_id"] not in categories:
                    raise InputError(f"has the category id {each['category_id']}, which `categories` lacks. Add it.")
                segments[int(each["id"])] = Segment(*categories[each["category_id"]], bool(each.get("iscrowd")))
            entry = source.entry_of(file, image["file_name"])
            entry.shapes, entry.mask = [], mask
            entry.size = stated_size(image.get("height"), image.get("width"))
            entry.mask_details = MaskDetails(((mask, None),), segments=segments)
            yield entry


def _folder(source: Source, file: Path, first: str) -> Path:
    places = [source.named_path("masks_dir"), file.with_suffix(""), source.root / file.stem]
    places += [file.with_suffix("") / file.stem, source.root / "panoptic"]
    if found := next((place for place in places if place and (place / first).is_file()), None):
        return found
    if file.with_suffix("").is_dir():
        return file.with_suffix("")
    raise InputError(f"needs its PNG files in {file.with_suffix('')}. Move them there, or set Data.masks_dir.")
