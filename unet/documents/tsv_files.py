"""Finding each page's words among the user's TSV files."""

import threading
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from unicodedata import normalize

from unet.data.documents import read_text
from unet.data.readers import layout
from unet.data.records import Boxes
from unet.documents.tsv import FILE_COLUMN, TsvPages, fit_to_page, parse_tsv
from unet.documents.words import PageImage
from unet.errors import InputError

_FILES_KEPT = 16  # parsed, as each page of a long document asks for the same file


class TsvFiles:
    """A folder with NAME.tsv for each file, or one table. `sole` is the only input, which any table then belongs to."""

    def __init__(self, path: Path, sole: bool = False) -> None:
        self._path, self._lock = path, threading.Lock()
        self._read = lru_cache(_FILES_KEPT)(lambda file: parse_tsv(read_text(file), str(file)))
        self._owners: dict[tuple[Path, str], Path] = {}
        self._by_name: defaultdict[str, list[tuple[PurePath, Path, str]]] = defaultdict(list)
        keys = [] if path.is_dir() else [key for key in self._read(path) if key]
        self._takes_any = sole and not path.is_dir() and not keys
        for key in keys:
            self._by_name[_folded(PureWindowsPath(key).name)].append((PureWindowsPath(key), path, key))
        for file in _tables_under(path) if path.is_dir() else [] if keys else [path]:
            self._by_name[_folded(file.stem)].append((file, file, ""))

    def __call__(self, page: PageImage) -> Boxes:
        with self._lock:
            file, key = (self._path, "") if self._takes_any else self._find(page.path)
            if (owner := self._owners.setdefault((file, key), page.path)) != page.path:
                raise InputError(
                    f"{page.path}: {file} could be its words or those of {owner}. "
                    "Put each TSV file in a folder of the same name as its image's, or rename the images."
                )
            tables = self._read(file)
        pages: TsvPages = tables.get(key) or (next(iter(tables.values())) if len(tables) == 1 else {})
        return fit_to_page(pages, page, str(file))

    def _find(self, image: Path) -> tuple[Path, str]:
        """Among files of the right name, the one that shares the most folder names with the image."""
        named = self._by_name.get(_folded(image.name)) or self._by_name.get(_folded(image.stem))
        if not named:
            cure = f"Add {image.stem}.tsv." if self._path.is_dir() else (
                f"Name a folder with a TSV file for each image, or give this one a `{FILE_COLUMN}` column."
            )  # fmt: skip
            raise InputError(f"{image}: has no words in {self._path}. {cure}")
        folders = set(map(_folded, image.parent.parts))
        own = [set(map(_folded, place.parent.parts)) for place, _, _ in named]
        likeness = [(len(each & folders), -len(each - folders)) for each in own]
        if likeness.count(max(likeness)) > 1:
            raise InputError(
                f"{image}: {self._path} has several sets of words with its name. "
                "Put each in a folder of the same name as its image's."
            )
        return named[likeness.index(max(likeness))][1:]


def _tables_under(path: Path) -> list[Path]:
    files = [folder / name for folder, names in layout.walk(path) for name in names if name.lower().endswith(".tsv")]
    if not files:
        raise InputError(f"{path}: holds no TSV file. Write one for each image with `tesseract IMAGE NAME tsv`.")
    return files


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
