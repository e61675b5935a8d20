"""Loads the settings of a sweep, and those of each trial."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from unet.config.bindings import BINDINGS, SWEEP_KEY, bind, drop_unused, refuse_unused
from unet.config.checking import checked_values
from unet.config.gin_parser import parse
from unet.config.run_config import build_config
from unet.config.writing import settings_of
from unet.errors import InputError
from unet.files import Paths
from unet.settings import Config, Sweep
from unet.stored_settings import FORMER_VALUES


def load_sweep_config(
    files: Sequence[str | Path], params: Sequence[str], data: Paths, stored: Path | None
) -> tuple[Sweep, str]:
    """The sweep's settings, and gin text with every binding but the storage URL. References in the space stay text."""
    bind(files, params, data, stored)
    bound = BINDINGS.setdefault(SWEEP_KEY, {})
    values = {name: _unevaluated(value) for name, value in bound.items()}
    storage = values.pop("storage", None)
    if not isinstance(storage, str | None):
        raise InputError("Sweep.storage must be a URL in quotes, or None.")
    sweep = Sweep(**checked_values(Sweep, values), storage=storage)
    bound.pop("storage", None)
    defaults = settings_of(Config())
    for name in FORMER_VALUES:  # stated, or the stored text would pass for one from before that setting
        section, _, setting = name.partition(".")
        BINDINGS.setdefault(("", f"unet.{section}"), {}).setdefault(setting, defaults[name])
    drop_unused()  # such as a macro that held the URL
    return sweep, gin.config_str(max_line_length=120)


def load_trial_config(text: str, bindings: Mapping[str, str]) -> Config:
    """One run's settings, from the text of `load_sweep_config` and further values as gin text."""
    gin.clear_config()
    parse("the sweep's settings", text)
    for name, value in bindings.items():
        parse("Sweep.space", f"{name} = {value}")
    refuse_unused()
    BINDINGS.pop(SWEEP_KEY, None)
    return build_config()


class _Reference(str):
    """An @reference, whose repr is its gin text, as a plain value's is."""

    __repr__ = str.__str__


def _unevaluated(value: Any) -> Any:
    if isinstance(value, gin.config.ConfigurableReference):
        is_macro = value.configurable.selector == "gin.macro"
        return _unevaluated(BINDINGS[value.config_key]["value"]) if is_macro else _Reference(repr(value))
    if isinstance(value, dict):
        return {key: _unevaluated(item) for key, item in value.items()}
    return type(value)(map(_unevaluated, value)) if isinstance(value, list | tuple) else value
