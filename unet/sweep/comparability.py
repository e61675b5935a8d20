"""Refuses a search whose trials could not be compared with each other."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields

from unet.config import settings_of
from unet.errors import InputError
from unet.settings import Config, Criterion, Data

# These change how the model sees an image. Metrics are computed at the original size, but the loss is not.
VIEW_SETTINGS = {f"Data.{name}" for name in ("image_size", "crops", "crop_scale", "intensity_range", "detail_gain")}
_LOADER_SETTINGS = {"Data.batch_size", "Data.workers", "Data.cache_gigabytes", "Data.cache_dir"}
_SPLIT_SETTINGS = {f"Data.{field.name}" for field in fields(Data)} - VIEW_SETTINGS - _LOADER_SETTINGS
_LOSS_SETTINGS = {
    *(f"Criterion.{field.name}" for field in fields(Criterion)),
    *("Data.image_size", "Data.crops", "Data.crop_scale"),
    "UNet.output_stride",  # the planned mask_sample_stride follows it
}
# What a head's absence changes or removes. Without the classifier, ap counts boxes of any class.
_OF_LINKS = ("score", "field_f1", "link_f1", "row_f1", "value_accuracy")
_METRICS_OF_HEAD = {
    "link_weight": _OF_LINKS,
    "box_weight": (*_OF_LINKS, "box_accuracy", "box_macro_f1", "ap", "ap50", "mask_ap", "mask_ap50"),
    "segmentation_weight": ("score", "miou", "foreground_miou"),
    "detection_weight": ("score", "ap", "ap50", "mask_ap", "mask_ap50"),
    "instance_weight": ("score", "mask_ap", "mask_ap50"),
}
_FIXED = {
    "Trainer.monitor": "trials are ranked by it",
    "Experiment.device": "the sweep places the trials",
    **dict.fromkeys(_SPLIT_SETTINGS, "it would change the images or labels that trials are scored on"),
}


def refuse_incomparable(names: Collection[str], variants: Sequence[Config]) -> None:
    """Raises if sweeping `names` changes what trials are scored on. `variants` show what a swept macro changes."""
    plain = [settings_of(config) for config in variants]
    varied = {*names, *(name for name in plain[0] if any(each.get(name) != plain[0][name] for each in plain))}
    for name in sorted(varied):
        if reason := _FIXED.get(name):
            raise InputError(f"{name} cannot be swept: {reason}. Take it out of Sweep.space.")
    monitor = variants[0].trainer.monitor
    if monitor == "loss":
        _refuse_rescaled_loss(varied, variants[0])
    for weight, metrics in _METRICS_OF_HEAD.items():
        if monitor in metrics and len({getattr(config.criterion, weight) > 0 for config in variants}) > 1:
            raise InputError(
                f"Sweep.space lets Criterion.{weight} be 0, which removes that head and so changes what {monitor!r} "
                "measures. Keep the weight above 0, or set Trainer.monitor to a metric of another head."
            )


def _refuse_rescaled_loss(varied: set[str], config: Config) -> None:
    suspects = varied & _LOSS_SETTINGS
    if config.criterion.box_loss or config.criterion.segmentation_loss:  # any of the user's own names may feed it
        suspects |= {name for name in varied - settings_of(Config()).keys() if not name.startswith("A.")}
    if suspects:
        raise InputError(
            f"Trials cannot be ranked by loss while {min(suspects)} is swept, because it rescales the loss. "
            "Set Trainer.monitor to 'score' or a metric, or take that setting out of Sweep.space."
        )


def split_fingerprint(digests: Mapping[str, Mapping[str, str]]) -> str:
    """A hash of the images and labels in each split. `digests` is by split, then by sample id."""
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()
