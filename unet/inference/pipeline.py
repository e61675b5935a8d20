"""A model with all that the commands and the Python interface need to predict with it."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Self

import torch

from unet.documents.confidence import Calibration
from unet.documents.extraction import Extractor
from unet.documents.pages import Page
from unet.documents.sources import NONE, choose_words
from unet.documents.words import NO_WORDS, WordSource
from unet.errors import InputError
from unet.imaging.images import alpha_of
from unet.inference.driver import run_batch
from unet.inference.engine import Engine
from unet.inference.entities import NO_ENTITIES
from unet.inference.joining import Answer
from unet.inference.options import Options
from unet.inference.preparation import Preparer
from unet.inference.runner import Runner
from unet.inference.scale_check import ScaleCheck
from unet.inference.tiling import TileBatch, batch_tiles, default_batch_size
from unet.model.network import JointUNet
from unet.settings import Data
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.tiles import PreparedImage

MAX_TILE_SCALE = 16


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
        preprocessing = self.spec.preprocessing
        self.preparer = Preparer(
            preprocessing,
            alpha_of(preprocessing.channels, self._data.alpha),
            self.spec.text_unit,
            any(task.reads_boxes for task in model.tasks),
            self.finds_boxes,
            ScaleCheck(preprocessing, training_sizes),
        )
        self._claims: dict[Hashable, object] = {}  # shared with its copies
        if model.text_encoder and device.type != "cpu":
            model.encode_texts(["Total"])  # moves it to the device, before threads can race to

    def tiled(self, scale: float | None) -> Self:
        """The same model, for images that it scales by `scale` and cuts into tiles. None changes nothing."""
        if scale is None:
            return self
        if not isinstance(scale, Real) or not 0 < scale <= MAX_TILE_SCALE:
            raise InputError(f"The tile scale is {scale!r}, but must be above 0 and at most {MAX_TILE_SCALE}.")
        tiled = copy(self)
        preprocessing = replace(self.preprocessing, fit=None, tile_scale=float(scale))
        tiled.preparer = replace(self.preparer, preprocessing=preprocessing)
        return tiled

    def word_source(self, pages: Sequence[Page], ocr: str | Path | None, language: str | None) -> WordSource | None:
        """None if no words are wanted. A model of entities reads them only when it is asked to."""
        if ocr == NONE or (ocr is None and self.spec.text_unit == "entities"):
            return None
        self.preparer.require_word_reader()
        # Data.straighten is about training: whatever the model saw then, it is best at upright pages.
        settings = replace(self._data, ocr_language=language or self._data.ocr_language, straighten=True)
        return choose_words(ocr, pages, settings)

    def predictions(self, images: Sequence[PreparedImage], options: Options) -> list[Prediction]:
        """This and `claim` make it a `Host`."""
        engine, finished = self.engine(options), dict[PreparedImage, Answer]()
        for batch in self.batches(images):
            finished |= run_batch(engine, batch)
        return [finished[image].completed(image) for image in images]

    def claim(self, key: Hashable, times: int = 1) -> bool:
        ticket = object()  # setdefault needs no lock, which could not be pickled
        return any(self._claims.setdefault((key, turn), ticket) is ticket for turn in range(times))

    def batches(self, images: Iterable[PreparedImage]) -> Iterator[TileBatch]:
        return batch_tiles(images, self.model, self.batch_size, for_gpu=self.device.type == "cuda")

    def engine(self, options: Options) -> Engine:
        # Without a finder, the mask's regions are the objects, and their confidence is their score.
        detail = options.detail if self.finds_boxes else max(options.detail, MaskDetail.CONFIDENCE)
        return Engine(self._runner, self.threshold_for(options), detail)

    def threshold_for(self, options: Options) -> float:
        return self.score_threshold if options.threshold is None else options.threshold

    @property
    def needs_boxes(self) -> bool:
        """Whether it has nothing to say about an image alone."""
        return not (self.finds_boxes or self.spec.mask_classes)

    @property
    def outlines_objects(self) -> bool:
        return "object_bases" in self.model.output_axes

    @property
    def preprocessing(self) -> Preprocessing:
        """The model's own, unless it is `tiled`."""
        return self.preparer.preprocessing
