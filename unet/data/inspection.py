"""Opening every image and mask once, on threads, and checking the labels against them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from unet.data.cleaning import clean_shapes
from unet.data.exif import EXIF_QUESTION, ExifEvidence, settle_exif
from unet.data.label_masks import MaskContents, inspect_mask, read_keys
from unet.data.link_labels import LinkKinds
from unet.data.mask_shapes import gives_shapes, shapes_of
from unet.data.problems import READING_ERRORS, Report, describe
from unet.data.readers import Entry, Shape
from unet.data.readers.entry import OWN_WORDS, MaskDetails
from unet.data.typeset import with_text_layer
from unet.data.upright import upright_rectangles
from unet.documents.pages import find_pages
from unet.documents.turn import Turn, quads_of
from unet.documents.words import PageImage, WordSource
from unet.errors import InputError, counted
from unet.imaging.fingerprint import fingerprint, pixels_digest
from unet.imaging.images import ALPHA_DOUBT, load_with_orientation
from unet.imaging.raster import UPRIGHT, turn_back, turn_upright
from unet.parallel import map_all
from unet.settings import Data
from unet.structures.boxes import MAX_BOXES_PER_IMAGE, Boxes
from unet.structures.records import Pixels, TrueValues

_SMALL_BYTES, _BATCH = 2**14, 4096
_PAGED = (".pdf", ".tif", ".tiff")
PDF_REFUSAL = (
    "is a PDF, whose boxes cannot be trained on. Save each page as an image and label that, or give the values alone "
    "(docs/values.md)."
)


@dataclass(slots=True)
class Inspected:
    """An entry whose files are sound. Its labels still have names, where a `Record`'s have numbers."""

    entry: Entry
    size: tuple[int, int]
    channels: int
    bits: int
    pixels_digest: bytes
    pixels: Pixels | None  # until the fingerprint is taken
    fingerprint: bytes = b""
    shapes: list[Shape] | None = None
    shapes_orientation: int = UPRIGHT  # not upright: they were drawn on the stored pixels
    mask_contents: MaskContents | None = None
    mask_orientation: int = UPRIGHT
    mask_names: dict[int, str] | None = None  # the class of each key in the mask file
    regions: list[Shape] | None = None  # all of the mask, where files give it in parts. They lie as the shapes do
    blank_mask: bool = False  # an image without shapes is all background
    repairs: Counter[str] = field(default_factory=Counter)
    ocr_words: Boxes | None = None  # upright, without classes
    turn: Turn | None = None  # that makes the page upright. Its size and shapes are those before it
    values: TrueValues | None = None  # with the model's names for their classes
    labelled_words: Boxes | None = None  # from those values
    own_words: list[Shape] | None = None  # as the shapes are
    links: LinkKinds = field(default_factory=LinkKinds)  # that its dataset labels
    exif: ExifEvidence = field(default_factory=ExifEvidence)


@dataclass(frozen=True)
class _Failure:
    file: Path
    message: str


def inspect_entries(
    entries: Sequence[Entry], settings: Data, report: Report, read_words: WordSource | None = None
) -> list[Inspected]:
    """One item for each page. A document with a page at fault gives none."""
    entries = [page for entry in entries for page in _pages(entry)]
    sound, results = [], _inspect_all(entries, settings, read_words)
    _ask_once([failure for result in results if isinstance(result, list) for failure in result])
    results = _with_exif_settled(results, settings, report, read_words)
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, Inspected):
            sound.append(result)
            for kind, number in result.repairs.items():
                report.count(entry.own_file, kind, number)
        else:
            for failure in result:
                report.fault(failure.file, failure.message, entry.split)
    return _whole_documents(sound)


def _pages(entry: Entry) -> list[Entry]:
    pages = find_pages([entry.image]) if entry.values and entry.image.suffix.lower() in _PAGED else []
    return [replace(entry, page=page) for page in pages if page.dpi or page.count > 1] or [entry]


def _whole_documents(items: list[Inspected]) -> list[Inspected]:
    """Pages take the fingerprint of the first, or the same terms of sale would make copies of all invoices."""
    kept = []
    for _, group in groupby(items, lambda item: (item.entry.image, item.entry.split)):
        pages = list(group)
        page = pages[0].entry.page
        if page is None or len(pages) == page.count:
            kept += pages
        if page and len(pages) == page.count:
            shared = with_text_layer(pages[0].fingerprint, page)
            for item in pages:
                item.fingerprint = shared
    return kept


def _with_exif_settled(
    results: list[Inspected | list[_Failure]], settings: Data, report: Report, read_words: WordSource | None
) -> list[Inspected | list[_Failure]]:
    items = [(place, result) for place, result in enumerate(results) if isinstance(result, Inspected)]
    unturned = {}
    for index, is_upright in settle_exif([(item.entry, item.exif) for _, item in items]).items():
        place, item = items[index]
        if is_upright is None:
            report.fault(item.entry.image, EXIF_QUESTION, item.entry.split, skippable=False)
        elif not is_upright:
            unturned[place] = item.entry
    as_stored = replace(settings, labels_follow_exif=False)
    again = dict(zip(unturned, _inspect_all(list(unturned.values()), as_stored, read_words), strict=True))
    return [again.get(place, result) for place, result in enumerate(results)]


def _ask_once(failures: Sequence[_Failure]) -> None:
    """A fourth band is a question about the dataset, and no fault of a sample that could be skipped."""
    if files := [failure.file for failure in failures if failure.message.endswith(ALPHA_DOUBT)]:
        others = f" (like {counted(len(files) - 1, 'other image')})" if len(files) > 1 else ""
        raise InputError(f"{files[0]}{others}: {ALPHA_DOUBT}")


def _inspect_all(
    entries: Sequence[Entry], settings: Data, read_words: WordSource | None
) -> list[Inspected | list[_Failure]]:
    """Small images are fingerprinted in a row afterwards, which is four times as fast as between their decodings."""
    results = []
    for start in range(0, len(entries), _BATCH):
        results += map_all(lambda entry: _inspect(entry, settings, read_words), entries[start : start + _BATCH])
        for result in results[start:]:
            if isinstance(result, Inspected):
                _take_fingerprint(result)
    return results


def _take_fingerprint(item: Inspected) -> None:
    if item.pixels is not None:
        item.fingerprint, item.pixels = fingerprint(item.pixels, item.pixels_digest), None


def _inspect(entry: Entry, settings: Data, read_words: WordSource | None) -> Inspected | list[_Failure]:
    if entry.image.suffix.lower() == ".pdf" and not entry.page:
        return [_Failure(entry.image, PDF_REFUSAL)]
    try:
        if entry.page:
            page, orientation = entry.page.open(settings.alpha), UPRIGHT
        else:
            pixels, orientation = load_with_orientation(entry.image, alpha=settings.alpha)
            page = PageImage(entry.image, pixels)
    except InputError as error:
        return [_Failure(entry.image, str(error))]
    pixels = page.pixels
    height, width, channels = pixels.shape
    item = Inspected(entry, (height, width), channels, 8 * pixels.itemsize, pixels_digest(pixels), pixels)
    if pixels.nbytes > _SMALL_BYTES:
        _take_fingerprint(item)
    failures = []
    try:
        _inspect_shapes(item, orientation, settings)
    except READING_ERRORS as error:
        message = describe(error)
        failures.append(_Failure(entry.image, f"{message} Its labels are in {entry.file}." if entry.file else message))
    if entry.listed_words and settings.ocr:
        words, degrees = entry.listed_words
        item.turn = Turn.of(item.size, degrees * settings.straighten, quads_of(words.corners))
        item.ocr_words = upright_rectangles(words, item.turn)
    elif read_words and item.shapes is not None:
        try:
            item.ocr_words, item.turn = read_words(page)
        except InputError as error:
            failures.append(_Failure(entry.image, str(error)))
    if entry.mask:
        failures += _inspect_masks(
            item, entry.mask_details or MaskDetails(((entry.mask, None),)), orientation, settings
        )
    elif entry.blank_mask and settings.masks_hold == "objects":
        item.shapes = []
    return failures or item


def _inspect_masks(item: Inspected, details: MaskDetails, orientation: int, settings: Data) -> list[_Failure]:
    file, *others = (file for file, _ in details.files)
    foreground, has_own_objects = settings.masks_hold == "foreground", bool(item.shapes)
    try:
        if not gives_shapes(details, settings):
            item.mask_contents = contents = inspect_mask(file, others, foreground)
            item.mask_orientation = _label_orientation(item, contents.size, orientation, settings, "its image")
            return []
        for file, label in details.files:
            keys = read_keys(file, foreground and details.segments is None)[0]
            keys = turn_upright(keys, _label_orientation(item, keys.shape, orientation, settings, "its image"))
            objects, regions = shapes_of(turn_back(keys, item.shapes_orientation), label, details, settings)
            if objects is not None:
                if has_own_objects:
                    raise InputError(
                        f"holds objects, and so does {item.entry.file}. For these, set Data.format = 'masks'."
                    )
                item.shapes = [*(item.shapes or ()), *objects]
            if regions is not None:
                item.regions = [*(item.regions or ()), *regions]
        if len(item.shapes or ()) > MAX_BOXES_PER_IMAGE:
            raise InputError(f"is one of over {MAX_BOXES_PER_IMAGE:,} objects, the limit for an image. Cut it up.")
    except InputError as error:
        return [_Failure(file, str(error))]
    return []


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
    if is_proven:
        item.exif.is_upright = stated == upright
    if is_proven and stated == stored and not (settings.labels_follow_exif and other == "its labels"):
        item.repairs["Labels of photos with an EXIF rotation turned upright with them"] += 1
        return orientation
    if not is_proven and settings.labels_follow_exif is None and (item.entry.shapes or other == "its image"):
        item.exif.is_assumed = True
    return UPRIGHT
