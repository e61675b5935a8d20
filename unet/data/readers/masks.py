"""Images with masks, paired by `Data.pairs` or by a known layout. Every other format gets its masks so too."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from unet.data.class_files import find_class_file
from unet.data.readers.entry import Entry, MaskDetails, class_name
from unet.data.readers.image_index import image_stem
from unet.data.readers.mask_layouts import NNUNET, SAME_NAME, KnownNames, MaskLayout
from unet.data.readers.pairs import Pairs
from unet.data.readers.proposal import propose_pairs
from unet.data.readers.source import Source
from unet.errors import InputError, counted, some


def recognise(source: Source) -> list[Path]:
    return source.masks if source.path.is_dir() else []


def read(source: Source) -> Iterable[Entry]:
    return pair_masks(source, strict=True).values()


def pair_masks(source: Source, strict: bool) -> dict[Path, Entry]:
    """An entry for each image that has masks. When `strict`, a mask without an image is a fault."""
    found: dict[Path, list[Path]] = {}
    layouts: dict[Path, MaskLayout] = {}
    lone = []
    for mask, image, layout in _by_patterns(source, source.pairs) if source.pairs else _by_layout(source):
        if image:
            found.setdefault(image, []).append(mask)
            layouts[image] = layout
        elif source.is_wanted(None, mask):
            lone.append(mask)
    has_stars = bool(source.pairs and source.settings.pairs and "*" in source.settings.pairs[1])
    classes = source.pairs.classes if source.pairs else {}
    seconds = {
        image: masks
        for image, masks in found.items()
        if len(masks) > 1 and not has_stars and len(set(map(classes.get, masks))) < len(masks)
        if source.is_wanted(image, masks[1])
    }
    if strict and not source.settings.skip_bad_samples and (seconds or len(lone) > len(found)):
        _offer_other_pairs(source, lone, seconds)
    _report(source, lone, seconds, strict)
    has_class_file = cache(lambda folder: source.settings.class_file or find_class_file(folder, source.outermost))
    entries = {}
    for image, masks in found.items():
        entries[image] = entry = Entry(image, mask=masks[0])
        holds_objects = layouts[image].holds_objects and not has_class_file(masks[0].parent)
        if has_stars or classes or holds_objects:
            files = tuple((mask, class_name(classes[mask]) if classes else None) for mask in masks)
            entry.mask_details = MaskDetails(files, has_stars, holds_objects)
    return entries


def _by_patterns(source: Source, pairs: Pairs) -> Iterator[tuple[Path, Path | None, MaskLayout]]:
    for mask in source.masks:
        with source.report.catching(mask, source.splits_of(None, mask)[0]):
            if len(images := pairs.masks[mask]) > 1:
                raise InputError(f"could be the mask of any of {some(images)}. Tell them apart in Data.pairs.")
            yield mask, images[0] if images else None, SAME_NAME


def _by_layout(source: Source) -> Iterator[tuple[Path, Path | None, MaskLayout]]:
    """Of several images with the right name, the one whose folders are most like the mask's."""
    stems = {image_stem(image.name) for image in source.images.all()}
    names = KnownNames(stems)
    for mask in source.masks:
        layout, stem = names.find(image_stem(mask.stem), mask.parent.name) or (SAME_NAME, "")
        if layout is NNUNET:
            _use_nnunet(source, mask, f"{stem[:-1]}1" in stems)
        elif layout.classes:
            source.mask_classes = source.mask_classes or layout.classes
        with source.report.catching(mask, source.split_of_folder(mask.parent)):
            name = mask.stem if layout is SAME_NAME else stem  # with its case and suffix, which tell namesakes apart
            image = source.images.closest(name, mask.parent) if stem else source.seek_image(name, mask.parent)
            yield mask, None if image == mask else image, layout


def _use_nnunet(source: Source, mask: Path, has_more_channels: bool) -> None:
    if has_more_channels:
        raise InputError(
            f"{source.path}: has a file for each channel (_0000, _0001), which is not read. Save each case as one "
            "TIFF with all its channels, NAME_0000.tif."
        )
    if source.mask_classes is None and (file := mask.parent.parent / "dataset.json").is_file():
        source.mask_classes = file


def _offer_other_pairs(source: Source, lone: list[Path], seconds: dict[Path, list[Path]]) -> None:
    """When the pairing fails as a whole, one line cures it, and a fault for each file would hide that."""
    proposal = propose_pairs(source.root, source.settings)
    if proposal and proposal.masks > len(source.masks) - len(lone) - sum(len(each) - 1 for each in seconds.values()):
        problem = (
            f"{counted(len(seconds), 'image')} with several masks, such as {some(next(iter(seconds.values())), 2)}"
            if seconds
            else f"{counted(len(lone), 'mask')} without an image of the same name, such as {lone[0]}"
        )
        raise InputError(f"{source.path}: has {problem}. {proposal.advice}")


def _report(source: Source, lone: list[Path], seconds: dict[Path, list[Path]], strict: bool) -> None:
    missing = source.pairs.missing if source.pairs else {}
    for mask in {missing.get(mask, mask): mask for mask in lone}.values():  # one for each image
        if strict:
            cure = "correct Data.pairs" if source.pairs else "name its folder with Data.images_dir"
            message = f"the image '{missing.get(mask, mask.stem)}' is missing. Add it, or {cure}."
            source.report.fault(mask, message, source.splits_of(None, mask)[0])
        elif source.path.is_dir():
            source.report.count(mask, "Masks left out because no image has their name")
    for image, (first, *others) in seconds.items():
        for mask in others:
            message = f"is a second mask for {image}, after {first}. Choose one, or take all with a * in Data.pairs."
            source.report.fault(mask, message, source.splits_of(image, mask)[0])
