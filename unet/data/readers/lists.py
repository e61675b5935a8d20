"""Splits that files define: VOC's ImageSets, Darknet's lists, and YOLO's data.yaml."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unet.data.readers import layout, tree, yolo
from unet.data.readers.image_index import suffix_of
from unet.data.readers.list_files import listed_images, read_lists
from unet.data.readers.semantic_yaml import apply_semantic
from unet.data.readers.source import Source, absolute
from unet.data.readers.split_names import LIST_SUFFIXES
from unet.errors import InputError, counted, some
from unet.imaging.images import IMAGE_SUFFIXES

_YAML_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test"}


def apply_lists(source: Source) -> None:
    is_whole = source.path.is_dir() or source.path in source.files(".yaml", ".yml", ".data")
    if not is_whole and source.image_of(source.path):
        return
    members = _from_yaml(source) if is_whole else {}
    # A YAML file's word counts for its splits, but no test list is ever passed over.
    splits = [split for split in layout.SPLITS if split == "test" or split not in members]
    listed = _from_list_files(source, splits if is_whole else ["valid", "test"])
    members = {split: [*members.get(split, ()), *listed.get(split, ())] for split in {**members, **listed}}
    source.listed_splits.update(members.keys() & {"train"})  # also if the test list takes all of its images
    for split, images in _kept_apart(source, members).items():
        source.listed_splits.add(split)
        for image in dict.fromkeys(images):
            source.listed.setdefault(image, []).append(split)


def _kept_apart(source: Source, members: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """YOLO insists on a `val`, so people repeat the training or the test images there."""
    for split in ("valid", "test"):
        if split in members and set(members[split]) == set(members.get("train", ())):
            source.report.warn(source.path, f"The {split} list only repeats the training list, so it is not used.")
            del members[split]
    tested = set(members.get("test", ()))
    for split in ("train", "valid"):
        if shared := [image.name for image in members.get(split, ()) if image in tested]:
            count = counted(len(shared), "image")
            source.report.warn(source.path, f"{split} and test share {count}, kept for test only: {some(shared, 3)}.")
            members[split] = [image for image in members[split] if image not in tested]
    return {split: images for split, images in members.items() if images}


def _from_list_files(source: Source, splits: list[str]) -> dict[str, list[Path]]:
    """VOC has a folder of lists for each task. Where they disagree, an image that one holds out is held out."""
    folders: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file, split, images in read_lists(source, splits):
        is_both = split == "train" and "trainval" in file.stem.lower().replace("_", "")
        folders[file.parent]["trainval" if is_both else split] += images
    members = {split: [image for lists in folders.values() for image in lists[split]] for split in layout.SPLITS}
    members["train"], held_out = [], set(members["valid"])
    for lists in folders.values():
        elsewhere = held_out - set(lists["valid"]) if lists["train"] else held_out
        members["train"] += [image for image in lists["train"] or lists["trainval"] if image not in elsewhere]
    return {split: images for split, images in members.items() if images}


def _from_yaml(source: Source) -> dict[str, list[Path]]:
    members: dict[str, list[Path]] = defaultdict(list)
    for file, document in _outermost_descriptions(source):
        root = tree.described_root(file, document)
        folder = root if root.is_relative_to(source.root) else file.parent
        own: list[Path] = []
        for key, split in _YAML_SPLITS.items():
            places = document.get(key) or []
            for place in places if isinstance(places, list) else [places]:
                if not isinstance(place, str):
                    raise InputError(f"{file}: `{key}` must be a path or a list of paths. Fix it.")
                images = _images_at(source, file, folder, place, split)
                members[split] += images
                own += images
        apply_semantic(source, file, document, own)
    return {split: images for split, images in members.items() if images}


def _outermost_descriptions(source: Source) -> list[tuple[Path, dict[str, Any]]]:
    """One a folder, so that exports unpacked side by side all count."""
    first: dict[Path, tuple[Path, dict[str, Any]]] = {}
    for file, document in yolo.descriptions(source):
        first.setdefault(file.parent, (file, document))
    return [pair for folder, pair in first.items() if first.keys().isdisjoint(folder.parents)]


def _images_at(source: Source, file: Path, folder: Path, place: str, split: str) -> list[Path]:
    if suffix_of(place) in IMAGE_SUFFIXES:
        with source.reading_list(file, split, skippable=True):
            return [source.find_image(place, folder, split)]
        return []
    found = next((path for path in _places(folder, place) if os.path.exists(path)), None)  # noqa: PTH110
    if found is None and suffix_of(place) in LIST_SUFFIXES and split == "test":
        with source.reading_list(file, split):
            raise InputError(f"its test list '{place}' is missing. Add it, or remove `test` from this file.")
        return []
    if found is None:
        if place not in ("null", "~") and (split != "test" or source.with_test):
            source.report.warn(file, f"Its {split} images, '{place}', were not found, so folder names decide.")
        return []
    if found.is_file():
        return listed_images(source, found, split)
    masks = set(source.masks)
    images = [image for image in tree.images_under(found) if image not in masks]
    source.images.add(images)
    return images


def _places(folder: Path, place: str) -> Iterator[Path]:
    """The path's ever shorter endings inside this dataset come first: its start may belong to another machine."""
    parts = [part for part in place.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    bases = [folder, *sorted(child for child in folder.iterdir() if child.is_dir())]
    for start in range(len(parts) if parts else 1):
        ending = parts[start:]
        if not start or layout.split_named("/".join(ending)) or not layout.split_named("/".join(parts[-2:])):
            yield from (base.joinpath(*ending) for base in bases)
    yield absolute(folder / place)
