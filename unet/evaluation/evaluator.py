"""Scores a model on a split: validation during training, and `unet evaluate`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from unet.evaluation.metrics import Metrics
from unet.evaluation.previews import preview_prediction, preview_truth
from unet.inference.driver import overlaps
from unet.inference.engine import Engine, Result
from unet.inference.runner import Decoded, Runner
from unet.inference.tiling import TileBatch, batch_tiles, images_ahead
from unet.model.criterion import JointCriterion, loss_terms
from unet.model.network import JointUNet
from unet.parallel import map_ahead
from unet.structures.prediction import CONFIDENT_SCORE, MaskDetail, Prediction
from unet.structures.records import Record, Sample, Truth
from unet.structures.scores import Scores
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage

KEPT_BYTES = 2**30
_SCORED_AT_ONCE = 4  # images, each by a thread, while the device goes on

Example = tuple[Sample, Prediction]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    losses: dict[str, float]  # by term; empty without a criterion
    examples: list[Example]  # small uint8 RGB previews, with labels at the same size
    finite: bool  # False: the model gave a NaN or an infinity, and the scores mean nothing


@dataclass
class Measurement:
    """What one rank counted. It pickles, and holds no tensors."""

    metrics: Metrics
    loss_names: tuple[str, ...]
    losses: NDArray[np.float32]  # 2 x terms: sums, totals
    examples: list[Example] = field(default_factory=list)
    finite: bool = True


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

    @torch.inference_mode()
    def measure(
        self, model: JointUNet, batch_size: int, criterion: JointCriterion | None = None, examples: int = 0
    ) -> Measurement:
        """This rank's part, with no communication. After an error it can simply be called again."""
        names = criterion.names if criterion else ()
        metrics, losses = Metrics(model.tasks, self._spec), torch.zeros(2, len(names), device=self._device)
        spacing = max(len(self._records) // max(examples, 1), 1)
        shown = {record.id for record in self._records[::spacing][:examples]}
        engine, previews, finite = Engine(Runner(model, self._device)), [], []

        def results() -> Iterator[Result]:
            for tile_batch in self._batches(model, batch_size, with_targets=criterion is not None):
                step = engine.step(tile_batch)
                finite.append(step.finite)
                if criterion is not None:
                    losses.add_(_loss_sums(criterion, step.decoded))
                yield from step.finished
                del step  # or two batches of outputs would be on the device at once

        def score(result: Result) -> tuple[Metrics, list[Example]]:
            own = Metrics(model.tasks, self._spec)
            own.add(result.image.source, result.on_device)
            return own, [self._example(result)] if result.image.source.id in shown else []

        scoring = map_ahead(score, results(), _SCORED_AT_ONCE) if overlaps(self._device) else map(score, results())
        for own, example in scoring:
            metrics.merge(own)
            previews += example
        finite.append(bool(losses.isfinite().all()))
        return Measurement(metrics, names, losses.cpu().numpy(), previews, all(finite))

    def summarise(self, measurement: Measurement) -> Evaluation:
        """Every rank must call it, and all get the same scores. The examples are the rank's own."""
        parts = self._gather([replace(measurement, examples=[])])
        metrics = deepcopy(parts[0].metrics)
        for part in parts[1:]:
            metrics.merge(part.metrics)
        scores = metrics.scores()
        terms = loss_terms(*torch.from_numpy(np.sum([part.losses for part in parts], 0)))
        losses = dict(zip(measurement.loss_names, terms.tolist(), strict=True))
        threshold = scores.score_threshold or CONFIDENT_SCORE
        examples = [(truth, shown.confident(threshold)) for truth, shown in measurement.examples]
        return Evaluation(scores, losses, examples, all(part.finite for part in parts))

    def results(self, model: JointUNet, batch_size: int, detail: MaskDetail) -> Iterator[Result]:
        """Each image's result. `result.image.source` is its `Truth`."""
        engine = Engine(Runner(model, self._device), detail=detail)
        return engine.results(self._batches(model, batch_size, with_targets=False))

    def _batches(self, model: JointUNet, batch_size: int, with_targets: bool) -> Iterator[TileBatch]:
        def prepare(records: Iterable[Record]) -> Iterator[TileBatch]:
            images = map_ahead(self._prepare, records, images_ahead(self._spec.preprocessing, batch_size))
            return batch_tiles(images, model, batch_size, with_targets)

        if (batch_size, with_targets) not in self._kept:
            self._kept.clear()
            self._kept[batch_size, with_targets] = list(prepare(self._records[: self._kept_count]))
        yield from self._kept[batch_size, with_targets]
        yield from prepare(self._records[self._kept_count :])

    def _prepare(self, record: Record) -> PreparedImage:
        sample, size = self._load(record), (record.height, record.width)
        return PreparedImage.of(sample, size, record.boxes, self._spec.preprocessing, Truth.of(record, sample.mask))

    def _bytes(self, record: Record) -> int:
        """Roughly: the scaled image and mask, their tiles, and the true mask."""
        preprocessing = self._spec.preprocessing
        scaled = np.maximum(preprocessing.scaled_size(record.height, record.width), preprocessing.canvas).prod()
        per_pixel = (preprocessing.channels * preprocessing.bits // 8 + 1) * (3 if preprocessing.tiled else 2)
        return int(scaled) * per_pixel + record.height * record.width * (record.mask is not None)

    def _example(self, result: Result) -> Example:
        sample = result.image.sample
        if sample.id not in self._previews:
            self._previews[sample.id] = preview_truth(sample, self._spec.preprocessing)
        return self._previews[sample.id], preview_prediction(result.prediction(), result.image)


def _loss_sums(criterion: JointCriterion, decoded: Decoded) -> torch.Tensor:
    assert decoded.batch is not None and decoded.outputs is not None
    return torch.stack([criterion.sums(decoded.outputs.heads, decoded.batch), criterion.totals(decoded.batch)])
