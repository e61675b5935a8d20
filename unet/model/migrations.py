"""Brings a checkpoint of any released format to today's, one version at a time."""

from collections.abc import Callable
from typing import Any

from unet.stored_settings import FORMER_VALUES, upgrade_settings

Checkpoint = dict[str, Any]


def _name_the_heads(checkpoint: Checkpoint) -> None:
    """Format 4 lists a model's heads, and goes by their names."""
    spec = checkpoint["spec"]
    present = {"masks": spec["mask_classes"], "finder": spec.pop("finds_boxes"), "classifier": spec["box_classes"]}
    spec["heads"] = tuple(name for name in present if present[name])
    spec["text_encoder_width"] = spec.pop("meaning_width")
    _rename_weights(
        checkpoint,
        {
            "classifier.looks.": "heads.classifier.roi_features.",
            "classifier.looks_norm.": "heads.classifier.roi_norm.",
            "classifier.text.meaning.": "heads.classifier.text.encoded.",
            "classifier.": "heads.classifier.",
            "finder.": "heads.finder.",
            "mask_head.": "heads.masks.",
        },
    )
    if history := checkpoint.get("history"):
        names = ("box", "segmentation", "detection")
        history["epoch_losses"] = [dict(zip(names, terms, strict=True)) for terms in history["epoch_losses"]]


# By the format that each reads.
MIGRATIONS: dict[int, Callable[[Checkpoint], None]] = {3: _name_the_heads}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(checkpoint: Checkpoint) -> Checkpoint:
    for version in range(checkpoint["format_version"], FORMAT_VERSION):
        MIGRATIONS[version](checkpoint)
    data = upgrade_settings(FORMER_VALUES | {f"Data.{name}": value for name, value in checkpoint["data"].items()})
    return checkpoint | {
        "format_version": FORMAT_VERSION,
        "data": {name.removeprefix("Data."): value for name, value in data.items() if name.startswith("Data.")},
        "settings": upgrade_settings(FORMER_VALUES | checkpoint.get("settings", {})),
    }


def _rename_weights(checkpoint: Checkpoint, prefixes: dict[str, str]) -> None:
    """The first prefix that fits a name is replaced."""

    def renamed(name: str) -> str:
        return next((new + name.removeprefix(old) for old, new in prefixes.items() if name.startswith(old)), name)

    for holder, key in ((checkpoint, "model"), (checkpoint.get("training", {}), "weights")):
        if holder.get(key):
            holder[key] = {renamed(name): tensor for name, tensor in holder[key].items()}
