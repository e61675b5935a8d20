"""The split that the names in a path stand for, and the names that may mean something else, such as test_tubes."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unet.data.readers.layout import SPLITS, split_named, subject_of
from unet.errors import InputError


class Named(NamedTuple):
    split: str | None = None
    doubt: Path | None = None  # the file or folder whose name gave the split, if it may not mean one
    has_counterpart: bool = False


class SplitNames:
    def __init__(self, root: Path, stated: Mapping[str, str | None]) -> None:
        self._root, self._stated = root, stated
        self.of_folder = cache(self._of_folder)
        self.of_file = cache(self._of_file)
        self._splits_in = cache(self._find_splits_in)

    def _of_folder(self, folder: Path) -> Named:
        if folder == self._root or not folder.is_relative_to(self._root):
            return Named()
        return self._within(self.of_folder(folder.parent), folder, folder.name)

    def _of_file(self, file: Path) -> Named:
        """For a file that labels many images."""
        return self._within(self.of_folder(file.parent), file, file.stem)

    def _within(self, outer: Named, path: Path, name: str) -> Named:
        """The inner name wins: 'training_data/test' is the test split. But 'test/train' holds photos of trains."""
        split = self._split(name)
        if split is None or split == outer.split:
            return outer
        if outer.has_counterpart and SPLITS.index(split) < SPLITS.index(outer.split):
            return outer
        subject, others = subject_of(name), self._splits_in(path.parent)
        has_counterpart = any(other != split and theirs in (subject, frozenset()) for other, theirs in others)
        is_clear = name in self._stated or not subject or has_counterpart
        return Named(split, None if is_clear else path, has_counterpart)

    def _split(self, name: str) -> str | None:
        return self._stated.get(name, split_named(name))

    def _find_splits_in(self, folder: Path) -> set[tuple[str, frozenset[str]]]:
        children = folder.iterdir() if folder.is_dir() else ()
        names = (child.stem if child.is_file() else child.name for child in children if _may_be_a_split(child))
        return {(split, subject_of(name)) for name in names if (split := self._split(name))}


def ask_about_doubts(found: Iterable[Named]) -> None:
    """A wrong guess would either train on test images or leave a part of the data out."""
    for split, path, _ in found:
        if path:
            name = path.stem if path.is_file() else path.name
            raise InputError(
                f"{path}: its name may or may not mean the {split} split. "
                f"Set Data.split_names = { {name: split} } if it does, or { {name: None} } if it does not."
            )


def _may_be_a_split(path: Path) -> bool:
    return path.suffix.lower() == ".json" or path.is_dir()
