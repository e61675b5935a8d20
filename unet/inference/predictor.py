"""A trained model, ready to use from Python."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from unet.documents.confidence import Calibration
from unet.documents.document import Document
from unet.documents.extraction import Extractor
from unet.documents.own_words import OwnWords, Word
from unet.documents.pages import Page, find_pages
from unet.documents.pdf import DEFAULT_DPI
from unet.documents.sources import AUTO, NONE, choose_words
from unet.documents.turn import Turn
from unet.documents.words import NO_WORDS, WordSource, check_boxes
from unet.errors import InputError
from unet.imaging.canvas import resize_image
from unet.imaging.images import alpha_of, pixels_from_pil
from unet.inference.engine import Engine
from unet.inference.entities import NO_ENTITIES, entities_of
from unet.inference.given_boxes import boxes_at_size, refuse_other_unit
from unet.inference.objects import cleaned
from unet.inference.tiling import TileBatch, batch_tiles, default_batch_size
from unet.inference.turned_pages import turned_back
from unet.model.network import JointUNet
from unet.parallel import map_ahead, usable_cpus
from unet.settings import Data
from unet.structures.boxes import OCR_CONFIDENCE, Boxes
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import Pixels, Sample, TextUnit
from unet.structures.tiles import PreparedImage

logger = logging.getLogger(__name__)

_ILLEGIBLE = 0.5  # the mean confidence of a page's words


class PageSource(NamedTuple):
    """What comes back with the prediction of a page."""

    page: Page
    size: Size
    pixels: Pixels | None = None  # if they were kept


class _Turned(NamedTuple):
    source: Any
    turn: Turn


@dataclass(frozen=True)
class Options:
    threshold: float | None = None  # None: the one that was best on validation
    probabilities: bool = False
    min_confidence: float = 0.0
    min_area: int = 0

    def __post_init__(self) -> None:
        for name, value in {"threshold": self.threshold, "min_confidence": self.min_confidence}.items():
            if not 0 <= (value or 0) <= 1:
                raise InputError(f"`{name}` is {value}, but must be a probability, from 0 to 1.")

    @property
    def detail(self) -> MaskDetail:
        if self.probabilities:
            return MaskDetail.PROBABILITIES
        return MaskDetail.CONFIDENCE if self.min_confidence else MaskDetail.CLASSES


class Predictor:
    def __init__(
        self,
        model: JointUNet,
        score_threshold: float,
        device: torch.device,
        data: Data | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self._data = data or Data()  # for the OCR's settings
        self.model, self.spec = model.to(device).eval(), model.spec
        self.extractor = Extractor(self.spec, calibration)
        self.score_threshold, self.device = score_threshold, device
        self.batch_size = default_batch_size(self.spec.preprocessing, device)
        self.finds_boxes = "found_boxes" in model.output_axes
        self.why_no_words = NO_WORDS if self.spec.text_unit == "words" else NO_ENTITIES  # on a page
        self._alpha = alpha_of(self.spec.preprocessing.channels, self._data.alpha)
        self._warned_of_depth = False

    def predict(
        self,
        image: str | os.PathLike[str] | Image.Image | ArrayLike,
        boxes: ArrayLike | None = None,
        texts: Sequence[str] | None = None,
        *,
        boxes_are: TextUnit | None = None,
        threshold: float | None = None,
        probabilities: bool = False,
        min_confidence: float = 0.0,
        min_area: int = 0,
    ) -> Prediction:
        """What the model sees in one image, at the image's own size.

        An array is height x width (x RGB), uint8 or uint16. `boxes` are rows of (left, top, right, bottom) in pixels
        to classify, with one of `texts` each. Mask regions below `min_confidence` or `min_area` become background.
        A model that learned from words takes boxes only with `boxes_are="words"`.
        """
        options = Options(threshold, probabilities, min_confidence, min_area)
        if boxes is not None:
            refuse_other_unit(self.spec.text_unit, boxes_are, "this call", 'boxes_are="words"')
        given = _given_boxes(boxes, texts)
        if given and self.spec.text_unit == "words" and texts is None:
            raise InputError("This model learned from words, and needs their text. Pass `texts` with the boxes.")
        prepared = self.prepare("the image", self._pixels(image), given)
        [(_, prediction)] = self.run(self.batches([prepared]), options)
        return cleaned(prediction, min_confidence, min_area)

    def predict_pages(
        self,
        path: str | os.PathLike[str],
        *,
        ocr: str | Path | None = None,
        ocr_language: str | None = None,
        dpi: int = DEFAULT_DPI,
        words: Iterable[Word] | None = None,
    ) -> Iterator[Prediction]:
        """Each page of a PDF, a TIFF or an image, in order. The keywords are the options of `unet predict`.

        `words` are your own, in place of an OCR's: dicts of `text`, `box`, and optionally `confidence` and `page`.
        """
        pages = _pages_of_file(path, dpi)
        if words is not None and ocr is not None:
            raise InputError("`words` and `ocr` both give the words. Pass one of them.")
        source = self.word_source(pages, ocr, ocr_language) if words is None else OwnWords(words, len(pages))
        for prepared in map_ahead(lambda page: self.prepare_page(page, source), pages, usable_cpus()):
            [(_, prediction)] = self.run(self.batches([prepared]), Options())
            yield prediction

    def read_fields(
        self,
        path: str | os.PathLike[str],
        *,
        ocr: str | Path | None = None,
        ocr_language: str | None = None,
        dpi: int = DEFAULT_DPI,
        words: Iterable[Word] | None = None,
    ) -> Document:
        """The fields on all the pages of one file. A page without words is a reason to review it."""
        if ocr is None and words is None and self.spec.text_unit == "entities":
            ocr = AUTO
        pages, errors = [], []
        predictions = self.predict_pages(path, ocr=ocr, ocr_language=ocr_language, dpi=dpi, words=words)
        for number, page in enumerate(predictions, 1):
            if page.given is None:
                raise InputError(f"Fields are made of words, and ocr='{NONE}' gives none. Name a source of words.")
            if page.given.boxes:
                pages.append(self.extractor.page(page.given, page.links, number))
            else:
                errors.append(f"{path}, page {number}: {self.why_no_words}")
                logger.warning("%s", errors[-1])
        return self.extractor.document(pages, errors)

    def word_source(self, pages: Sequence[Page], ocr: str | Path | None, language: str | None) -> WordSource | None:
        """None if no words are wanted. A model of entities reads them only when it is asked to."""
        if ocr == NONE or (ocr is None and self.spec.text_unit == "entities"):
            return None
        self._require_word_reader()
        # Data.straighten is about training: whatever the model saw then, it is best at upright pages.
        settings = replace(self._data, ocr_language=language or self._data.ocr_language, straighten=True)
        return choose_words(ocr, pages, settings)

    def prepare_page(
        self, page: Page, words: WordSource | None, threshold: float | None = None, kept_bytes: int = 0
    ) -> PreparedImage:
        """With `words`, the model sees the page upright. For a model of entities, `threshold` picks their boxes.

        A PDF's page is slow to draw, so its pixels stay with it if they fit in `kept_bytes`.
        """
        image = page.open(self._alpha)
        is_kept = image.is_pdf and image.pixels.nbytes <= kept_bytes
        name, source = str(page), PageSource(page, image.size, image.pixels if is_kept else None)
        if words is None:
            return self.prepare(name, image.pixels, boxes_at_size(page, image.size), source)
        self._require_word_reader()
        given, turn = words(image)
        if given and given.extras[OCR_CONFIDENCE].mean() < _ILLEGIBLE:
            logger.warning("%s: the OCR doubts most of its words. The page may be faint, or another way up.", page)
        pixels = turn.image(image.pixels)
        if self.spec.text_unit == "entities" and given:
            [(_, seen)] = self.run(self.batches([self.prepare(name, pixels, None)]), Options(threshold))
            found = seen.confident(0).found
            assert found is not None
            given = entities_of(found, given)
        return self.prepare(name, pixels, given, _Turned(source, turn))

    def prepare(self, name: str, pixels: Pixels, given: Boxes | None, source: Any = None) -> PreparedImage:
        """The part of the work that threads can share."""
        size, preprocessing = (pixels.shape[0], pixels.shape[1]), self.spec.preprocessing
        self._check_pixels(name, pixels)
        if given is not None:
            self.require_box_reader()
            check_boxes(name, given, size)
        return PreparedImage.of(Sample(name, resize_image(pixels, preprocessing)), size, given, preprocessing, source)

    def batches(self, images: Iterable[PreparedImage]) -> Iterator[TileBatch]:
        return batch_tiles(images, self.model, self.batch_size)

    def run(self, batches: Iterable[TileBatch], options: Options) -> Iterator[tuple[Any, Prediction]]:
        """Each image's source with its prediction, in the order that they finish, before `cleaned`."""
        threshold = self.score_threshold if options.threshold is None else options.threshold
        # Without a finder, the mask's regions are the objects, and their confidence is their score.
        detail = options.detail if self.finds_boxes else max(options.detail, MaskDetail.CONFIDENCE)
        engine = Engine(self.model, self.device, threshold, detail)
        for result in engine.results(batches):
            source, prediction = result.image.source, result.prediction()
            if isinstance(source, _Turned):
                source, prediction = source.source, turned_back(prediction, source.turn)
            yield source, prediction

    def require_box_reader(self) -> None:
        if not any(task.reads_boxes for task in self.model.tasks):
            raise InputError(
                "This model cannot classify boxes: it was trained without box labels or with "
                "Criterion.box_weight = 0. Leave the boxes out, or use another run."
            )

    def _require_word_reader(self) -> None:
        self.require_box_reader()
        if self.spec.text_unit == "entities" and not self.finds_boxes:
            raise InputError(
                "This model learned from whole entities and cannot find them, so it would misread single words. "
                "Give entities with --boxes, or train a model with Data.ocr = 'auto'."
            )

    def _check_pixels(self, name: str, pixels: Pixels) -> None:
        """Grey and colour convert into each other, but bands and depth that are missing cannot be made up."""
        channels, bits = self.spec.preprocessing.channels, self.spec.preprocessing.bits
        if channels > max(pixels.shape[2], 3):
            raise InputError(f"{name}: has {pixels.shape[2]} of the {channels} channels that this model needs.")
        if (pixels.itemsize > 1) != (bits > 8) and not self._warned_of_depth:
            self._warned_of_depth = True
            logger.warning(
                "%s has %d bits, and the model was trained on %d. Such images are converted over their full range; "
                "check that the overlays look like the training images.",
                *(name, 8 * pixels.itemsize, bits),
            )

    def _pixels(self, image: Any) -> Pixels:
        if isinstance(image, str | os.PathLike):
            first, *others = _pages_of_file(image, DEFAULT_DPI)
            if others:
                raise InputError(f"{first.path}: has {first.count} pages. Use predict_pages or read_fields.")
            return first.load(self._alpha)
        if isinstance(image, Image.Image):
            if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
                raise InputError("The image has several pages. Use predict_pages, or image.copy() for its current one.")
            return pixels_from_pil(image, self._alpha)
        array = np.asarray(image)
        pixels = np.atleast_3d(array)
        has_channels_last = pixels.shape[2] <= max(self.spec.preprocessing.channels, 4)
        if (
            array.dtype not in (np.uint8, np.uint16)
            or array.ndim not in (2, 3)
            or not array.size
            or not has_channels_last
        ):
            raise InputError(
                f"The image is a {array.dtype} array of shape {array.shape}. "
                "Pass height x width x channels in RGB order, as uint8 (0 to 255) or uint16."
            )
        if pixels.dtype == np.uint8 and pixels.shape[2] == 4 and self.spec.preprocessing.channels < 4:
            return pixels_from_pil(Image.fromarray(pixels), self._alpha)  # the fourth channel is alpha
        return np.ascontiguousarray(pixels)


def _pages_of_file(path: str | os.PathLike[str], dpi: int) -> list[Page]:
    if Path(path).expanduser().is_dir():
        raise InputError(f"{path}: is a folder. Name one file.")
    return find_pages([Path(path)], dpi)


def _given_boxes(boxes: ArrayLike | None, texts: Sequence[str] | None) -> Boxes | None:
    if boxes is None and texts is None:
        return None
    try:
        corners = np.asarray(() if boxes is None else boxes, np.float32)
    except (TypeError, ValueError):
        corners = np.zeros(1, np.float32)
    if corners.size and (corners.ndim != 2 or corners.shape[1] != 4):
        raise InputError("`boxes` must be rows of four numbers: [(left, top, right, bottom), ...].")
    if texts is not None and (
        isinstance(texts, str) or len(texts) != len(corners) or not all(isinstance(text, str) for text in texts)
    ):
        raise InputError(f"`texts` must hold one string for each of the {len(corners)} boxes. Use '' for no text.")
    return Boxes.of(corners, texts=() if texts is None else texts)
