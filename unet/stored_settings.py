"""Brings the settings that an earlier release stored up to today's names."""

import re
from collections.abc import Mapping
from typing import Any

from unet.settings import SETTING_NAMES

# Each former gin name, oldest first, with today's name.
RENAMED_SETTINGS: dict[str, str] = {}
# Settings whose default would change what was stored before they existed, each with the value that does not.
FORMER_VALUES: dict[str, Any] = {
    "Augmentation.mirror": "none",
    "Criterion.instance_weight": 0.0,
    "Criterion.link_weight": 0.0,
    "Data.alpha": "transparency",
    "Data.masks_hold": "classes",
    "Data.straighten": False,
    "Data.voc_origin": 0,
    "UNet.fine_tune_text": False,
    "UNet.foundation": False,
}

_NAME = re.compile(r"(?<![\w./])(?:unet\.)?(\w+\.\w+)(?![\w./])")  # not a part of a path or of a longer name


def upgrade_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Values by their gin names, without those of settings that no longer exist."""
    renamed = {rename_settings(name): value for name, value in stored.items()}
    return {name: value for name, value in renamed.items() if name in SETTING_NAMES}


def rename_settings(text: str) -> str:
    """Replaces each former name in gin text, or in a name alone."""
    return _NAME.sub(lambda match: RENAMED_SETTINGS.get(match[1], match[0]), text)


def original_name(name: str) -> str:
    """A setting's first name. Sorting by it gives the same order in every release."""
    return next((old for old, new in RENAMED_SETTINGS.items() if new == name), name)
