"""Telling which format a file of words has, and which image it is named after."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unet.documents.word_files.alto import read_alto
from unet.documents.word_files.hocr import read_hocr
from unet.documents.word_files.stored import StoredPages
from unet.documents.word_files.textract import read_textract
from unet.documents.word_files.tsv import parse_tsv
from unet.errors import InputError
from unet.files.parsing import read_text

FORMAT_NAMES = "Tesseract's TSV, hOCR, ALTO or Textract's JSON"

_HEAD_BYTES = 2**16
_LABEL = re.compile(r"[-_.](alto|hocr|textract|response)$", re.IGNORECASE)


class _Format(NamedTuple):
    suffixes: tuple[str, ...]
    mark: bytes  # tells it from other files with those suffixes
    read: Callable[[Path], StoredPages] | None


# Where an image has files in several formats, the first is taken.
_FORMATS = (
    _Format((".tsv",), b"", None),
    _Format((".json",), rb'"(Blocks|DocumentMetadata)"', read_textract),
    _Format((".hocr", ".html", ".htm", ".xhtml", ".xml"), rb"ocr_page", read_hocr),
    _Format((".xml", ".alto"), rb"<(\w+:)?alto\b", read_alto),
)


def format_rank(path: Path) -> int | None:
    """The place of the file's format in the order of preference. None if it holds no words."""
    for rank, each in enumerate(_FORMATS):
        if path.suffix.lower() in each.suffixes and (not each.mark or re.search(each.mark, _head(path))):
            return rank
    return None


def read_word_file(path: Path) -> dict[str, StoredPages]:
    """The pages of each image that the file names, or of '' if it names none. TSV may have any suffix."""
    rank = format_rank(path)
    if rank is None and any(path.suffix.lower() in each.suffixes for each in _FORMATS):
        raise InputError(f"{path}: is not a file of words in UTF-8. Name one with {FORMAT_NAMES}.")
    read = _FORMATS[rank or 0].read
    return {"": read(path)} if read else parse_tsv(read_text(path), str(path))


def image_named_by(path: Path) -> Path:
    """scan.tsv, scan.alto.xml and scan-response.json all belong to 'scan'."""
    return path.with_name(path.stem if path.suffix.lower() == ".tsv" else _LABEL.sub("", path.stem) or path.stem)


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror}). Check the path.") from error
