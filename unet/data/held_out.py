"""Which images are for testing, as far as training may know: their files and pixels, and none of their labels."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from unet.data.problems import READING_ERRORS, DatasetError, Report
from unet.data.readers import Entry, Source
from unet.data.readers.formats import choose_format
from unet.data.readers.gather import gather
from unet.data.typeset import with_text_layer
from unet.documents.pages import find_pages
from unet.errors import InputError
from unet.imaging.fingerprint import fingerprint, pixels_digest
from unet.imaging.raster import Alpha
from unet.parallel import map_all


def tested_within(source: Source, entries: Sequence[Entry]) -> set[Path]:
    """The test images of a path that has splits of its own. `entries` are those that were gathered from it."""
    others = {entry.image for entry in entries if entry.split != "test"}
    placed = {
        image
        for image in source.images.all()
        if image not in others
        and source.splits_of(image) == ["test"]
        and (image in source.listed or not source.named_split(image, None).doubt)
    }
    if not source.with_test and _has_unread_test_file(source):
        with suppress(OSError, *READING_ERRORS):  # the readers stop where that could let a test image train
            entries = gather(Source(source.path, source.settings, Report()))[1]
    return placed | {entry.image for entry in entries if entry.split == "test"}


def tested_at(source: Source) -> set[Path]:
    """The images of a path that is a test split as a whole, also those whose labels are missing or at fault."""
    images = {image for image in source.images.all() if image.is_relative_to(source.path)}
    try:
        chosen = choose_format(source)
        images |= {image for image in map(source.image_of, source.label_files(chosen.suffix)) if image}
        images |= {source.root / entry.image for entry in chosen.read(source)}
    except InputError:
        if not images:
            raise
    if not images and source.report.faults:
        raise DatasetError(source.report.faults)
    return images | {Path(fault.problem.file) for fault in source.report.faults} & set(source.images.all())


def fingerprints_of(images: Iterable[Path], alpha: Alpha | None) -> dict[Path, bytes]:
    """Of those that can be decoded. The others are reported when their split is read."""
    paths = sorted(images)
    found = map_all(lambda path: _fingerprint(path, alpha), paths)
    return {path: each for path, each in zip(paths, found, strict=True) if each}


def _has_unread_test_file(source: Source) -> bool:
    """Whether only a file's contents, or a user's reader, can say which images are for testing."""
    unread = (file for file in source.files(".json", ".xml") if not source.is_wanted(source.image_of(file), file))
    return source.settings.reader is not None or not all(map(source.image_of, unread))


def _fingerprint(image: Path, alpha: Alpha | None) -> bytes | None:
    with suppress(InputError):
        first = find_pages([image])[0]
        pixels = first.load(alpha or "transparency")
        return with_text_layer(fingerprint(pixels, pixels_digest(pixels)), first)
    return None
