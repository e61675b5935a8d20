"""Turning an inspected entry into a `Record`: classes become numbers, and shapes become boxes and a mask."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unet.data.classes import Classes
from unet.data.inspection import Inspected
from unet.data.label_masks import LabelMask, MaskFile, count_values
from unet.data.link_labels import link_labels
from unet.data.outlines import has_outline, is_object
from unet.data.partition import document_id
from unet.data.readers import Entry, Shape
from unet.data.readers.entry import ERASED, IGNORED
from unet.data.shape_masks import ShapeMask, upright_corners
from unet.data.shapes import area, rectangle
from unet.data.upright import UprightMask, UprightPage, upright_rectangles
from unet.documents.labelling import label_words, link_own_words, true_fields
from unet.documents.pages import Page
from unet.documents.words import plain_text
from unet.errors import InputError
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.object_masks import with_masks
from unet.structures.records import IGNORE, PageOf, Record, TrueFields


def make_record(item: Inspected, identifier: str, classes: Classes, masks_from_boxes: bool) -> Record:
    boxes, crowd = _boxes(item, classes)
    digest = hashlib.sha256(item.pixels_digest)
    if turn := item.turn:
        boxes, crowd = boxes and upright_rectangles(boxes, turn), turn.boxes(crowd)
        digest.update(repr(turn).encode())
    if item.values:
        digest.update(ascii(item.values).encode())
    boxes, fields = _as_words(item, boxes, crowd, classes)
    for part in (boxes, crowd, fields.boxes if fields else None):
        if part is not None:
            digest.update(part.corners.tobytes() + part.labels.tobytes() + ascii(part.texts).encode())
    mask = _mask(item, classes, masks_from_boxes)
    pixels = None
    if mask is not None:
        counts, content = _count_and_hash(mask, item)
        pixels = counts[: len(classes.masks)].copy()
        digest.update(content)
    image, page, size = item.entry.image, item.entry.page, turn.upright_size if turn else item.size
    return Record(
        identifier,
        image,
        *size,
        item.channels,
        item.bits,
        digest.hexdigest()[:32],
        boxes,
        crowd,
        mask=UprightMask(mask, turn) if mask and turn else mask,
        mask_pixels=pixels,
        fields=fields,
        fingerprint=item.fingerprint,
        page=_page_of(item.entry, identifier),
        values=item.values,
        pixels=UprightPage(page or Page(0, image.stem, image), turn) if page or turn else None,
        image_id=item.entry.image_id,
    )


def _page_of(entry: Entry, identifier: str) -> PageOf | None:
    page = PageOf(document_id(identifier), entry.page.number, entry.page.count) if entry.page else entry.page_of
    return page if page and page.pages > 1 else None


def _as_words(
    item: Inspected, boxes: Boxes | None, crowd: Boxes, classes: Classes
) -> tuple[Boxes | None, TrueFields | None]:
    """With Data.ocr, the words take the place of the user's rectangles, which are kept as the true fields."""
    if item.labelled_words is not None:
        return item.labelled_words, None
    if boxes is not None and item.ocr_words is not None:
        words = label_words(item.ocr_words, boxes, crowd, classes.boxes)
    elif boxes is not None and item.own_words is not None:
        if unknown := {word.label for word in item.own_words} - {*classes.boxes, IGNORED, ERASED}:
            raise InputError(
                f"{item.entry.image}: has words of the class '{min(unknown)}', which no shape has. Use 'other'."
            )
        other = classes.other or ERASED
        known = [
            replace(word, label=other if word.label == ERASED else word.label, text=plain_text(word.text))
            for word in item.own_words
            if word.label != IGNORED
        ]
        numbers = {shape.id: place for place, shape in enumerate(_objects(item, classes)) if shape.id is not None}
        stated = [numbers.get(word.part_of) for word in known]
        words = link_own_words(_upright_boxes(known, item, classes), stated, boxes)
    else:
        return boxes, None
    return words, true_fields(words, boxes, classes.boxes)


def _boxes(item: Inspected, classes: Classes) -> tuple[Boxes | None, Boxes]:
    """The one place where shapes become a record's boxes and crowd regions."""
    if item.shapes is None or not classes.boxes:
        return None, NO_BOXES
    objects = _objects(item, classes)
    crowds = [shape for shape in item.shapes if shape.label in classes.box_index and shape.crowd]
    # A crowd region excuses detections of its own class only, and an ignored region those of every class.
    crowds += [replace(each, label=name) for each in item.shapes if each.label == IGNORED for name in classes.boxes]
    boxes = _upright_boxes(objects, item, classes)
    if any(item.links) or item.ocr_words is not None or item.own_words is not None:
        boxes = replace(boxes, extras={**boxes.extras, **link_labels(objects, item.links)})
    return boxes, _upright_boxes(crowds, item, classes) if crowds else NO_BOXES


def _objects(item: Inspected, classes: Classes) -> list[Shape]:
    """The shapes that become boxes. Text that was made background is among them, as the class 'other'."""
    shapes = (
        replace(shape, label=classes.other) if shape.label == ERASED and shape.text and classes.other else shape
        for shape in item.shapes or ()
    )
    return [shape for shape in shapes if shape.label in classes.box_index and not shape.crowd]


def _upright_boxes(shapes: Sequence[Shape], item: Inspected, classes: Classes) -> Boxes:
    corners = np.array([shape.box for shape in shapes], np.float32).reshape(-1, 4)
    corners = upright_corners(corners, item.shapes_orientation, item.size)
    boxes = Boxes.of(corners, [classes.box_index[shape.label] for shape in shapes], [shape.text for shape in shapes])
    masks = [ShapeMask(each, item.size, item.shapes_orientation) if has_outline(each) else None for each in shapes]
    return with_masks(boxes, masks) if any(masks) else boxes


def _mask(item: Inspected, classes: Classes, masks_from_boxes: bool) -> LabelMask | None:
    if not (item.mask_names or item.regions is not None or item.blank_mask or item.entry.blank_mask):
        return None
    shapes = [shape for shape in item.shapes or () if shape.label != ERASED or (has_outline(shape) and not shape.crowd)]
    ignored = [(_with_outline(shape), IGNORE) for shape in shapes if shape.crowd or shape.label == IGNORED]
    if item.entry.mask and item.mask_names and item.mask_contents:
        values = {key: classes.mask_value(name) or 0 for key, name in item.mask_names.items()}
        file = MaskFile(
            item.entry.mask, values, item.mask_orientation, item.mask_contents.others, item.mask_contents.foreground
        )
        return LabelMask(item.size, file, tuple(ignored), item.shapes_orientation)
    if item.regions is not None:
        regions = [(each, classes.mask_value(each.label) or 0) for each in sorted(item.regions, key=area, reverse=True)]
        return LabelMask(item.size, None, (*regions, *ignored), item.shapes_orientation)
    objects = [shape for shape in shapes if not shape.crowd and shape.label != IGNORED]
    outlined, unknown = [], []
    for shape in sorted(objects, key=area, reverse=True):
        if (value := classes.mask_value(shape.label)) is None:
            continue
        if masks_from_boxes or has_outline(shape):
            outlined.append((_with_outline(shape), value))
        else:  # the object is somewhere in its box, so those pixels are not known to be background
            unknown.append((_with_outline(shape), IGNORE))
    if any(map(is_object, objects)) and not any(is_object(shape) for shape, _ in outlined):
        return None  # nobody outlined this image, so it is not known to be background
    return LabelMask(item.size, None, (*unknown, *outlined, *ignored), item.shapes_orientation)


def _with_outline(shape: Shape) -> Shape:
    return shape if has_outline(shape) or shape.box is None else Shape(shape.label, polygons=[rectangle(shape.box)])


def _count_and_hash(mask: LabelMask, item: Inspected) -> tuple[NDArray[np.int64], bytes]:
    """Pixels per mask value, and bytes that change with the mask. A plain file need not be read again."""
    if mask.painted or not (mask.file and item.mask_contents):
        rendered = mask.render(*mask.size)
        return count_values(rendered), hashlib.sha256(rendered.data).digest()
    counts = np.zeros(IGNORE + 1, np.int64)
    for key, pixels in item.mask_contents.counts.items():
        counts[mask.file.classes[key]] += pixels
    return counts, item.mask_contents.digest + repr((mask.file.classes, mask.file.orientation)).encode()
