"""CVAT's own XML, for images and for video: one file with every shape of a task or a project."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from unet.data.readers import layout
from unet.data.readers.entry import IGNORED, Bitmap, Entry, Shape, class_name, stated_size
from unet.data.readers.many_images import read_files
from unet.data.readers.source import Source
from unet.data.shapes import ellipse, encoded, rotated
from unet.errors import InputError
from unet.files.parsing import read_xml
from unet.imaging.raster import MAX_PIXELS

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_TEXT_ATTRIBUTES = ("text", "transcription")

Item = tuple[Element, Element]  # a shape, and what bears its label and group: itself or its track


def recognise(source: Source) -> list[Path]:
    return [file for file in source.label_files(".xml") if source.labels_many(file)]


def read(source: Source) -> Iterator[Entry]:
    return read_files(source, recognise(source), _read_file, _list_images)


def _list_images(source: Source, file: Path, with_unlabelled: bool) -> Iterator[Path]:
    images = read_xml(file).findall("image")
    names = [_name(file, image) for image in images] if with_unlabelled or any(map(len, images)) else []
    return filter(None, (source.seek_image(name, file.parent, layout.split_named(file.stem)) for name in names))


def _name(file: Path, image: Element) -> str:
    """A project keeps each subset's images in a folder of its own."""
    name, subset = image.attrib["name"], image.get("subset")
    return f"images/{subset}/{name}" if subset and (file.parent / "images" / subset).is_dir() else name


def _read_file(source: Source, file: Path) -> Iterator[Entry]:
    root, split = read_xml(file), source.splits_of(None, file)[0]
    source.declare_classes([each.text or "" for each in root.iterfind("meta/*/labels/label/name")], split)
    frames = [(image, [(item, item) for item in image]) for image in root.iterfind("image")] or _frames(source, root)
    is_withheld = split == "test" and not any(items for _, items in frames)
    for image, items in frames:
        subset, name = source.split_names.of_subset(image.get("subset", "")), _name(file, image)
        with source.reading_image(file, name, subset):
            entry = source.entry_of(file, name)
            entry.size, entry.is_upright = stated_size(image.get("height"), image.get("width")), True
            is_placed = entry.image in source.listed or source.splits_of(entry.image, file) == ["test"]
            entry.split = None if is_placed and subset != "test" else subset
            entry.shapes = None if is_withheld else _shapes(source, entry.image, items)
            yield entry


def _frames(source: Source, root: Element) -> list[tuple[Element, list[Item]]]:
    """A video's export has each track's shape in every frame where it is seen, and calls frame 7 frame_000007."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise InputError("holds the tracks of several videos. Export the project as 'CVAT for images'.")
    items: dict[int, list[Item]] = defaultdict(list)
    for track in root.iterfind("track"):
        for item in track:
            items[int(item.attrib["frame"])] += [] if item.get("outside") == "1" else [(item, track)]
    numbers = (image.stem.removeprefix("frame_") for image in source.images.all() if image.stem.startswith("frame_"))
    size = {side: root.findtext(f".//original_size/{side}") or "" for side in ("height", "width")}
    frames = {*items, *(int(number) for number in numbers if number.isdecimal())} if items else ()
    return [(Element("image", size, name=f"frame_{frame:06}"), items[frame]) for frame in sorted(frames)]


def _shapes(source: Source, image: Path, items: list[Item]) -> list[Shape]:
    """Outlines of one class in one group are one object."""
    shapes: dict[object, Shape] = {}
    for place, (item, owner) in enumerate(items):
        if item.tag not in _WITH_AREA:
            if item.tag != "tag":
                source.report.count(image, "Points and lines left out")
            continue
        if not owner.get("label"):
            source.report.count(image, "Shapes without a class, which are not scored")
        label, group = class_name(owner.get("label") or IGNORED), owner.get("group_id", "0")
        shape = shapes.setdefault(place if item.tag == "box" or group == "0" else (label, group), Shape(label))
        shape.row = None if group == "0" else group
        texts = (each.text for each in item.iterfind("attribute") if each.get("name", "").lower() in _TEXT_ATTRIBUTES)
        shape.text = " ".join(filter(None, [shape.text, *texts]))
        _add_geometry(shape, item)
    return list(shapes.values())


def _add_geometry(shape: Shape, item: Element) -> None:
    def numbers(*names: str) -> list[float]:
        return [float(item.attrib[name]) for name in names]

    degrees = float(item.get("rotation", 0))
    if item.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        shape.box = rotated((left, top, right, bottom), degrees) if degrees else (left, top, right, bottom)
    elif item.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        shape.polygons = [*shape.polygons, ellipse(x, y, across, down, degrees)]
    elif item.tag == "polygon":
        points = item.attrib["points"].replace(";", ",").split(",")
        shape.polygons = [*shape.polygons, list(map(float, points))]
    else:
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        shape.bitmaps = [*shape.bitmaps, Bitmap(encoded(_mask(item.attrib["rle"], height, width)), (left, top))]


def _mask(rle: str, height: int, width: int) -> np.ndarray:
    """The runs go row by row through the mask's own box, and the first is outside the mask."""
    runs = [int(run) for run in rle.split(",")]
    if sum(runs) != height * width or not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"a mask's runs do not add up to its size of {width} x {height}")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
