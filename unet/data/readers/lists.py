"""Splits that files define: VOC's ImageSets, Darknet's lists, and YOLO's data.yaml."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from unet.data.documents import read_lines
from unet.data.readers import layout, tree, yolo
from unet.data.readers.source import Source, absolute

_YAML_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "test": "test"}


def apply_lists(source: Source) -> None:
    if source.path.is_file() and source.path not in source.files(".yaml", ".yml", ".data"):
        return
    members = _from_yaml(source) or _from_list_files(source)
    for split, images in members.items():
        source.listed_splits.add(split)
        for image in dict.fromkeys(images):
            source.listed.setdefault(image, []).append(split)


def _from_list_files(source: Source) -> dict[str, list[Path]]:
    members: dict[str, list[Path]] = defaultdict(list)
    both = []
    for file in source.files(".txt"):
        if layout.is_split_name(file.stem) and source.image_of(file) is None and file.parent.name not in _OTHER_TASKS:
            split = layout.split_named(file.stem) or "train"
            images = _listed_images(source, file, split)
            if "trainval" in layout.words(file.stem.replace("_", "")):
                both += images
            else:
                members[split] += images
    if both and "train" not in members:
        held_out = set(members.get("valid", ()))
        members["train"] = [image for image in both if image not in held_out]
    return {split: images for split, images in members.items() if images}


_OTHER_TASKS = ("Layout", "Action")  # VOC's lists of people, not of images


def _listed_images(source: Source, file: Path, split: str) -> list[Path]:
    lines, images = [], []
    with source.report.catching(file, split, skippable=False):
        lines = [line.strip('"') for line in read_lines(file) if line and not line.startswith("#")]
    for line in lines:
        with source.report.catching(file, split):
            # Some lists have more columns, and some names have spaces.
            whole = source.seek_image(line, file.parent)
            images.append(whole or source.seek_image(line.split()[0], file.parent) or source.find_image(line))
    return images


def _from_yaml(source: Source) -> dict[str, list[Path]]:
    members: dict[str, list[Path]] = defaultdict(list)
    for file, document in yolo.descriptions(source)[:1]:
        for key, split in _YAML_SPLITS.items():
            places = document.get(key) or []
            for place in map(str, places if isinstance(places, list) else [places]):
                members[split] += _images_at(source, file, place, split)
    return {split: images for split, images in members.items() if images}


def _images_at(source: Source, file: Path, place: str, split: str) -> list[Path]:
    found = next((path for path in _places(source, file.parent, place) if path.exists()), None)
    if found is None:
        if place not in ("null", "~") and (split != "test" or source.with_test):
            source.report.warn(file, f"Its {split} images, '{place}', were not found, so folder names decide.")
        return []
    if found.is_file():
        return _listed_images(source, found, split)
    masks = set(source.masks)
    images = [image for image in tree.images_under(found) if image not in masks]
    source.images.add(images)
    return images


def _places(source: Source, folder: Path, place: str) -> Iterator[Path]:
    """The path's ever shorter endings inside this dataset come first: its start may belong to another machine."""
    parts = [part for part in place.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    bases = [folder, *sorted(child for child in folder.iterdir() if child.is_dir())]
    for start in range(len(parts) if parts else 1):
        ending = parts[start:]
        if not start or layout.split_named("/".join(ending)) or not layout.split_named("/".join(parts[-2:])):
            yield from (base.joinpath(*ending) for base in bases)
    yield absolute(folder / place)
