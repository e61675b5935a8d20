"""Loads the settings of one run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin

from unet.config.bindings import BINDINGS, SWEEP_KEY, bind, drop_unused
from unet.config.checking import checked_values
from unet.config.writing import is_plain
from unet.errors import InputError
from unet.files import Paths
from unet.settings import SECTIONS, Config
from unet.stored_settings import FORMER_VALUES


def load_config(
    files: Sequence[str | Path] = (), params: Sequence[str] = (), data: Paths | None = None, stored: Path | None = None
) -> Config:
    """Files in order, then `params`, then `data`. The bindings stay in gin, for the user's own configurables.

    `stored` is a run's config.gin. It comes before the files, and may use a setting's former name.
    """
    bind(files, params, data, stored, [f"{name} = {value!r}" for name, value in FORMER_VALUES.items() if stored])
    if SWEEP_KEY in BINDINGS:
        raise InputError(
            f"Sweep.{next(iter(BINDINGS[SWEEP_KEY]))} is set, and only `unet sweep` reads it. "
            "Run that command, or remove the Sweep lines. To train a sweep's winner, use its best.gin."
        )
    return build_config()


def build_config() -> Config:
    """From what is now bound in gin."""
    sections = {name: _build(section) for name, section in SECTIONS.items()}
    return Config(**sections, references=_references())


def _build(section: Any) -> Any:
    try:
        values = gin.get_bindings(section)
    except Exception as error:  # a reference calls the user's code
        reason = " ".join(str(error).split())
        raise InputError(f"An @reference in the {section.__name__} settings failed: {reason}") from error
    return section(**checked_values(section, values))


def _references() -> str:
    """The bindings that the settings' values do not capture, as gin text."""
    for section in SECTIONS.values():
        key = ("", f"unet.{section.__name__}")
        for name, value in gin.get_bindings(section).items():
            if is_plain(value):
                del BINDINGS[key][name]
    drop_unused()
    return gin.config_str(max_line_length=120)
