"""Listing the files under a folder."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from unet.errors import InputError

# Pictures of labels, instance masks, and what archivers and tools leave behind.
_NOT_DATA = re.compile(
    r"\..*|__macosx|__pycache__|@eadir|overlays|segmentationobject.*|segmentationclassnpy|.*visuali[sz]ations?",
    re.IGNORECASE,
)


def is_mask_folder(name: str) -> bool:
    return name.lower() in ("masks", "segmentationclass")


def walk(root: Path, enter: Callable[[Path], bool] = lambda _: True) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in a fixed order, through links but never in a circle."""
    pending: list[tuple[Path, tuple[str, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:
            continue
        folders, files = _list(folder)
        if folder != root and {"config.gin", "split.json"} <= set(files):
            continue  # a run folder
        yield folder, files
        pending += [(folder / name, (*above, real)) for name in reversed(folders) if enter(folder / name)]


def _list(folder: Path) -> tuple[list[str], list[str]]:
    try:
        with os.scandir(folder) as scan:
            found = sorted((item.name, item.is_dir()) for item in scan if not item.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check its permissions.") from error
    folders = [name for name, is_folder in found if is_folder and not _NOT_DATA.fullmatch(name)]
    return folders, [name for name, is_folder in found if not is_folder]
