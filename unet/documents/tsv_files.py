"""Finding each page's words among the user's TSV files."""

import threading
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from unet.documents.tsv import FILE_COLUMN, fit_to_page, parse_tsv
from unet.documents.words import PageImage, PageWords
from unet.errors import InputError
from unet.files.names import Likeness, NameMatcher, fold
from unet.files.parsing import read_text
from unet.files.walking import walk

_FILES_KEPT = 16  # parsed, as each page of a long document asks for the same file


class _Table(NamedTuple):
    file: Path
    key: str  # its value in FILE_COLUMN, or ''
    image: PurePath  # the path that it gives its image


class TsvFiles:
    """A folder with NAME.tsv for each of `images`, or one file. A sole image takes that file whatever its name."""

    def __init__(self, path: Path, images: Collection[Path]) -> None:
        self._path, self._lock = path, threading.Lock()
        self._read = lru_cache(_FILES_KEPT)(lambda file: parse_tsv(read_text(file), str(file)))
        if path.is_dir():
            tables = [_Table(file, "", file.with_suffix("")) for file in _files_under(path)]
        elif keys := [key for key in self._read(path) if key]:
            tables = [_Table(path, key, PureWindowsPath(key)) for key in keys]
        else:
            tables = [_Table(path, "", next(iter(images)) if len(images) == 1 else path.with_suffix(""))]
        self._matcher = NameMatcher([(table.image.name, table) for table in tables], images, _likeness)

    def __call__(self, page: PageImage) -> PageWords:
        with self._lock:
            table = self._table_of(page.path)
            parsed = self._read(table.file)
        pages = next(iter(parsed.values())) if len(parsed) == 1 else parsed.get(table.key, {})
        return fit_to_page(pages, page, str(table.file))

    def _table_of(self, image: Path) -> _Table:
        """The image's closest table, if the image is clearly that table's best match too."""
        tables = self._matcher.closest(image)
        rivals = [other for other in self._matcher.rivals(image) if self._matcher.closest(other) == tables]
        lead = self._matcher.lead(image, tables[0], rivals) if tables else -1
        if lead < 0:
            cure = f"Name a folder with a TSV file for each image, or give this file a `{FILE_COLUMN}` column."
            cure = f"Add {image.stem}.tsv." if self._path.is_dir() else cure
            raise InputError(f"{image}: has no words in {self._path}. {cure}")
        if len(tables) > 1 or lead == 0:
            raise InputError(
                f"{image}: its name alone does not say which words in {self._path} are its. "
                f"Name its file {image.name}.tsv, in a folder named like the image's."
            )
        return tables[0]


def _files_under(path: Path) -> list[Path]:
    files = [folder / name for folder, names in walk(path) for name in names if name.lower().endswith(".tsv")]
    if not files:
        raise InputError(f"{path}: holds no TSV file. Write one for each image with `tesseract IMAGE NAME tsv`.")
    return files


def _likeness(image: Path, table: _Table) -> Likeness:
    """How many folder names the table shares with the image, then how few it does not."""
    own, theirs = _folders(image), _folders(table.image)
    return len(theirs & own), -len(theirs - own)


@lru_cache(4096)
def _folders(path: PurePath) -> frozenset[str]:
    return frozenset(map(fold, path.parent.parts))
