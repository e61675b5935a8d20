"""Where results go, and what they may not replace."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from unet.errors import InputError

COCO_FILE, FIELDS_JSON, FIELDS_CSV = "predictions.json", "fields.json", "fields.csv"
MASKS, OVERLAYS, PROBABILITIES = "masks", "overlays", "probabilities"
PREDICTED = (COCO_FILE, FIELDS_JSON, FIELDS_CSV, MASKS, OVERLAYS, PROBABILITIES)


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
        if any(path.iterdir()) if path.is_dir() else path.exists():
            raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


def make_folder(folder: Path) -> None:
    """Fails now, and not after all the work, if nothing can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}. Choose another --out.") from error
