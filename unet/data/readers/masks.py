"""Folders of images with masks. The same pairing gives masks to every other format."""

from collections.abc import Iterator
from pathlib import Path

from unet.data.readers.entry import Entry
from unet.data.readers.source import Source
from unet.data.readers.tree import stems_of_image
from unet.errors import InputError


def recognise(source: Source) -> list[Path]:
    return source.masks if source.path.is_dir() else []


def read(source: Source) -> Iterator[Entry]:
    return (Entry(image, mask=mask) for image, mask in pair_masks(source, strict=True).items())


def pair_masks(source: Source, strict: bool) -> dict[Path, Path]:
    """Each image's mask. When `strict`, a mask without an image is a fault."""
    pairs: dict[Path, Path] = {}
    for mask in source.masks:
        with source.report.catching(mask, source.split_of_folder(mask.parent)):
            stems = stems_of_image(mask.stem)
            stem = next(filter(source.images.has_stem, stems), mask.stem)
            stem = mask.stem if stem == stems[0] else stem  # with its case and suffix, which tell namesakes apart
            image = source.find_image(stem, mask.parent) if strict else source.images.closest(stem, mask.parent)
            if image is None:
                if source.path.is_dir() and source.is_wanted(None, mask):
                    source.report.count(mask, "Masks left out because no image has their name")
            elif pairs.setdefault(image, mask) != mask and source.is_wanted(image, mask):
                raise InputError(
                    f"is a second mask for {image}, after {pairs[image]}. Merge them, or set Data.masks_dir."
                )
    return pairs
