"""Writes settings out, as gin text or as plain values."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from unet.settings import SECTIONS, Config


def format_config(config: Config, planned_for_device: Mapping[str, object]) -> str:
    """Gin text that repeats the run. What was planned for this device is left open, with the choice in a comment."""
    lines = []
    for section in SECTIONS:
        for name, value in settings_of(config, [section]).items():
            comment = f"  # planned here: {planned_for_device[name]}" if name in planned_for_device else ""
            lines.append(f"{name} = {value!r}{comment}")
        lines.append("")
    return "\n".join([*lines, config.references])


def settings_of(config: Config, sections: Collection[str] = tuple(SECTIONS)) -> dict[str, Any]:
    """The settings that are plain values, by their gin names."""
    values = {
        f"{SECTIONS[section].__name__}.{field.name}": getattr(getattr(config, section), field.name)
        for section in sections
        for field in fields(SECTIONS[section])
    }
    return {name: value for name, value in values.items() if is_plain(value)}


def is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float)
