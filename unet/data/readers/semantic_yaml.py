"""Ultralytics' layout for semantic segmentation: a YAML file with `masks_dir`, `names` and `label_mapping`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from unet.data.readers.entry import IGNORED
from unet.data.readers.source import Source
from unet.data.readers.yolo import read_names
from unet.errors import InputError

_NOT_SCORED = ("ignore_label", "255", "-1")


def apply_semantic(source: Source, file: Path, document: dict[str, Any], images: Iterable[Path]) -> None:
    """`images` are those that the file lists."""
    masks_dir = document.get("masks_dir")
    if isinstance(masks_dir, str) and not (source.settings.masks_dir or source.pairs):
        folders = {_mask_folder(folder, masks_dir) or file.parent / masks_dir for folder in {i.parent for i in images}}
        if not (present := sorted(folder for folder in folders or [file.parent / masks_dir] if folder.is_dir())):
            raise InputError(f"{file}: its `masks_dir`, '{masks_dir}', was not found. Correct it, or remove it.")
        source.add_masks(present)
    if "names" in document and (masks_dir or "label_mapping" in document):
        source.mask_classes = _classes(file, document)


def _mask_folder(images: Path, masks_dir: str) -> Path | None:
    """`masks_dir` takes the place of the last 'images' in the path."""
    place = next((each for each in (images, *images.parents) if each.name == "images"), None)
    return place and place.parent / masks_dir / images.relative_to(place)


def _classes(file: Path, document: dict[str, Any]) -> dict[int, str]:
    """The class of each mask value, in the order of `names`. A value that is not mapped is its own class id."""
    names = read_names(file)
    try:
        pairs = (document.get("label_mapping") or {}).items()
        mapping = {int(value): None if target in _NOT_SCORED else int(target) for value, target in pairs}
        if not mapping and list(names) == [0]:  # one class is found against a background
            return {0: "background", 1: names[0]}
        targets = {number: number for number in names} | mapping
        order = sorted(targets, key=lambda value: (targets[value] is None, targets[value], value))
        return {value: IGNORED if (target := targets[value]) is None else names[target] for value in order}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file}: `label_mapping` must give each mask value an id from `names`, or ignore_label ({error}). Fix it."
        ) from error
