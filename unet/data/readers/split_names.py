"""The split that the names in a path stand for, and the names that may mean something else, such as test_tubes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from unet.data.readers.image_index import suffix_of
from unet.data.readers.layout import SPLITS, is_split_name, split_named, subject_of
from unet.data.readers.tree import root_of
from unet.errors import InputError, some
from unet.files import absolute_paths, path_list
from unet.files.names import fold
from unet.files.walking import walk
from unet.settings import Data

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
YAML_SUFFIXES = (".yaml", ".yml")
UNREAD_SUFFIXES = (".jsonl", ".ndjson", ".xlsx", ".xls", ".ods", ".parquet", ".pkl", ".pickle", ".npy", ".mat")

_MANY = (".json", ".xml")  # of files that may label many images
_NAMEABLE = (*_MANY, *LIST_SUFFIXES, *YAML_SUFFIXES, *UNREAD_SUFFIXES)
_LIST_WORDS = {"list", "lists", "id", "ids", "idx", "index", "name", "names", "filenames", "file", "filelist", "paths"}
_SPLIT_HINT = re.compile(r"train|val|test|dev|split|h[oe]ld[ _-]?out", re.IGNORECASE)
_HOLDOUT = re.compile(r"h[oe]ld[ _-]?out", re.IGNORECASE)
_JOINED_LIST = re.compile(r"(?<=[a-z])(list|ids)$")  # as in 'testlist'

Neighbours = dict[frozenset[str], set[str]]  # the splits that lie side by side, by the subject of their names
GivenPaths = list[tuple[str, str | None]]


class Named(NamedTuple):
    split: str | None = None
    doubt: Path | None = None  # the file or folder whose name gave the split, if it may not mean one
    is_firm: bool = False  # stated, or beside another split


class SplitNames:
    def __init__(self, root: Path, settings: Data) -> None:
        self._root = root
        self._stated = {_key(name): split for name, split in (settings.split_names or {}).items()}
        self.of_folder = cache(self._of_folder)
        self.of_file = cache(self._of_file)
        self._beside = cache(self._find_beside)

    def among(self, paths: list[Path]) -> list[Named]:
        neighbours = self._neighbours(paths)
        return [self._named(path, neighbours) for path in paths]

    def of_subset(self, name: str) -> str | None:
        """For a name that a labelling tool gives as an image's split."""
        return self._stated.get(fold(name), split_named(name))

    def may_be_list(self, name: str) -> bool:
        """By the file's name alone. Any table may have a column of splits."""
        if fold(name) in self._stated:
            return self._stated[fold(name)] is not None
        is_stated = self._stated and _list_stem(name).lower() in self._stated
        return bool(_SPLIT_HINT.search(name) or is_stated) or suffix_of(name) == ".csv"

    def of_lists(self, files: list[Path]) -> dict[Path, Named]:
        """A name with other words is in doubt, unless another split's list shares them. So are several such sets."""
        stems = {file: _JOINED_LIST.sub(r"_\1", _list_stem(file.name)) for file in files}
        tags = {file: (subject_of(stem) - _LIST_WORDS, re.sub(r"\D", "", stem)) for file, stem in stems.items()}
        sets: dict[Path, dict[object, set[str]]] = defaultdict(lambda: defaultdict(set))
        for file, stem in stems.items():
            sets[file.parent][tags[file]].update(filter(None, [split_named(stem)]))
        whole = {folder: [tag for tag, splits in own.items() if len(splits) > 1] for folder, own in sets.items()}
        named = {}
        for file, stem in stems.items():
            (subject, number), paired, split = tags[file], whole[file.parent], split_named(stem)
            is_firm = paired == [tags[file]] or not (subject or (number and len(paired) > 1))
            stated = self._stated.get(fold(file.name)) or self._stated.get(fold(_list_stem(file.name)))
            if stated or (split and is_firm):
                named[file] = Named(stated or split, is_firm=True)
            else:
                split = split or ("test" if _HOLDOUT.search(stem) else None)
                named[file] = Named(split, file if split else None)
        return named

    def telling_part(self, path: Path) -> Path:
        """In 'test/annotations.json', the folder."""
        is_mute = _may_label_many(path.name) and not self._split(path)
        return path.parent if is_mute and is_split_name(path.parent.name) else path

    def is_stated_test(self, image: Path) -> bool:
        folders = image.relative_to(self._root).parts[:-1] if self._stated and image.is_relative_to(self._root) else ()
        return any(self._stated.get(_key(name)) == "test" for name in folders)

    def _of_folder(self, folder: Path) -> Named:
        if folder == self._root or not folder.is_relative_to(self._root):
            return Named()
        return self._within(folder, is_file=False)

    def _of_file(self, file: Path) -> Named:
        """For a file that labels many images."""
        return self._within(file, is_file=True)

    def _within(self, path: Path, is_file: bool) -> Named:
        """The inner name wins: 'training_data/test' is the test split. But 'test/train' holds photos of trains."""
        outer, split = self.of_folder(path.parent), self._split(path)
        if split is None or split == outer.split:
            return outer
        inner = self._named(path, self._beside(path.parent, is_file))
        if outer.split and SPLITS.index(split) < SPLITS.index(outer.split) and _key(path.name) not in self._stated:
            is_sealed = outer.is_firm and outer.split == "test"
            if is_sealed or ((outer.is_firm or outer.doubt) and not inner.is_firm):
                return outer
        return inner

    def _named(self, path: Path, neighbours: Neighbours) -> Named:
        split, subject = self._split(path), subject_of(_stem(path.name))
        if split is None or _key(path.name) in self._stated:
            return Named(split, is_firm=split is not None)
        others = [neighbours[subject], neighbours[frozenset()] & {"train"}] if subject else neighbours.values()
        is_firm = any(splits - {split} for splits in others)
        return Named(split, path if subject and not is_firm else None, is_firm)

    def _split(self, path: Path) -> str | None:
        return self._stated.get(_key(path.name), split_named(_stem(path.name)))

    def _find_beside(self, folder: Path, is_file: bool) -> Neighbours:
        children = folder.iterdir() if folder.is_dir() else ()
        return self._neighbours(each for each in children if each.is_dir() or (is_file and _may_label_many(each.name)))

    def _neighbours(self, paths: Iterable[Path]) -> Neighbours:
        found: Neighbours = defaultdict(set)
        for path in paths:
            if split := self._split(path):
                found[subject_of(_stem(path.name))].add(split)
        return found


def given_paths(settings: Data) -> GivenPaths:
    """Each path that the settings name, with the split that it is as a whole, if it is one."""
    own = path_list(settings.path)
    # In a list, 'cars/train' and 'cars/test' are splits. Alone, either is simply the data that the user named.
    names = SplitNames(Path(), settings)
    telling = [names.telling_part(Path(path)) for path in own]
    found = names.among(telling) if len(own) > 1 else [Named()] * len(own)
    ask_about_doubts((each for each in found if each.split != "train"), settings)
    # A name such as 'training_data' often holds splits of its own.
    paths = [
        (path, None if split == "train" and not is_split_name(part.stem.rpartition("_")[2]) else split)
        for path, part, (split, _, _) in zip(own, telling, found, strict=True)
    ]
    apart = ((settings.valid_path, "valid"), (settings.test_path, "test"))
    return [*paths, *((path, split) for path, split in apart if path)]


def ask_about_doubts(found: Iterable[Named], settings: Data) -> None:
    """A wrong guess would either train on test images or leave a part of the data out."""
    if doubts := dict(sorted({each.doubt: each.split for each in found if each.doubt}.items())):
        splits, stated = {path.name: split for path, split in doubts.items()}, settings.split_names or {}
        raise InputError(
            f"{some(list(doubts))}: such a name may or may not mean a split. Set Data.split_names = {stated | splits} "
            f"if it does, or {stated | dict.fromkeys(splits)} if it does not."
        )


def check_split_settings(settings: Data) -> None:
    given = given_paths(settings)
    _refuse_unused_names(given, settings)
    _refuse_test_as_another_split(given, settings)


def _refuse_test_as_another_split(given: GivenPaths, settings: Data) -> None:
    tests = [path for path, split in given if split == "test"]
    others = [path for path, split in given if path and split != "test"]
    for test, path in product(tests, others):
        if Path(absolute_paths(path)).is_relative_to(absolute_paths(test)):
            setting = "Data.valid_path" if path == settings.valid_path else "--data or Data.path"
            raise InputError(
                f"{setting} names {path}, which belongs to the test split {test}. A model must not be trained or "
                "chosen on its test images. Name other images, or do not give these as the test split."
            )


def _refuse_unused_names(given: GivenPaths, settings: Data) -> None:
    """A mistyped name would let its test images train."""
    unused = {_key(name): name for name in settings.split_names or ()}
    if "{split}" in "".join(settings.pairs or ()):  # a value of it that names no split is asked about
        return
    for path in (Path(path).expanduser() for path, _ in given) if unused else ():
        unused.pop(_key(path.name), None)
        for folder, files in walk(root_of(path)) if path.exists() else ():
            for name in (folder.name, *(name for name in files if suffix_of(name) in _NAMEABLE)):
                unused.pop(_key(name), None)
                unused.pop(fold(_list_stem(name)) if suffix_of(name) in LIST_SUFFIXES else "", None)
    if unused:
        raise InputError(
            f"Data.split_names has {some(list(map(repr, unused.values())))}, but the data has no folder, annotation "
            "file or list of that name. Give the name alone, without the folders above it."
        )


def _list_stem(name: str) -> str:
    return name.rpartition(".")[0]


def _may_label_many(name: str) -> bool:
    return suffix_of(name) in _MANY


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if _may_label_many(name) else name.rstrip("/")


def _key(name: str) -> str:
    return fold(_stem(name))
