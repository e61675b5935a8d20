"""Listing the files under a folder."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from unet.errors import InputError

# What systems, archivers and tools leave behind. It is never the user's data.
_LEFT_BEHIND = re.compile(
    r"\._.*|\.ds_store|__macosx|__pycache__|@eadir|lost\+found|system volume information|\$recycle\.bin", re.IGNORECASE
)
# Pictures of labels and instance masks, as our own results, Pascal VOC and LabelMe name them.
_LABEL_PICTURES = re.compile(
    r"overlays|segmentationobject.*|segmentationclassnpy|(segmentationclass|annotations)visualization", re.IGNORECASE
)
_VISUALISATIONS = re.compile(r".*visuali[sz]ations?", re.IGNORECASE)

PassedOver = Callable[[Path, str], None]  # takes a file or folder, and what it is


def is_mask_folder(name: str) -> bool:
    return name.lower() in ("masks", "segmentationclass")


def shows_labels(name: str) -> bool:
    return is_mask_folder(name) or bool(_LABEL_PICTURES.fullmatch(name))


def walk(root: Path, enter: Callable[[Path], bool] = lambda _: True) -> Iterator[tuple[Path, list[str]]]:
    """`walk_all` for a dataset, where pictures of the labels would be mistaken for its images."""

    def is_data(folder: Path) -> bool:
        return not (_LABEL_PICTURES.fullmatch(folder.name) or _VISUALISATIONS.fullmatch(folder.name)) and enter(folder)

    return walk_all(root, is_data, lambda path, kind: None)


def walk_all(root: Path, enter: Callable[[Path], bool], passed_over: PassedOver) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in a fixed order, through links but never in a circle."""
    pending: list[tuple[Path, tuple[str, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:
            continue
        folders, files = _list(folder, passed_over)
        if folder != root and {"config.gin", "split.json"} <= set(files):
            passed_over(folder, "run folder")
            continue
        yield folder, files
        pending += [(folder / name, (*above, real)) for name in reversed(folders) if enter(folder / name)]


def is_present(path: Path) -> bool:
    """Whether the path exists. Behind a folder that may not be entered, that is unknown, and an error."""
    try:
        path.stat()
    except PermissionError as error:
        raise InputError(f"{path}: lies in a folder that may not be entered. Check its permissions.") from error
    except (OSError, ValueError):
        return False
    return True


def _list(folder: Path, passed_over: PassedOver) -> tuple[list[str], list[str]]:
    try:
        # The dot fails in a folder that may be listed but not entered.
        with os.scandir(f"{folder}{os.sep}.") as scan:
            found = sorted((item.name, item.is_dir()) for item in scan if not _LEFT_BEHIND.fullmatch(item.name))
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check its permissions.") from error
    folders, files = list[str](), list[str]()
    for name, is_folder in found:
        if name.startswith("."):
            passed_over(folder / name, "hidden folder" if is_folder else "hidden file")
        else:
            (folders if is_folder else files).append(name)
    return folders, files
