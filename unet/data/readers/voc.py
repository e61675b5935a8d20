"""Pascal VOC: one XML file an image. Its ImageSets and SegmentationClass are read like any lists and masks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

from unet.data.readers.entry import Entry, Shape, class_name, stated_size
from unet.data.readers.source import Source
from unet.data.shapes import ordered, rotated
from unet.errors import InputError
from unet.files.parsing import read_xml


def recognise(source: Source) -> list[Path]:
    """All the XML files of the folders in which one is VOC's, so that damaged ones are reported."""
    files = source.label_files(".xml")
    folders: set[Path] = set()
    for file in files:
        with suppress(InputError):
            if file.parent not in folders and not source.labels_many(file) and read_xml(file).tag == "annotation":
                folders.add(file.parent)
    return [file for file in files if file.parent in folders and not source.labels_many(file)]


def read(source: Source) -> Iterator[Entry]:
    origins: dict[Path, set[int]] = {}

    def read_file(file: Path) -> Entry:
        root = read_xml(file)
        if root.tag != "annotation":
            raise InputError(f"starts with <{root.tag}>, where VOC has <annotation>. Export it as Pascal VOC.")
        # The file's own name comes first: renaming a pair of files leaves <filename> behind.
        image = source.image_of(file) or source.find_image(root.findtext("filename") or file.stem, file.parent)
        size = stated_size(*((root.findtext(f"size/{side}") or "").strip() for side in ("height", "width")))
        objects = [item for item in root.iterfind("object") if (item.findtext("deleted") or "").strip() != "1"]
        shapes = [_shape(item) for item in objects]
        origins[file] = _origins_shown(root, shapes)
        return Entry(image, shapes, size=size, file=file)

    entries = list(source.read_each(recognise(source), read_file))
    origin: int | None = source.settings.voc_origin
    if origin is None:
        deciding = [each for each in entries if source.splits_of(each.image, each.file) != ["test"]] or entries
        origin = min((shown for each in deciding if each.file for shown in origins[each.file]), default=0)
    for shape in (shape for entry in entries for shape in entry.shapes or ()) if origin else ():
        if shape.box:  # the first and the last pixel, counted from 1
            left, top, right, bottom = ordered(shape.box)
            shape.box = (left - 1, top - 1, right, bottom)
    return iter(entries)


def _origins_shown(root: Element, shapes: list[Shape]) -> set[int]:
    """Pascal VOC counts pixels from 1, but most labelling tools write pixel edges from 0."""
    corners = [value for shape in shapes for value in shape.box or ()]
    maker = f"{root.findtext('source/database')} {root.findtext('source/annotation')}"
    is_labelimg = root.find("path") is not None and maker.startswith("Unknown")  # which writes 1 for the edge at 0
    if is_labelimg or root.find("object/attributes") is not None or min(corners, default=1) < 1:
        return {0}
    if "VOC" in maker:
        return {1}
    return {0} if any(value % 1 for value in corners) else {1} if 1 in corners else set()


def _shape(item: Element) -> Shape:
    shape = Shape(class_name(_field(item, "name")))
    if (polygon := item.find("polygon")) is not None:
        shape.polygons = [[float(point.text or "") for point in polygon.iter() if point.tag[0] in "xy"]]
    if item.find("bndbox") is not None or not shape.polygons:
        left, top, right, bottom = (float(_field(item, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax"))
        shape.box = (left, top, right, bottom)
    attributes = {each.findtext("name"): each.findtext("value") for each in item.iterfind("attributes/attribute")}
    if shape.box and not shape.polygons and (degrees := attributes.get("rotation")):  # CVAT's
        shape.box = rotated(shape.box, float(degrees))
    shape.text = item.findtext("text") or attributes.get("text") or ""
    return shape


def _field(item: Element, path: str) -> str:
    text = item.findtext(path)
    if text is None:
        raise KeyError(path)
    return text
