"""A trained model, ready to use from Python."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, starmap
from operator import call
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from unet.documents.document import Document, Origin
from unet.documents.own_words import OwnWords, Word
from unet.documents.pages import Page
from unet.documents.pdf import DEFAULT_DPI
from unet.documents.sources import AUTO, NONE
from unet.documents.turn import Turn
from unet.documents.words import WordSource
from unet.errors import InputError
from unet.inference.driver import Driver, gathered, overlaps
from unet.inference.given_boxes import refuse_other_unit
from unet.inference.inputs import Input, Inputs
from unet.inference.joining import Answer
from unet.inference.objects import cleaned, outlined
from unet.inference.options import Options
from unet.inference.pipeline import Pipeline
from unet.inference.preparation import or_error
from unet.inference.tiling import TileBatch, images_ahead, in_groups
from unet.inference.turned_pages import turned_back
from unet.parallel import map_ahead, usable_cpus
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction
from unet.structures.records import TextUnit
from unet.structures.tiles import PreparedImage

logger = logging.getLogger(__name__)

_OUTLINING_THREADS = 3  # more only compete for the GIL, and keep OpenCV's threads spinning
_NEEDS_BOXES = "This model only classifies what it is given. Use read_fields, or pass `boxes` to predict."


class Predictor(Pipeline):
    """Threads may share one: no call changes what another gives."""

    def predict(
        self,
        image: Input,
        boxes: ArrayLike | None = None,
        texts: Sequence[str] | None = None,
        *,
        boxes_are: TextUnit | None = None,
        threshold: float | None = None,
        probabilities: bool = False,
        min_confidence: float = 0.0,
        min_area: int = 0,
        tile_scale: float | None = None,
    ) -> Prediction:
        """What the model sees in one image, at the image's own size.

        It is a path, a file's bytes, a binary stream, a PIL image, or height x width (x RGB) of uint8 or uint16.
        `boxes` are rows of (left, top, right, bottom) in pixels to classify, with one of `texts` each.
        Mask regions below `min_confidence` or `min_area` become background.
        A model that learned from words takes boxes only with `boxes_are="words"`.
        """
        options = Options(threshold, probabilities, min_confidence, min_area)
        if boxes is not None:
            refuse_other_unit(self.spec.text_unit, boxes_are, "this call", 'boxes_are="words"')
        elif self.needs_boxes:
            logger.warning("The prediction is empty. %s", _NEEDS_BOXES)
        given = _given_boxes(boxes, texts)
        if given and self.spec.text_unit == "words" and texts is None:
            raise InputError("This model learned from words, and needs their text. Pass `texts` with the boxes.")
        page = self._sole_page(image)
        preparer = self.tiled(tile_scale).preparer
        [prediction] = self.predictions([preparer.prepare(self, str(page), page.load(preparer.alpha), given)], options)
        return cleaned(outlined(prediction), min_confidence, min_area)

    def predict_many(
        self,
        images: Iterable[Input],
        *,
        threshold: float | None = None,
        probabilities: bool = False,
        min_confidence: float = 0.0,
        min_area: int = 0,
        tile_scale: float | None = None,
    ) -> Iterator[Prediction]:
        """`predict` for each image, in order and in batches. It reads only a few batches ahead of its results."""
        options = Options(threshold, probabilities, min_confidence, min_area)
        if self.needs_boxes:
            raise InputError(_NEEDS_BOXES)
        return self.tiled(tile_scale)._predict_in_order(self._inputs.each_of(images), options)

    def predict_pages(
        self,
        path: Input,
        *,
        ocr: str | Path | None = None,
        ocr_language: str | None = None,
        dpi: int = DEFAULT_DPI,
        words: Iterable[Word] | None = None,
        tile_scale: float | None = None,
    ) -> Iterator[Prediction]:
        """Each page of a PDF, a TIFF or an image, in order. The keywords are the options of `unet predict`.

        `words` are your own, in place of an OCR's: dicts of `text`, `box`, and optionally `confidence` and `page`.
        """
        return _or_raise(self.tiled(tile_scale)._each_page(*self._open(path, ocr, ocr_language, dpi, words)))

    def read_fields(
        self,
        path: Input,
        *,
        ocr: str | Path | None = None,
        ocr_language: str | None = None,
        dpi: int = DEFAULT_DPI,
        words: Iterable[Word] | None = None,
        tile_scale: float | None = None,
    ) -> Document:
        """The fields on all the pages of one file. A page that has no words, or fails, is among its `errors`.

        It raises if all the pages fail, or if one does with your own `words`.
        """
        if ocr is None and words is None and self.spec.text_unit == "entities":
            ocr = AUTO
        pages, source = self._open(path, ocr, ocr_language, dpi, words)
        if source is None:
            raise InputError(f"Fields are made of words, and ocr='{NONE}' gives none. Name a source of words.")
        read, errors, failures = [], [], 0
        for page, result in zip(pages, self.tiled(tile_scale)._each_page(pages, source), strict=True):
            if isinstance(result, InputError):
                failures += 1
                errors.append(str(result))
                if words is not None or failures == len(pages):
                    raise InputError(errors[0])
            elif result.given is not None and result.given.boxes:
                read.append(self.extractor.page(result.given, result.links, page.number))
            else:
                errors.append(f"{page}: {self.why_no_words}")
        for error in errors:
            logger.warning("%s", error)
        file = os.fspath(path) if isinstance(path, str | os.PathLike) else None
        return replace(self.extractor.document(read, errors), origin=Origin(file, len(pages), pages[0].dpi))

    @property
    def _inputs(self) -> Inputs:
        return Inputs(self.preprocessing.channels, self.preparer.alpha)

    def _sole_page(self, image: Input, name: str | None = None) -> Page:
        if photo := self._inputs.photo_at(image):
            return photo
        first, *others = self._inputs.pages(image, name=name)
        if others:
            cure = ", or image.copy() for its current one" if isinstance(image, Image.Image) else ""
            raise InputError(f"{first.path}: has {first.count} pages. Use predict_pages or read_fields{cure}.")
        return first

    def _open(
        self, file: Input, ocr: str | Path | None, language: str | None, dpi: int, words: Iterable[Word] | None
    ) -> tuple[list[Page], WordSource | None]:
        pages = self._inputs.pages(file, dpi)
        if words is not None and ocr is not None:
            raise InputError("`words` and `ocr` both give the words. Pass one of them.")
        return pages, self.word_source(pages, ocr, language) if words is None else OwnWords(words, len(pages))

    def _each_page(self, pages: Sequence[Page], words: WordSource | None) -> Iterator[Prediction | InputError]:
        def prepare(page: Page) -> tuple[Turn | None, PreparedImage] | InputError:
            return or_error(lambda: self.preparer.prepare_page(self, page, words)[2:])

        def image_of(each: tuple[Turn | None, PreparedImage] | InputError) -> PreparedImage | None:
            return None if isinstance(each, InputError) else each[1]

        ahead = max(usable_cpus(), images_ahead(self.preprocessing, self.batch_size) // 2)
        for group in in_groups(map_ahead(prepare, pages, ahead), self.batch_size, image_of):
            predictions = iter(self.predictions(list(filter(None, map(image_of, group))), Options()))
            for each in group:
                yield each if isinstance(each, InputError) else outlined(turned_back(next(predictions), each[0]))

    def _predict_in_order(self, images: Iterator[Input], options: Options) -> Iterator[Prediction]:
        """`images` are drawn in the caller's thread. An error comes in its turn, after the results before it."""

        def pages() -> Iterator[Page | Input]:
            """Only a path can wait for another thread: the caller may close a stream, or fill a buffer again."""
            for index, image in enumerate(images):
                yield image if isinstance(image, str | os.PathLike) else self._sole_page(image, f"images[{index}]")

        def prepare(each: Page | Input) -> PreparedImage:
            return self.preparer.prepare_page(self, each if isinstance(each, Page) else self._sole_page(each)).image

        def batched(group: list[PreparedImage]) -> tuple[list[PreparedImage], list[TileBatch]]:
            return group, list(self.batches(group))

        def submitted(group: list[PreparedImage], batches: list[TileBatch]) -> Callable[[], list[Prediction]]:
            merging = [driver.submit(engine, batch) for batch in batches]
            return lambda: list(map(Answer.completed, gathered(group, merging), group))

        ahead = images_ahead(self.preprocessing, self.batch_size)
        prepared = _or_raise(map_ahead(lambda each: or_error(partial(prepare, each)), pages(), ahead))
        groups = map_ahead(batched, in_groups(prepared, self.batch_size, lambda image: image), 2)
        with closing(Driver()) as driver:
            engine = self.engine(options)
            merged = map_ahead(call, starmap(submitted, groups), 2 if overlaps(self.device) else 1)
            predictions: Iterator[Prediction] = chain.from_iterable(merged)
            if self.outlines_objects:
                predictions = map_ahead(outlined, predictions, 2 * self.batch_size, _OUTLINING_THREADS)
            for prediction in predictions:
                yield cleaned(prediction, options.min_confidence, options.min_area)


def _or_raise[T](results: Iterable[T | InputError]) -> Iterator[T]:
    for result in results:
        if isinstance(result, InputError):
            raise result
        yield result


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
