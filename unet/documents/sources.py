"""Where the words come from when predicting."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unet.documents.tesseract import TESSERACT, Tesseract
from unet.documents.text_layer import NoTextLayerError, read_text_layer
from unet.documents.tsv_files import TsvFiles
from unet.documents.words import PageImage, WordSource
from unet.errors import InputError
from unet.settings import Data
from unet.structures.boxes import Boxes
from unet.structures.records import TextUnit

if TYPE_CHECKING:
    from unet.documents.pages import Page

logger = logging.getLogger(__name__)

TEXT_LAYER, AUTO, NONE = "pdf", "auto", "none"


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
    if ocr in (None, TEXT_LAYER):
        return read_text_layer
    if ocr in (TESSERACT, AUTO):
        return Tesseract(settings) if ocr == TESSERACT else _TextLayerElse(Tesseract(settings))
    path = Path(ocr or "").expanduser()
    if not ocr or not path.exists():
        raise InputError(
            f"--ocr is '{ocr}', which is no file or folder. Name TSV files, or one of "
            f"{TESSERACT}, {TEXT_LAYER}, {AUTO} and {NONE}."
        )
    return TsvFiles(path.resolve(), {page.path for page in pages})


def read_words(source: WordSource, page: PageImage) -> Boxes:
    words = source(page)
    if not words:
        logger.warning("%s: has no words, and so no fields.", page)
    return words


@dataclass(frozen=True)
class _TextLayerElse:
    ocr: WordSource

    def __call__(self, page: PageImage) -> Boxes:
        try:
            return read_text_layer(page)
        except NoTextLayerError:
            return self.ocr(page)
