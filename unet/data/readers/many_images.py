"""What the formats share whose one file labels many images: the images that another split's file holds out."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from unet.data.problems import Report
from unet.data.readers.entry import Entry
from unet.data.readers.layout import words
from unet.data.readers.source import Source, absolute
from unet.data.readers.split_names import given_paths
from unet.data.readers.tree import images_under
from unet.errors import InputError

ReadFile = Callable[[Source, Path], Iterable[Entry]]
# The images of a held-out file: all, or only if it labels them. A file of another format has none.
ListImages = Callable[[Source, Path, bool], Iterable[Path]]


def read_files(source: Source, files: list[Path], read_file: ReadFile, list_images: ListImages) -> Iterator[Entry]:
    wholes = _may_hold_everything(source, files)
    held_out = cache(partial(_held_out_images, source, list_images))
    for file in files:
        split = source.splits_of(None, file)[0]
        taken = set() if source.is_all_test or split == "test" else held_out(file.suffix.lower(), file in wholes)
        kept = left = 0
        with source.reading(file, skippable=False):
            for entry in read_file(source, file):
                if entry.image in taken:
                    left += 1
                    source.report.count(file, "Images left to the validation or test file that also lists them")
                else:
                    kept += 1
                    yield entry
            if left and not kept and split == "train":
                raise InputError("lists only images that are also test images. Remove them from one of the two files.")
            if left and not kept and split == "valid":
                source.report.warn(file, "All its images are test images too, so it is not used for validation.")


def _may_hold_everything(source: Source, files: list[Path]) -> list[Path]:
    """Without a training file, one such as annotations.json trains, and the other splits may have been cut from it."""
    splits = {file: source.splits_of(None, file)[0] for file in files if "trainval" not in words(file.stem)}
    if "train" in splits.values() or source.path in source.paths_apart():
        return []
    return [file for file in files if splits.get(file) is None]


def _held_out_images(source: Source, list_images: ListImages, suffix: str, from_whole: bool) -> set[Path]:
    """Labelled test images leave every other file. A file that may hold everything leaves all that others list."""
    images: set[Path] = set()
    for owner, file in _held_out_files(source, suffix, ("valid", "test") if from_whole else ("test",)):
        # Beside a training split, a test folder with images of its own stays shut.
        has_own_folder = owner.split_of_folder(file.parent) == "test" or (owner.is_all_test and owner.path.is_dir())
        if not from_whole and has_own_folder and any(images_under(file.parent)):
            continue
        if not owner.image_of(file):
            with source.reading_list(file, "test"):
                images.update(list_images(owner, file, from_whole))
    return images


def _held_out_files(source: Source, suffix: str, splits: tuple[str, ...]) -> Iterator[tuple[Source, Path]]:
    inside = source.files(suffix) if source.path.is_dir() else []
    yield from ((source, file) for file in inside if source.splits_of(None, file)[0] in splits)
    for path in (absolute(path) for path, split in given_paths(source.settings) if split in splits):
        if path.exists() and path != source.path:
            owner = Source(path, source.settings, Report())
            yield from ((owner, file) for file in owner.label_files(suffix))
