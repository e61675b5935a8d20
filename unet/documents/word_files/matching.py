"""Finding each page's words among the user's files of words."""

import threading
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from unet.documents.word_files.formats import FORMAT_NAMES, format_rank, image_named_by, read_word_file
from unet.documents.word_files.stored import fit_to_page
from unet.documents.word_files.tsv import FILE_COLUMN
from unet.documents.words import PageImage, PageWords
from unet.errors import InputError
from unet.files.names import Likeness, NameMatcher, fold
from unet.files.walking import walk

_FILES_KEPT = 16  # parsed, as each page of a long document asks for the same file


class _Table(NamedTuple):
    file: Path
    key: str  # its value in FILE_COLUMN, or ''
    image: PurePath  # the path that it gives its image


class WordFiles:
    """A folder with a file named after each of `images`, or one file. A sole image takes that whatever its name."""

    def __init__(self, path: Path, images: Collection[Path]) -> None:
        self._path, self._images, self._lock = path, images, threading.Lock()
        self._read = lru_cache(_FILES_KEPT)(read_word_file)
        if path.is_dir():
            tables = [_Table(file, "", image) for image, file in _files_under(path).items()]
        elif keys := [key for key in self._read(path) if key]:
            tables = [_Table(path, key, PureWindowsPath(key)) for key in keys]
        else:
            tables = [_Table(path, "", next(iter(images)) if len(images) == 1 else image_named_by(path))]
        self._matcher = NameMatcher([(table.image.name, table) for table in tables], images, _likeness)

    def __reduce__(self) -> tuple[object, ...]:
        return WordFiles, (self._path, self._images)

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
            cure = f"Name a folder with a file for each image, or give a TSV file a `{FILE_COLUMN}` column."
            cure = f"Add {image.stem}.tsv, .hocr, .xml or .json." if self._path.is_dir() else cure
            raise InputError(f"{image}: has no words in {self._path}. {cure}")
        if len(tables) > 1 or lead == 0:
            raise InputError(
                f"{image}: its name alone does not say which words in {self._path} are its. "
                f"Name its file {image.name}{tables[0].file.suffix}, in a folder named like the image's."
            )
        return tables[0]


def _files_under(path: Path) -> dict[Path, Path]:
    """By the image that each is named after, in the preferred format."""
    files = (folder / name for folder, names in walk(path) for name in names)
    ranked = sorted((rank, file) for file in files if (rank := format_rank(file)) is not None)
    if not ranked:
        raise InputError(
            f"{path}: holds no file with {FORMAT_NAMES}. Write one for each image, as `tesseract IMAGE NAME tsv` does."
        )
    return {image_named_by(file): file for _, file in reversed(ranked)}


def _likeness(image: Path, table: _Table) -> Likeness:
    """How many folder names the table shares with the image, then how few it does not."""
    own, theirs = _folders(image), _folders(table.image)
    return len(theirs & own), -len(theirs - own)


@lru_cache(4096)
def _folders(path: PurePath) -> frozenset[str]:
    return frozenset(map(fold, path.parent.parts))
