"""Where results go, and what they may not replace."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unet.errors import InputError

COCO_FILE, FIELDS_JSON, FIELDS_CSV, FIELDS_XLSX = "predictions.json", "fields.json", "fields.csv", "fields.xlsx"
MASKS, OVERLAYS, PROBABILITIES = "masks", "overlays", "probabilities"
CLASS_FILE = f"{MASKS}/classes.txt"
UNFINISHED = "predictions.unfinished"  # stands in for COCO_FILE until the last page is done
DESCRIPTION = "Predicted by joint-unet"

_FILES = (COCO_FILE, FIELDS_JSON, FIELDS_CSV, FIELDS_XLSX)
_SUFFIX_IN = {MASKS: ".png", OVERLAYS: ".jpg", PROBABILITIES: ".npy"}
PREDICTED = (*_FILES, *_SUFFIX_IN)


def path_from(folder: Path, path: Path) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # on another Windows drive
        return path.as_posix()


def refuse_inputs(folder: Path, inputs: Iterable[Path]) -> None:
    places = {(folder / name).resolve() for name in PREDICTED}
    for path in inputs:
        real = path.resolve()
        if real in places or real.parent in places:
            raise InputError(f"{path} is an input, but lies where the results would go. Choose another --out.")


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if _is_taken(path):
            raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


def refuse_foreign(folder: Path) -> None:
    """A dataset's true masks lie in masks/ too, and no option may replace those."""
    for path in (folder / name for name in _SUFFIX_IN):
        if _is_taken(path) and not _holds_results(folder):
            raise InputError(f"{path} does not hold the results of `unet predict`. Choose another --out, or move it.")


@contextmanager
def replacing_results(folder: Path) -> Iterator[None]:
    """Earlier results go first, or those of other images would pass for new ones, and load back as labels."""
    refuse_foreign(folder)
    (folder / UNFINISHED).touch()
    for name in (*_FILES, CLASS_FILE):
        (folder / name).unlink(missing_ok=True)
    for name, suffix in _SUFFIX_IN.items():
        for path in list((folder / name).glob(f"*{suffix}")):
            path.unlink()
    yield
    (folder / UNFINISHED).unlink(missing_ok=True)


def _holds_results(folder: Path) -> bool:
    with suppress(OSError), (folder / COCO_FILE).open("rb") as file:
        return DESCRIPTION.encode() in file.read(1024)
    return (folder / UNFINISHED).exists()


def _is_taken(path: Path) -> bool:
    try:
        return any(path.iterdir()) if path.is_dir() else path.exists()
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Choose another --out.") from error


def make_folder(folder: Path) -> None:
    """Fails now, and not after all the work, if nothing can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}. Choose another --out.") from error
