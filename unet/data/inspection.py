"""Opening every image and mask once, on threads, and checking the labels against them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unet.data.cleaning import clean_shapes
from unet.data.label_masks import MaskContents, inspect_mask, read_keys
from unet.data.object_masks import objects_in
from unet.data.problems import READING_ERRORS, Report, describe
from unet.data.readers import Entry, Shape
from unet.data.readers.entry import OWN_WORDS, UNNAMED
from unet.documents.words import PageImage, WordSource
from unet.errors import InputError
from unet.imaging.images import load_with_orientation
from unet.imaging.raster import UPRIGHT
from unet.parallel import map_all
from unet.settings import Data
from unet.structures.boxes import Boxes

PDF_REFUSAL = "is a PDF, which cannot be trained on. Save each page as an image, and label that."


@dataclass(slots=True)
class Inspected:
    """An entry whose files are sound. Its labels still have names, where a `Record`'s have numbers."""

    entry: Entry
    size: tuple[int, int]
    channels: int
    bits: int
    pixels_digest: bytes
    shapes: list[Shape] | None = None
    shapes_orientation: int = UPRIGHT  # not upright: they were drawn on the stored pixels
    mask_contents: MaskContents | None = None
    mask_orientation: int = UPRIGHT
    mask_names: dict[int, str] | None = None  # the class of each key in the mask file
    blank_mask: bool = False  # an image without shapes is all background
    repairs: Counter[str] = field(default_factory=Counter)
    ocr_words: Boxes | None = None  # upright, without classes
    own_words: list[Shape] | None = None  # as the shapes are


@dataclass(frozen=True)
class _Failure:
    file: Path
    message: str


def inspect_entries(
    entries: Sequence[Entry], settings: Data, report: Report, read_words: WordSource | None = None
) -> list[Inspected]:
    sound, results = [], map_all(lambda entry: _inspect(entry, settings, read_words), entries)
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, Inspected):
            sound.append(result)
            for kind, number in result.repairs.items():
                report.count(entry.file or entry.image, kind, number)
        else:
            for failure in result:
                report.fault(failure.file, failure.message, entry.split)
    return sound


def _inspect(entry: Entry, settings: Data, read_words: WordSource | None) -> Inspected | list[_Failure]:
    if entry.image.suffix.lower() == ".pdf":
        return [_Failure(entry.image, PDF_REFUSAL)]
    try:
        pixels, orientation = load_with_orientation(entry.image)
    except InputError as error:
        return [_Failure(entry.image, str(error))]
    height, width, channels = pixels.shape
    digest = hashlib.sha256(b"%d %d" % (height, width))
    digest.update(pixels.data)
    item = Inspected(entry, (height, width), channels, 8 * pixels.itemsize, digest.digest())
    failures = []
    try:
        _inspect_shapes(item, orientation, settings)
    except READING_ERRORS as error:
        message = describe(error)
        failures.append(_Failure(entry.image, f"{message} Its labels are in {entry.file}." if entry.file else message))
    if read_words and item.shapes is not None:
        try:
            item.ocr_words = read_words(PageImage(entry.image, pixels))
        except InputError as error:
            failures.append(_Failure(entry.image, str(error)))
    if entry.mask:
        try:
            _inspect_mask(item, entry.mask, orientation, settings)
        except InputError as error:
            failures.append(_Failure(entry.mask, str(error)))
    elif entry.blank_mask and settings.masks_hold == "objects":
        item.shapes = []
    return failures or item


def _inspect_mask(item: Inspected, file: Path, orientation: int, settings: Data) -> None:
    if settings.masks_hold != "objects":
        item.mask_contents = inspect_mask(file)
        item.mask_orientation = _label_orientation(item, item.mask_contents.size, orientation, settings, "its image")
        return
    if item.shapes:
        raise InputError(f"holds objects, and so does {item.entry.file}. To use the masks, set Data.format = 'masks'.")
    keys = read_keys(file)[0]
    item.shapes_orientation = _label_orientation(item, keys.shape, orientation, settings, "its image")
    item.shapes = objects_in(keys, UNNAMED, settings.ignore_value)


def _inspect_shapes(item: Inspected, orientation: int, settings: Data) -> None:
    entry = item.entry
    if entry.shapes is not None:
        item.shapes_orientation = _label_orientation(item, entry.size, orientation, settings, "its labels")
        size = item.size[::-1] if item.shapes_orientation >= 5 else item.size
        item.shapes = clean_shapes(entry.shapes, size, entry.normalised, item.repairs)
        if settings.ocr == OWN_WORDS:
            item.own_words = clean_shapes(entry.words or [], size, entry.normalised, item.repairs)


def _label_orientation(
    item: Inspected, stated: tuple[int, int] | None, orientation: int, settings: Data, other: str
) -> int:
    """The orientation to apply to labels of a `stated` size. Some tools show photos upright, and others as stored."""
    upright = item.size
    stored = upright[::-1] if orientation >= 5 else upright
    if stated not in (None, upright, stored):
        sizes = [f"{width} x {height}" for height, width in (upright, stated or upright)]
        own, theirs = sizes[::-1] if other == "its image" else sizes
        raise InputError(f"is {own} pixels, but the size of {other} is {theirs}. Use the image that was labelled.")
    can_turn = other == "its labels" or stated == stored  # a mask of the upright size would no longer fit
    if orientation == UPRIGHT or (settings.labels_follow_exif is False and can_turn):
        return orientation
    is_proven = stated is not None and stored != upright
    if is_proven and stated == stored and not (settings.labels_follow_exif and other == "its labels"):
        item.repairs["Labels of photos with an EXIF rotation turned upright with them"] += 1
        return orientation
    if not is_proven and settings.labels_follow_exif is None:
        item.repairs["Photos with an EXIF rotation taken as labelled upright (see Data.labels_follow_exif)"] += 1
    return UPRIGHT
