"""Continuing a run from its checkpoint, if nothing that matters has changed."""

from pathlib import Path

from pydantic import TypeAdapter

from unet.errors import InputError
from unet.training.checkpoints import Checkpoint
from unet.training.guard import Adjustments
from unet.training.history import History

# Changing one of these changes what the stored weights, optimizer state or best score mean.
FIXED_SETTINGS = (
    "Experiment.seed",
    "UNet.encoder",
    "UNet.output_stride",
    "Data.image_size",
    "Optimizer.name",
    "Optimizer.freeze_encoder",
    "Trainer.monitor",
)
_SPEC_SOURCES = {
    "mask_classes": "the mask classes or Criterion.segmentation_weight",
    "box_classes": "the box classes or Criterion.box_weight",
    "finds_boxes": "Criterion.detection_weight",
    "preprocessing": "the image size, crops or intensity range",
    "reads_text": "whether boxes have text",
    "text_unit": "whether boxes are words or entities",
}


def refuse_changes(saved: Checkpoint, current: Checkpoint, path: Path) -> None:
    changes = [
        f"{name} was {saved['settings'][name]!r} and is now {current['settings'][name]!r}"
        for name in FIXED_SETTINGS
        if saved["settings"][name] != current["settings"][name]
    ]
    changes = changes or _data_changes(saved["digests"], current["digests"])
    changes = changes or [
        f"{source} changed" for key, source in _SPEC_SOURCES.items() if saved["spec"][key] != current["spec"][key]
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


def resumed_history(last: Checkpoint, steps_per_epoch: int) -> History:
    """With another batch size or number of GPUs, the run goes on from the same point of the same epoch."""
    history = History(**last["history"])
    history.step = history.step * steps_per_epoch // history.steps_per_epoch
    history.steps_per_epoch = steps_per_epoch
    return history


def _data_changes(saved: dict[str, dict[str, str]], current: dict[str, dict[str, str]]) -> list[str]:
    changes = []
    for split, before in saved.items():
        now = current[split]
        edited = {sample for sample in before.keys() & now.keys() if before[sample] != now[sample]}
        for verb, ids in (("gained", now.keys() - before), ("lost", before.keys() - now), ("has changes in", edited)):
            if ids:
                more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
                changes.append(f"the data's {split} split {verb} {', '.join(sorted(ids)[:3])}{more}")
    return changes
