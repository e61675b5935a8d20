"""Fills in the training settings that the user left at None, from the data and the device, never from a clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unet import tasks
from unet.errors import InputError
from unet.loading.data_plan import DataPlan
from unet.model.checkpoints import spec_of
from unet.model.encoder import DEFAULT_ENCODER, has_own_kernels, uses_batchnorm
from unet.model.fine_tuning import read_start
from unet.model.foundation import DEFAULT_FOUNDATION
from unet.settings import Config
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Dataset, Record
from unet.structures.spec import ModelSpec
from unet.structures.text_rows import TextCoder, count_tokens

LEARNING_RATES = {"adamw": 2e-3, "adam": 2e-3, "sgd": 2e-2}
WEIGHT_DECAYS = {"adamw": 0.05, "adam": 0.0, "sgd": 1e-4}
LONG_RUN_DROPOUT = 0.15
PLANNED_PATIENCE = 10
PATIENCE_STARTS = 0.6  # of the schedule, when planned: scores level off at a high rate, then rise as it decays
# Compiling costs up to 100 s and saves over a third of each step, which repays it from about this many pixels.
_PIXELS_WORTH_COMPILING = 6e10


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    validate_every: int
    patience: int
    patience_from: int  # the first epoch that counts against it
    compile: bool

    def validates(self, epoch: int) -> bool:
        return epoch % self.validate_every == 0 or epoch == self.epochs

    def describe(self) -> str:
        return (
            f"Schedule: {self.epochs} epochs of {self.steps_per_epoch} steps, validating every {self.validate_every}, "
            f"patience {self.patience}" + (f" from epoch {self.patience_from}" if self.patience_from > 1 else "")
        )


def plan_model(config: Config, dataset: Dataset, plan: DataPlan) -> ModelSpec:
    """A head exists when the training split has its labels and its loss has a weight."""
    chosen = [task for task in tasks.TASKS if task.weight(config.criterion) > 0 and task.has_labels(dataset, "train")]
    chosen = [task for task in chosen if task.builds_on in (None, *(each.name for each in chosen))]
    if not chosen:
        weights = ", ".join(f"Criterion.{task.weight_setting}" for task in tasks.TASKS)
        raise InputError(
            "There is nothing to train: no head has both labels in the training split and a weight above 0. "
            f"Check {weights}, and run `unet check` on the data."
        )
    spec = ModelSpec(
        encoder=config.unet.encoder or DEFAULT_ENCODER,
        foundation=_plan_foundation(config, plan),
        output_stride=config.unet.output_stride,
        preprocessing=plan.preprocessing,
        heads=tuple(task.name for task in chosen),
        text_unit=dataset.text_unit,
        max_detections=plan.max_detections,
        trained_mirrored=plan.augmentation.mirror != "none",
        field_types=config.fields.types or {},
        field_rows=config.fields.rows or {},
    )
    for task in chosen:
        spec = task.specify(spec, dataset)
    _check_measurable(config.trainer.monitor, spec, dataset)
    return spec


def plan_tokens_per_box(records: Sequence[Record], encode: TextCoder) -> int:
    """Enough for three pages in four. On the others, the longest texts lose their ends."""
    means = [count_tokens(encode(record.boxes.texts)).mean() for record in records if record.boxes]
    return max(math.ceil(np.percentile(means, 75)), 2)


def score_parts(spec: ModelSpec, dataset: Dataset) -> tuple[str, ...]:
    """The metrics whose mean is `score`: the heads' headlines that the validation labels can measure."""
    measurable = _measurable(spec, dataset)
    return tuple(
        name for task in tasks.TASKS if task.name in spec.heads for name in task.headlines if name in measurable
    )


def check_monitor(monitor: str) -> None:
    """Before any data is read."""
    names = ["score", "loss", *(name for task in tasks.TASKS for name in task.metrics)]
    if monitor not in names:
        raise InputError(f"Trainer.monitor = {monitor!r} is not valid. It should be {', '.join(map(repr, names))}.")


def plan_schedule(
    config: Config, plan: DataPlan, spec: ModelSpec, steps_per_epoch: int, valid: Sequence[Record], device: str
) -> Schedule:
    trainer = config.trainer
    if device == "cuda":
        # Masks of pages take longest to learn.
        wanted_epochs, most_steps = (150, 8000) if spec.mask_classes and spec.reads_text else (75, 4000)
        steps = min(max(wanted_epochs * steps_per_epoch, 1500), max(most_steps, 30 * steps_per_epoch))
    else:
        # Frozen features make a step a third dearer, and need fewer.
        steps = max(300, 15 * steps_per_epoch) * 3 // (4 if spec.foundation else 3)
    epochs = trainer.epochs or math.ceil(steps / steps_per_epoch)
    # Validation should take a tenth of the time. Its cost is counted in training samples.
    cost = (4 if device == "cuda" else 0.6) * _canvases(valid, plan.preprocessing)
    affordable = math.ceil(10 * cost / plan.samples_per_epoch)
    # A short run improves to its end, so three validations suffice to choose its model.
    validate_every = min(max(affordable, epochs // 30, 1), math.ceil(epochs / 3))
    pixels = epochs * plan.samples_per_epoch * math.prod(plan.preprocessing.canvas)
    return Schedule(
        epochs,
        steps_per_epoch,
        validate_every=trainer.validate_every or validate_every,
        patience=trainer.patience or PLANNED_PATIENCE,
        patience_from=1 if trainer.patience else math.ceil(PATIENCE_STARTS * epochs),
        compile=_or(trainer.compile, device == "cuda" and _repays_compiling(spec, pixels)),
    )


def resolve_settings(config: Config, plan: DataPlan, spec: ModelSpec, schedule: Schedule) -> Config:
    """`config` with all that was planned from the data filled in. Choices for the device stay open."""
    optimizer = config.optimizer
    rate = optimizer.learning_rate or LEARNING_RATES[optimizer.name]
    pretrained = _or(config.unet.pretrained, config.data.path is not None and not config.experiment.init_from)
    encoder_rate = optimizer.encoder_learning_rate
    # BatchNorm absorbs large steps. Without it, as in ConvNeXt, the full rate wipes out what the encoder has learnt.
    if not encoder_rate and (pretrained or config.experiment.init_from) and not uses_batchnorm(spec.encoder):
        encoder_rate = rate / 10
    # Every third pixel is plenty for our own loss, except where the labels are only a few pixels wide.
    fine_masks = plan.preprocessing.tiled or config.unet.output_stride < 4 or config.criterion.segmentation_loss
    # Only a long run has the time to learn its images by heart. In a short one, dropout just slows the learning.
    is_long = schedule.epochs >= 30 and schedule.epochs * schedule.steps_per_epoch >= 1000
    dropout = _or(config.unet.dropout, LONG_RUN_DROPOUT if is_long else 0.0)
    return replace(
        config,
        data=plan.resolved_data(config.data),
        augmentation=plan.augmentation,
        unet=replace(
            config.unet,
            encoder=spec.encoder,
            foundation=spec.foundation or False,
            pretrained=pretrained,
            dropout=dropout,
            max_detections=plan.max_detections,
        ),
        criterion=replace(
            config.criterion, mask_sample_stride=config.criterion.mask_sample_stride or (1 if fine_masks else 3)
        ),
        optimizer=replace(
            optimizer,
            learning_rate=rate,
            encoder_learning_rate=encoder_rate,
            weight_decay=_or(optimizer.weight_decay, WEIGHT_DECAYS[optimizer.name]),
        ),
        trainer=replace(config.trainer, epochs=schedule.epochs, validate_every=schedule.validate_every),
    )


def _plan_foundation(config: Config, plan: DataPlan) -> str:
    """Frozen features know the things of the world. They add nothing on print, or on one kind of view under a lens."""
    settings = config.unet
    if settings.foundation is not None:
        return DEFAULT_FOUNDATION if settings.foundation is True else settings.foundation or ""
    if config.experiment.init_from:
        return spec_of(read_start(config.experiment.init_from)).foundation
    if settings.foundation_weights:
        return DEFAULT_FOUNDATION
    if config.data.path is None or settings.encoder or settings.pretrained not in (None, True):
        return ""
    return DEFAULT_FOUNDATION if plan.shows_scenes else ""


def _repays_compiling(spec: ModelSpec, pixels: int) -> bool:
    """Where the encoder has our own kernels, it saves 2% at best, and with large boxes it costs 10%."""
    return pixels >= _PIXELS_WORTH_COMPILING and not has_own_kernels(spec.encoder, spec.output_stride)


def _canvases(records: Sequence[Record], preprocessing: Preprocessing) -> float:
    """Roughly how many forward passes of one canvas it takes to cover `records`."""
    areas = (math.prod(preprocessing.scaled_size(record.height, record.width)) for record in records)
    return sum(max(1, area / math.prod(preprocessing.canvas)) for area in areas)


def _or[Value](bound: Value | None, planned: Value) -> Value:
    return planned if bound is None else bound


def _measurable(spec: ModelSpec, dataset: Dataset) -> list[str]:
    chosen = (task for task in tasks.TASKS if task.name in spec.heads)
    return [name for task in chosen for name in task.measurable(spec, dataset, "valid")]


def _check_measurable(monitor: str, spec: ModelSpec, dataset: Dataset) -> None:
    usable = _measurable(spec, dataset)
    if score_parts(spec, dataset):
        usable.append("score")
    if any(task.has_labels(dataset, "valid") for task in tasks.TASKS if task.name in spec.heads):
        usable.append("loss")
    if monitor not in usable:
        others = f"Set Trainer.monitor to one of {', '.join(map(repr, usable))}, or label" if usable else "Label"
        raise InputError(
            f"Trainer.monitor = {monitor!r} cannot be computed from this model's heads and the validation labels. "
            f"{others} more validation images (see Data.valid_fraction)."
        )
