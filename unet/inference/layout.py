"""Where `unet predict` puts its files, and what it refuses to replace."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from unet.errors import InputError

COCO_FILE = "predictions.json"
MASKS, OVERLAYS, PROBABILITIES = SUBFOLDERS = ("masks", "overlays", "probabilities")


@dataclass(frozen=True)
class OutputFolder:
    path: Path  # resolved

    def holds(self, path: Path) -> bool:
        """Whether `path` is a place where results go."""
        return any(path.is_relative_to(self.path / name) for name in (COCO_FILE, *SUBFOLDERS))

    def refuse_inputs(self, inputs: Iterable[Path]) -> None:
        for path in inputs:
            if self.holds(path.resolve()):
                raise InputError(f"{path} is an input, but lies where the results would go. Choose another --out.")

    def refuse_earlier_results(self) -> None:
        for path in (self.path / name for name in (COCO_FILE, *SUBFOLDERS)):
            if any(path.iterdir()) if path.is_dir() else path.exists():
                raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


def is_earlier_result(folder: Path) -> bool:
    return folder.name in SUBFOLDERS and (folder.parent / COCO_FILE).is_file()


def make_folder(folder: Path) -> None:
    """Fails now, and not after all the work, if nothing can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}. Choose another --out.") from error
