"""Which source of words a name means, and which one a model uses by default."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from unet.documents.ocr import Ocr
from unet.documents.pages import Page
from unet.documents.rapid_ocr import INSTALL_RAPIDOCR, RAPIDOCR, RapidOcr
from unet.documents.tesseract import TESSERACT, Tesseract
from unet.documents.text_layer import NoTextLayerError, read_text_layer
from unet.documents.word_files.matching import WordFiles
from unet.documents.words import PageImage, PageWords, WordSource
from unet.errors import InputError
from unet.parallel import usable_cpus
from unet.settings import Data

logger = logging.getLogger(__name__)

TEXT_LAYER, AUTO, NONE = "pdf", "auto", "none"
ENGINES = (RAPIDOCR, TESSERACT)
NAMED_SOURCES = (*ENGINES, TEXT_LAYER, AUTO)


def named_source(name: str, settings: Data, cache: Path | None = None, threads: int = 1) -> WordSource:
    """One of NAMED_SOURCES."""
    if name == TEXT_LAYER:
        return read_text_layer
    if name == AUTO:
        return _TextLayerElseOcr(settings, cache, threads)
    if name == RAPIDOCR and _names_language(settings):
        logger.warning("RapidOCR has one model for all its languages, so '%s' is not used.", settings.ocr_language)
    return Ocr(Tesseract(settings) if name == TESSERACT else RapidOcr(threads), cache)


def choose_words(ocr: str | Path | None, pages: Sequence[Page], settings: Data) -> WordSource:
    """The source that --ocr names. By default: text layers, else the OCR that the run's `settings` name."""
    if ocr is None:
        ocr = AUTO if settings.ocr in (*ENGINES, AUTO) else TEXT_LAYER
        if ocr == TEXT_LAYER and not any(page.dpi for page in pages):
            raise InputError(
                "This model learned from words, images hold none, and it was trained with no OCR that can be run. "
                f"Pass --ocr {RAPIDOCR}, --ocr {TESSERACT}, or --ocr with files of words. "
                f"With --ocr {NONE} you get masks and found boxes, but no fields."
            )
    if ocr in NAMED_SOURCES:
        return named_source(str(ocr), settings, threads=max(1, usable_cpus() // len(pages)))
    path = Path(ocr).expanduser()
    if not ocr or not path.exists():
        raise InputError(
            f"--ocr is '{ocr}', which is no file or folder. "
            f"Name files of words, or one of {', '.join(NAMED_SOURCES)} and {NONE}."
        )
    return WordFiles(path.resolve(), {page.path for page in pages})


class _TextLayerElseOcr:
    """A missing engine matters only to the pages that need it."""

    def __init__(self, settings: Data, cache: Path | None, threads: int) -> None:
        self._ocr: WordSource | None = None
        engine = settings.ocr
        if is_free := engine not in ENGINES:
            engine = RAPIDOCR if find_spec(RAPIDOCR) and not _names_language(settings) else TESSERACT
        try:
            self._ocr = named_source(str(engine), settings, cache, threads)
        except InputError as error:
            self._fault = f"{error} For RapidOCR instead: {INSTALL_RAPIDOCR}" if is_free else str(error)

    def __call__(self, page: PageImage) -> PageWords:
        try:
            return read_text_layer(page)
        except NoTextLayerError:
            if self._ocr is None:
                raise InputError(f"{page}: needs OCR. {self._fault}") from None
            return self._ocr(page)


def _names_language(settings: Data) -> bool:
    return settings.ocr_language != Data.ocr_language
