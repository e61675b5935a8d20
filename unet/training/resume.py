"""Continuing a run from its checkpoint, if nothing that matters has changed."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from unet import tasks
from unet.config import load_config, settings_of
from unet.errors import InputError
from unet.model.checkpoints import Checkpoint, read_checkpoint, spec_of
from unet.settings import Config
from unet.training.guard import Adjustments
from unet.training.history import History
from unet.training.run_folder import RunFolder
from unet.training.run_plan import Schedule

logger = logging.getLogger(__name__)

# Changing one of these changes what the stored weights, optimizer state or best score mean.
FIXED_SETTINGS = (
    "Experiment.seed",
    "UNet.encoder",
    "UNet.text_encoder",
    "UNet.fine_tune_text",
    "UNet.output_stride",
    "Data.image_size",
    "Data.valid_fraction",
    "Data.group_by",
    "Optimizer.name",
    "Optimizer.factory",
    "Optimizer.freeze_encoder",
    "Trainer.monitor",
)
_SPEC_SOURCES = {
    "mask_classes": "the mask classes",
    "box_classes": "the box classes",
    "preprocessing": "the image size, crops or intensity range",
    "reads_text": "whether boxes have text",
    "text_encoder_width": "UNet.text_encoder",
    "foundation": "UNet.foundation",
    "trained_mirrored": "whether Augmentation.mirror is 'none'",
    "text_unit": "whether boxes are words or entities",
}


def resumed_config(
    folder: RunFolder,
    files: Sequence[str | Path],
    params: Sequence[str],
    data: str | Path | Sequence[str | Path] | None,
) -> Config:
    """The run's saved settings under the caller's. A file that only states a default undoes nothing."""
    if not folder.config.is_file():
        return load_config(files, params, data)
    merged = settings_of(load_config(files, params, data, folder.config))
    if not folder.has_learnt() and (data or files) and (own := load_config(files, params, data)).data.path:
        return own  # nothing was learnt yet, so all is planned anew
    saved, defaults = settings_of(load_config(stored=folder.config)), settings_of(Config())
    kept = {name: value for name, value in saved.items() if name in merged and merged[name] == defaults[name] != value}
    config = load_config(files, [*(f"{name} = {kept[name]!r}" for name in kept), *params], data, folder.config)
    for name, value in settings_of(config).items():
        if name in kept and value == kept[name] and defaults[name] is not None:
            logger.warning("Keeping the run's %s = %r. To change it on resuming, use --gin-param.", name, value)
    return config


def read_for_resuming(path: Path) -> Checkpoint:
    try:
        checkpoint = read_checkpoint(path)
    except InputError as error:
        raise InputError(
            f"Cannot resume: {error} If it is damaged, restore it, or start anew with the other checkpoint as "
            "Experiment.init_from."
        ) from error
    key, meaning = ("metrics", "validation scores") if path.name == "best.pt" else ("training", "optimizer state")
    if key not in checkpoint:
        raise InputError(
            f"Cannot resume: {path} holds no {meaning}, so another checkpoint was copied over it. Restore it, or "
            f"start a new run from it: another --run-dir, with Experiment.init_from = {path.as_posix()!r}."
        )
    return checkpoint


def log_changes(saved: Checkpoint, current: Checkpoint) -> None:
    for change in _setting_changes(saved, current, sorted(saved["settings"].keys() & current["settings"].keys())):
        logger.info("On resuming, %s.", change)


def _setting_changes(saved: Checkpoint, current: Checkpoint, names: Sequence[str]) -> list[str]:
    """Compared as text, where True is not 1. A setting that is code is not stored."""
    shown = [{name: repr(value) for name, value in each["settings"].items()} for each in (saved, current)]
    pairs = {name: [each.get(name, "your own code") for each in shown] for name in names}
    return [f"{name} was {before} and is now {now}" for name, (before, now) in pairs.items() if before != now]


def refuse_changes(saved: Checkpoint, current: Checkpoint, path: Path) -> None:
    changes = _setting_changes(saved, current, FIXED_SETTINGS)
    changes = changes or _data_changes(saved["digests"], current["digests"], "changes")
    before, now = spec_of(saved), spec_of(current)
    heads = set(before.heads) ^ set(now.heads)
    changes = changes or [f"Criterion.{task.weight_setting} changed" for task in tasks.TASKS if task.name in heads]
    changes = changes or _data_changes(saved.get("link_digests", {}), current.get("link_digests", {}), "other links")
    changes = changes or [
        f"{source} changed" for key, source in _SPEC_SOURCES.items() if getattr(before, key) != getattr(now, key)
    ]
    if changes:
        raise InputError(
            f"Cannot resume from {path}: {'; '.join(changes)}. Undo that, or start a new run from this one: "
            f"another --run-dir, with Experiment.init_from = {path.parent.as_posix()!r}."
        )


def stored_adjustments(stored: object) -> Adjustments:
    return TypeAdapter(Adjustments).validate_python(stored)


def resumed_adjustments(last: Checkpoint, current: Checkpoint, planned: Adjustments, device: str) -> Adjustments:
    """A recovery holds while the device and the settings that called for it do."""

    def same(prefix: str) -> bool:
        names = [name for name in current["settings"] if name.startswith(prefix)]
        return last["device"] == device and all(last["settings"].get(n) == current["settings"][n] for n in names)

    saved = stored_adjustments(last["adjustments"])
    sizes = saved if same("Data.batch_size") else planned
    precision = saved.precision if same("Precision.") else planned.precision
    return Adjustments(sizes.micro_batch, sizes.validation_batch, precision, saved.recoveries)


def resumed_history(last: Checkpoint, schedule: Schedule) -> History:
    """With another batch size or number of GPUs, the run goes on from the same point of the same epoch."""
    history = History(**last["history"])
    if (begun := math.ceil(history.step / history.steps_per_epoch)) > schedule.epochs:
        raise InputError(f"Trainer.epochs = {schedule.epochs}, but the run has reached epoch {begun}. Set it higher.")
    history.step = history.step * schedule.steps_per_epoch // history.steps_per_epoch
    history.steps_per_epoch = schedule.steps_per_epoch
    return history


def _data_changes(saved: dict[str, dict[str, str]], current: dict[str, dict[str, str]], edit: str) -> list[str]:
    changes = []
    for split, before in saved.items():
        now = current[split]
        edited = {sample for sample in before.keys() & now.keys() if before[sample] != now[sample]}
        for verb, ids in (("gained", now.keys() - before), ("lost", before.keys() - now), (f"has {edit} in", edited)):
            if ids:
                more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
                changes.append(f"the data's {split} split {verb} {', '.join(sorted(ids)[:3])}{more}")
    return changes
