"""From a page to an image that is ready for the model. It needs no model, so any thread or process can do it."""

import logging
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

from unet.documents.pages import Page
from unet.documents.turn import Turn
from unet.documents.words import WordSource, check_boxes
from unet.errors import InputError
from unet.imaging.canvas import resize_image
from unet.imaging.raster import MAX_PIXELS, Alpha
from unet.inference.entities import entities_of
from unet.inference.given_boxes import boxes_at_size
from unet.inference.objects import objects_of
from unet.inference.options import Options
from unet.inference.scale_check import ScaleCheck
from unet.structures.boxes import OCR_CONFIDENCE, Boxes
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Pixels, Sample, TextUnit
from unet.structures.tiles import PreparedImage

logger = logging.getLogger(__name__)

_CLEAR_REGION = 0.8  # the mean confidence at which a mask's region counts as an object
_ILLEGIBLE = 0.5  # the mean confidence of a page's words


class Host(Protocol):
    """Whoever has the model."""

    def predictions(self, images: Sequence[PreparedImage], options: Options) -> list[Prediction]:
        """In the images' order, before `turned_back`, `cleaned` and `outlined`."""

    def claim(self, key: Hashable, times: int = 1) -> bool:
        """True only the first `times` for each key, whoever asks."""


class PreparedPage(NamedTuple):
    page: Page
    pixels: Pixels  # as the page lies
    turn: Turn | None  # from those to `image`
    image: PreparedImage


@dataclass(frozen=True)
class Preparer:
    preprocessing: Preprocessing
    alpha: Alpha | None
    text_unit: TextUnit
    reads_boxes: bool
    finds_boxes: bool
    scale_check: ScaleCheck

    def prepare_page(
        self, host: Host, page: Page, words: WordSource | None = None, threshold: float | None = None
    ) -> PreparedPage:
        """With `words`, the model sees the page upright. For a model of entities, `threshold` picks their boxes."""
        name, opened = str(page), page.open(self.alpha)
        if words is None:
            image = self.prepare(host, name, opened.pixels, boxes_at_size(page, opened.size))
            return PreparedPage(page, opened.pixels, None, image)
        self.require_word_reader()
        given, turn = words(opened)
        if given and given.extras[OCR_CONFIDENCE].mean() < _ILLEGIBLE:
            logger.warning("%s: the OCR doubts most of its words. The page may be faint, or another way up.", page)
        pixels = turn.image(opened.pixels)
        if self.text_unit == "entities" and given:
            [prediction] = host.predictions([self.prepare(host, name, pixels, None)], Options(threshold))
            found = prediction.confident(0).found
            assert found is not None
            given = entities_of(found, given)
        return PreparedPage(page, opened.pixels, turn, self.prepare(host, name, pixels, given))

    def prepare(self, host: Host, name: str, pixels: Pixels, given: Boxes | None) -> PreparedImage:
        self._check_pixels(host, name, pixels)
        if given is not None:
            self.require_box_reader()
            check_boxes(name, given, (pixels.shape[0], pixels.shape[1]))
        image = _scaled(name, pixels, self.preprocessing, given)
        if given is None and not self.preprocessing.tiled:
            self.scale_check.check(image, pixels, partial(self._count_objects, host, name), host.claim)
        return image

    def require_box_reader(self) -> None:
        if not self.reads_boxes:
            raise InputError(
                "This model cannot classify boxes: it was trained without box labels or with "
                "Criterion.box_weight = 0. Leave the boxes out, or use another run."
            )

    def require_word_reader(self) -> None:
        self.require_box_reader()
        if self.text_unit == "entities" and not self.finds_boxes:
            raise InputError(
                "This model learned from whole entities and cannot find them, so it would misread single words. "
                "Give entities with --boxes, or train a model with Data.ocr = 'auto'."
            )

    def _check_pixels(self, host: Host, name: str, pixels: Pixels) -> None:
        """Grey and colour convert into each other, but bands and depth that are missing cannot be made up."""
        channels, bits = self.preprocessing.channels, self.preprocessing.bits
        if channels > max(pixels.shape[2], 3):
            raise InputError(f"{name}: has {pixels.shape[2]} of the {channels} channels that this model needs.")
        if (pixels.itemsize > 1) != (bits > 8) and host.claim("depth warning"):
            logger.warning(
                "%s has %d bits, and the model was trained on %d. Such images are converted over their full range; "
                "check that the overlays look like the training images.",
                *(name, 8 * pixels.itemsize, bits),
            )

    def _count_objects(self, host: Host, name: str, pixels: Pixels, preprocessing: Preprocessing) -> int:
        image = _scaled(name, pixels, preprocessing)
        image = replace(image, size=image.grid.size)  # a mask at the original size would cost more than the model
        objects, _ = objects_of(host.predictions([image], Options())[0])
        return 0 if objects is None else len(objects.above(0 if self.finds_boxes else _CLEAR_REGION).scores)


def _scaled(name: str, pixels: Pixels, preprocessing: Preprocessing, given: Boxes | None = None) -> PreparedImage:
    size = pixels.shape[0], pixels.shape[1]
    if math.prod(preprocessing.scaled_size(*size)) > MAX_PIXELS:
        raise InputError(f"{name}: would be scaled to over {MAX_PIXELS:,} pixels. Lower --tile-scale, or cut it.")
    return PreparedImage.of(Sample(name, resize_image(pixels, preprocessing)), size, given, preprocessing)


def or_error[T](work: Callable[[], T]) -> T | InputError:
    try:
        return work()
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the pixels
