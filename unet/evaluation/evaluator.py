"""Scores a model on a split: validation during training, and `unet evaluate`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unet.evaluation.metrics import Metrics
from unet.evaluation.previews import preview_prediction, preview_truth
from unet.inference.engine import Engine, Result
from unet.inference.tiling import PreparedImage, TileBatch, batch_tiles, images_ahead
from unet.model.criterion import TERMS, JointCriterion
from unet.model.network import JointUNet
from unet.parallel import map_ahead
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.records import IGNORE, Mask, Record, Sample
from unet.structures.scores import Scores
from unet.structures.spec import ModelSpec
from unet.tasks.finder.decoding import CONTEXT_SCORE

KEPT_BYTES = 2**30
_PIXELS_AT_ONCE = 2**22

Example = tuple[Sample, Prediction]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    loss_terms: Tensor | None
    examples: list[Example]  # small uint8 RGB previews, with labels at the same size
    finite: bool  # False: the model gave a NaN or an infinity, and the scores mean nothing


@dataclass
class Measurement:
    """What one rank counted. It pickles, and holds no tensors."""

    metrics: Metrics
    losses: NDArray[np.float64] | None = None  # sums, totals
    examples: list[Example] = field(default_factory=list)
    finite: bool = True


class Truth(NamedTuple):
    record: Record
    mask: Mask | None  # at the original size


class Evaluator:
    """Each rank measures its share of `records`. `gather` turns a list into the list of all ranks' items.

    The first `kept_bytes` of prepared batches stay in memory for the next run, and the rest stream.
    The records' labels index the class tables of `spec`, which begin with the model's.
    """

    def __init__(
        self,
        records: Sequence[Record],
        load: Callable[[Record], Sample],
        spec: ModelSpec,
        device: torch.device,
        gather: Callable[[list[Measurement]], list[Measurement]] = list,
        rank: int = 0,
        world_size: int = 1,
        kept_bytes: int = KEPT_BYTES,
    ) -> None:
        self._records = list(records[rank::world_size])
        self._load, self._spec, self._device, self._gather = load, spec, device, gather
        self._kept_count = int((np.cumsum([self._bytes(record) for record in self._records]) <= kept_bytes).sum())
        self._kept: dict[tuple[int, bool], list[TileBatch]] = {}
        self._previews: dict[str, Sample] = {}

    def run(
        self, model: JointUNet, batch_size: int, criterion: JointCriterion | None = None, examples: int = 0
    ) -> Evaluation:
        return self.summarise(self.measure(model, batch_size, criterion, examples))

    @torch.inference_mode()
    def measure(
        self, model: JointUNet, batch_size: int, criterion: JointCriterion | None = None, examples: int = 0
    ) -> Measurement:
        """This rank's part, with no communication. After an error it can simply be called again."""
        measurement = Measurement(Metrics(self._spec.mask_classes, self._spec.box_classes))
        losses = torch.zeros(2, len(TERMS), device=self._device)
        shown = {record.id for record in self._records[:: max(len(self._records) // max(examples, 1), 1)][:examples]}
        engine = Engine(model, self._device)
        for tile_batch in self._batches(
            model, batch_size, with_masks=criterion is not None and bool(model.spec.mask_classes)
        ):
            step = engine.step(tile_batch)
            if criterion is not None:
                losses += torch.stack([criterion.sums(step.outputs, step.batch), criterion.totals(step.batch)])
            for result in step.finished:
                measurement.finite &= result.finite
                self._count(result, measurement.metrics)
                if result.scene.source.record.id in shown:
                    measurement.examples.append(self._example(result))
            del step  # or two batches of outputs would be on the device at once
        if criterion is not None:
            measurement.losses = losses.cpu().numpy().astype(np.float64)
            measurement.finite &= bool(np.isfinite(measurement.losses).all())
        return measurement

    def summarise(self, measurement: Measurement) -> Evaluation:
        """Every rank must call it, and all get the same scores. The examples are the rank's own."""
        parts = self._gather([replace(measurement, examples=[])])
        metrics = Metrics(self._spec.mask_classes, self._spec.box_classes)
        for part in parts:
            metrics.merge(part.metrics)
        scores = metrics.scores()
        loss_terms = None
        if measurement.losses is not None:
            sums, totals = np.sum([part.losses for part in parts if part.losses is not None], 0)
            loss_terms = torch.from_numpy(sums / totals.clip(min=1)).float()
        threshold = scores.score_threshold or CONTEXT_SCORE
        examples = [(truth, shown.confident(threshold)) for truth, shown in measurement.examples]
        return Evaluation(scores, loss_terms, examples, all(part.finite for part in parts))

    def each_image(self, model: JointUNet, batch_size: int, detail: MaskDetail) -> Iterator[tuple[Result, Metrics]]:
        """Each image's result with its own metrics. `result.scene.source` is its `Truth`."""
        for result in Engine(model, self._device, detail=detail).results(
            self._batches(model, batch_size, with_masks=False)
        ):
            metrics = Metrics(self._spec.mask_classes, self._spec.box_classes)
            self._count(result, metrics)
            yield result, metrics

    def _batches(self, model: JointUNet, batch_size: int, with_masks: bool) -> Iterator[TileBatch]:
        def prepare(records: Iterable[Record]) -> Iterator[TileBatch]:
            scenes = map_ahead(self._scene, records, images_ahead(self._spec.preprocessing, batch_size))
            return batch_tiles(scenes, model, batch_size, with_masks)

        if (batch_size, with_masks) not in self._kept:
            self._kept.clear()
            self._kept[batch_size, with_masks] = list(prepare(self._records[: self._kept_count]))
        yield from self._kept[batch_size, with_masks]
        yield from prepare(self._records[self._kept_count :])

    def _scene(self, record: Record) -> PreparedImage:
        sample, size = self._load(record), (record.height, record.width)
        mask = None
        if record.mask is not None and self._spec.mask_classes:
            mask = sample.mask if sample.mask is not None and sample.mask.shape == size else record.mask.render(*size)
        return PreparedImage.of(sample, size, record.boxes, self._spec.preprocessing, Truth(record, mask))

    def _bytes(self, record: Record) -> int:
        """Roughly: the scaled image and mask, their tiles, and the true mask."""
        preprocessing = self._spec.preprocessing
        scaled = np.maximum(preprocessing.scaled_size(record.height, record.width), preprocessing.canvas).prod()
        per_pixel = (preprocessing.channels * preprocessing.bits // 8 + 1) * (3 if preprocessing.tiled else 2)
        return int(scaled) * per_pixel + record.height * record.width * (record.mask is not None)

    def _count(self, result: Result, metrics: Metrics) -> None:
        record, true_mask = result.scene.source
        metrics.add(record, result.without_mask)
        if true_mask is not None and result.mask is not None:
            metrics.pixel_counts += _count_on_device(true_mask, result.mask, len(metrics.mask_classes))

    def _example(self, result: Result) -> Example:
        sample = result.scene.sample
        if sample.id not in self._previews:
            self._previews[sample.id] = preview_truth(sample, self._spec.preprocessing)
        return self._previews[sample.id], preview_prediction(result.prediction(), result.scene)


def _count_on_device(truth: Mask, predicted: Tensor, classes: int) -> NDArray[np.int64]:
    """As `metrics.count_confusions`, where a GPU takes a tenth of the time."""
    parts = torch.tensor(truth, device=predicted.device).flatten(), predicted.flatten()
    counts = sum(
        torch.bincount(torch.add(guess, true.int(), alpha=classes), minlength=(IGNORE + 1) * classes)
        for true, guess in zip(*(part.split(_PIXELS_AT_ONCE) for part in parts), strict=True)
    )
    return torch.as_tensor(counts).view(-1, classes)[:classes].cpu().numpy()
