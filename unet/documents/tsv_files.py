"""Finding each page's words among the user's TSV files."""

import threading
from collections import defaultdict
from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple
from unicodedata import normalize

from unet.documents.tsv import FILE_COLUMN, fit_to_page, parse_tsv
from unet.documents.words import PageImage
from unet.errors import InputError
from unet.files.parsing import read_text
from unet.files.walking import walk
from unet.structures.boxes import Boxes

_FILES_KEPT = 16  # parsed, as each page of a long document asks for the same file

Likeness = tuple[int, int]  # folder names that a table shares with an image, and minus those that it does not


class _Table(NamedTuple):
    file: Path
    key: str  # its value in FILE_COLUMN, or ''
    folders: frozenset[str]


class TsvFiles:
    """A folder with NAME.tsv for each of `images`, or one file. A sole image takes that file whatever its name."""

    def __init__(self, path: Path, images: Collection[Path]) -> None:
        self._path, self._lock = path, threading.Lock()
        self._read = lru_cache(_FILES_KEPT)(lambda file: parse_tsv(read_text(file), str(file)))
        self._likeliest = cache(self._find_likeliest)
        self._namesakes: defaultdict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._namesakes[_folded(image.stem)].append(image)
        self._tables: defaultdict[str, list[_Table]] = defaultdict(list)
        if path.is_dir():
            for file in _files_under(path):
                self._add(file.with_suffix(""), file)
        elif keys := [key for key in self._read(path) if key]:
            for key in keys:
                self._add(PureWindowsPath(key), path, key)
        else:
            self._add(next(iter(images)) if len(images) == 1 else path.with_suffix(""), path)

    def __call__(self, page: PageImage) -> Boxes:
        with self._lock:
            table = self._table_of(page.path)
            parsed = self._read(table.file)
        pages = next(iter(parsed.values())) if len(parsed) == 1 else parsed.get(table.key, {})
        return fit_to_page(pages, page, str(table.file))

    def _add(self, image: PurePath, file: Path, key: str = "") -> None:
        self._tables[_folded(image.name)].append(_Table(file, key, _folders(image)))

    def _table_of(self, image: Path) -> _Table:
        """Only if the image is clearly the table's best match too."""
        likeness, tables = self._likeliest(image)
        rivals = [self._likeliest(other) for other in self._namesakes[_folded(image.stem)] if other != image]
        claims = [theirs for theirs, wanted in rivals if wanted == tables]
        if not tables or any(claim > likeness for claim in claims):
            cure = f"Name a folder with a TSV file for each image, or give this file a `{FILE_COLUMN}` column."
            cure = f"Add {image.stem}.tsv." if self._path.is_dir() else cure
            raise InputError(f"{image}: has no words in {self._path}. {cure}")
        if len(tables) > 1 or likeness in claims:
            raise InputError(
                f"{image}: its name alone does not say which words in {self._path} are its. "
                f"Name its file {image.name}.tsv, in a folder named like the image's."
            )
        return tables[0]

    def _find_likeliest(self, image: Path) -> tuple[Likeness, list[_Table]]:
        named = self._tables.get(_folded(image.name)) or self._tables.get(_folded(image.stem), [])
        folders = _folders(image)
        likeness = [(len(table.folders & folders), -len(table.folders - folders)) for table in named]
        best = max(likeness, default=(0, 0))
        return best, [table for table, each in zip(named, likeness, strict=True) if each == best]


def _files_under(path: Path) -> list[Path]:
    files = [folder / name for folder, names in walk(path) for name in names if name.lower().endswith(".tsv")]
    if not files:
        raise InputError(f"{path}: holds no TSV file. Write one for each image with `tesseract IMAGE NAME tsv`.")
    return files


def _folders(path: PurePath) -> frozenset[str]:
    return frozenset(map(_folded, path.parent.parts))


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
