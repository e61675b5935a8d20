"""The steps from a page to its prediction, which the commands and the Python interface put together."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from unet.documents.confidence import Calibration
from unet.documents.extraction import Extractor
from unet.documents.pages import Page
from unet.documents.sources import NONE, choose_words
from unet.documents.turn import Turn
from unet.documents.words import NO_WORDS, WordSource, check_boxes
from unet.errors import InputError
from unet.imaging.canvas import resize_image
from unet.imaging.images import alpha_of
from unet.imaging.raster import MAX_PIXELS
from unet.inference.engine import Engine, in_turns
from unet.inference.entities import NO_ENTITIES, entities_of
from unet.inference.given_boxes import boxes_at_size
from unet.inference.objects import objects_of, outlined
from unet.inference.runner import Runner
from unet.inference.scale_check import ScaleCheck
from unet.inference.tiling import TileBatch, batch_tiles, default_batch_size
from unet.inference.turned_pages import turned_back
from unet.model.network import JointUNet
from unet.parallel import map_ahead
from unet.settings import Data
from unet.structures.boxes import OCR_CONFIDENCE, Boxes
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Pixels, Sample
from unet.structures.tiles import PreparedImage

logger = logging.getLogger(__name__)

MAX_TILE_SCALE = 16
_CLEAR_REGION = 0.8  # the mean confidence at which a mask's region counts as an object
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
            if not isinstance(value or 0, Real) or not 0 <= (value or 0) <= 1:
                raise InputError(f"`{name}` is {value!r}, but must be a probability, from 0 to 1.")
        if not isinstance(self.min_area, Real):
            raise InputError(f"`min_area` is {self.min_area!r}, but must be a number of pixels.")

    @property
    def detail(self) -> MaskDetail:
        if self.probabilities:
            return MaskDetail.PROBABILITIES
        return MaskDetail.CONFIDENCE if self.min_confidence else MaskDetail.CLASSES


class Pipeline:
    """Threads may share one: no call changes what another gives."""

    def __init__(
        self,
        model: JointUNet,
        score_threshold: float,
        device: torch.device,
        data: Data | None = None,
        calibration: Calibration | None = None,
        training_sizes: Sequence[Size] = (),
    ) -> None:
        self._data = data or Data()  # for the OCR's settings
        self.model, self.spec = model.to(device).eval(), model.spec
        self._runner = Runner(self.model, device, graphs=True)
        self.extractor = Extractor(self.spec, calibration)
        self.score_threshold, self.device = score_threshold, device
        self.batch_size = default_batch_size(self.spec.preprocessing, device)
        self.finds_boxes = "found_boxes" in model.output_axes
        self.why_no_words = NO_WORDS if self.spec.text_unit == "words" else NO_ENTITIES  # on a page
        self._alpha = alpha_of(self.spec.preprocessing.channels, self._data.alpha)
        self.preprocessing = self.spec.preprocessing  # but see `tiled`
        self._scale_check = ScaleCheck(self.preprocessing, training_sizes)
        self._warned_of: set[str] = set()  # shared with its copies
        if model.text_encoder and device.type != "cpu":
            model.encode_texts(["Total"])  # moves it to the device, before threads can race to

    def tiled(self, scale: float | None) -> Self:
        """The same model, for images that it scales by `scale` and cuts into tiles. None changes nothing."""
        if scale is None:
            return self
        if not isinstance(scale, Real) or not 0 < scale <= MAX_TILE_SCALE:
            raise InputError(f"The tile scale is {scale!r}, but must be above 0 and at most {MAX_TILE_SCALE}.")
        tiled = copy(self)
        tiled.preprocessing = replace(self.preprocessing, fit=None, tile_scale=float(scale))
        return tiled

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

        The pixels stay with it if they fit in `kept_bytes`, which saves decoding them again.
        """
        image = page.open(self._alpha)
        is_kept = image.pixels.nbytes <= kept_bytes
        name, source = str(page), PageSource(page, image.size, image.pixels if is_kept else None)
        if words is None:
            return self.prepare(name, image.pixels, boxes_at_size(page, image.size), source)
        self._require_word_reader()
        given, turn = words(image)
        if given and given.extras[OCR_CONFIDENCE].mean() < _ILLEGIBLE:
            logger.warning("%s: the OCR doubts most of its words. The page may be faint, or another way up.", page)
        pixels = turn.image(image.pixels)
        if self.spec.text_unit == "entities" and given:
            found = self._predict_one(self.prepare(name, pixels, None), Options(threshold)).confident(0).found
            assert found is not None
            given = entities_of(found, given)
        return self.prepare(name, pixels, given, _Turned(source, turn))

    def try_page(
        self, page: Page, words: WordSource | None = None, threshold: float | None = None, kept_bytes: int = 0
    ) -> PreparedImage | InputError:
        """`prepare_page`, but an error is returned."""
        return or_error(partial(self.prepare_page, page, words, threshold, kept_bytes))

    def prepare(self, name: str, pixels: Pixels, given: Boxes | None, source: Any = None) -> PreparedImage:
        """The part of the work that threads can share."""
        self._check_pixels(name, pixels)
        if given is not None:
            self.require_box_reader()
            check_boxes(name, given, (pixels.shape[0], pixels.shape[1]))
        elif not self.preprocessing.tiled:
            self._scale_check.check(name, pixels, partial(self._count_objects, name))
        return self._scaled(name, pixels, self.preprocessing, given, source)

    def batches(self, images: Iterable[PreparedImage]) -> Iterator[TileBatch]:
        return batch_tiles(images, self.model, self.batch_size, pinned=self.device.type == "cuda")

    def run(self, batches: Iterable[TileBatch], options: Options) -> Iterator[tuple[Any, Prediction]]:
        """Each image's source with its prediction, in the order that they finish, before `cleaned`."""
        # Without a finder, the mask's regions are the objects, and their confidence is their score.
        detail = options.detail if self.finds_boxes else max(options.detail, MaskDetail.CONFIDENCE)
        engine = Engine(self._runner, self.threshold_for(options), detail)
        for batch in batches:
            finished = ((result.image.source, result.prediction()) for result in engine.results([batch]))
            for source, prediction in in_turns(finished, self.device):
                if isinstance(source, _Turned):
                    source, prediction = source.source, turned_back(prediction, source.turn)
                yield source, prediction

    def threshold_for(self, options: Options) -> float:
        return self.score_threshold if options.threshold is None else options.threshold

    @property
    def needs_boxes(self) -> bool:
        """Whether it has nothing to say about an image alone."""
        return not (self.finds_boxes or self.spec.mask_classes)

    @property
    def outlines_objects(self) -> bool:
        return "object_bases" in self.model.output_axes

    def outlining(self, results: Iterator[tuple[Any, Prediction]]) -> Iterator[tuple[Any, Prediction]]:
        """The results of `run`, with their objects' masks worked out on threads while the model goes on."""
        if not self.outlines_objects:
            return results
        return map_ahead(lambda result: (result[0], outlined(result[1])), results, 2 * self.batch_size)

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
        if (pixels.itemsize > 1) != (bits > 8) and "depth" not in self._warned_of:
            self._warned_of.add("depth")
            logger.warning(
                "%s has %d bits, and the model was trained on %d. Such images are converted over their full range; "
                "check that the overlays look like the training images.",
                *(name, 8 * pixels.itemsize, bits),
            )

    def _predict_one(self, image: PreparedImage, options: Options) -> Prediction:
        [(_, prediction)] = self.run(self.batches([image]), options)
        return outlined(prediction)

    def _scaled(
        self, name: str, pixels: Pixels, preprocessing: Preprocessing, given: Boxes | None = None, source: Any = None
    ) -> PreparedImage:
        size = pixels.shape[0], pixels.shape[1]
        if math.prod(preprocessing.scaled_size(*size)) > MAX_PIXELS:
            raise InputError(f"{name}: would be scaled to over {MAX_PIXELS:,} pixels. Lower --tile-scale, or cut it.")
        return PreparedImage.of(Sample(name, resize_image(pixels, preprocessing)), size, given, preprocessing, source)

    def _count_objects(self, name: str, pixels: Pixels, preprocessing: Preprocessing) -> int:
        image = self._scaled(name, pixels, preprocessing)
        image = replace(image, size=image.grid.size)  # a mask at the original size would cost more than the model
        objects, _ = objects_of(self._predict_one(image, Options()))
        return 0 if objects is None else len(objects.above(0 if self.finds_boxes else _CLEAR_REGION).scores)


def or_error[T](work: Callable[[], T]) -> T | InputError:
    try:
        return work()
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the pixels
