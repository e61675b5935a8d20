"""Where the words come from when predicting."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from unet.documents.ocr import Ocr
from unet.documents.rapid_ocr import RAPIDOCR, RapidOcr
from unet.documents.tesseract import TESSERACT, Tesseract
from unet.documents.text_layer import NoTextLayerError, read_text_layer
from unet.documents.tsv_files import TsvFiles
from unet.documents.words import PageImage, PageWords, WordSource
from unet.errors import InputError
from unet.settings import Data
from unet.structures.boxes import Boxes
from unet.structures.records import TextUnit

if TYPE_CHECKING:
    from unet.documents.pages import Page

logger = logging.getLogger(__name__)

TEXT_LAYER, AUTO, NONE = "pdf", "auto", "none"
NAMED_SOURCES = (RAPIDOCR, TESSERACT, TEXT_LAYER, AUTO)


def named_source(name: str, settings: Data, cache: Path | None = None, threads: int = 1) -> WordSource:
    """One of NAMED_SOURCES."""
    if name == TEXT_LAYER:
        return read_text_layer
    if name == AUTO:
        return _TextLayerElse(named_source(_best_engine(), settings, cache, threads))
    return Ocr(Tesseract(settings) if name == TESSERACT else RapidOcr(threads), cache)


def _best_engine() -> str:
    return RAPIDOCR if find_spec("rapidocr") else TESSERACT


def choose_words(ocr: str | Path | None, unit: TextUnit, pages: Sequence["Page"], settings: Data) -> WordSource | None:
    """The source that --ocr names. By default, a model that learned from words reads the PDFs' text layers."""
    if ocr == NONE or (ocr is None and unit == "entities"):
        return None
    if unit == "entities":
        raise InputError(
            "This model learned from whole entities, and would misread single words. "
            "Leave --ocr out and give entities with --boxes, or train a model with Data.ocr."
        )
    if ocr is None and not any(page.dpi for page in pages):
        raise InputError(
            "This model learned from words, and images hold none. Pass --ocr tesseract, or --ocr with Tesseract's "
            f"TSV files. With --ocr {NONE} you get masks and found boxes, but no fields."
        )
    if ocr is None or ocr in NAMED_SOURCES:
        return named_source(str(ocr or TEXT_LAYER), settings)
    path = Path(ocr or "").expanduser()
    if not ocr or not path.exists():
        raise InputError(
            f"--ocr is '{ocr}', which is no file or folder. Name TSV files, or one of "
            f"{TESSERACT}, {TEXT_LAYER}, {AUTO} and {NONE}."
        )
    return TsvFiles(path.resolve(), {page.path for page in pages})


def read_words(source: WordSource, page: PageImage) -> Boxes:
    words, turn = source(page)
    words = turn.inverse.boxes(words)
    if not words:
        logger.warning("%s: has no words, and so no fields.", page)
    return words


@dataclass(frozen=True)
class _TextLayerElse:
    ocr: WordSource

    def __call__(self, page: PageImage) -> PageWords:
        try:
            return read_text_layer(page)
        except NoTextLayerError:
            return self.ocr(page)
