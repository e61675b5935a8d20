"""Checks bound values against the annotations in `unet.settings`."""

import re
from collections.abc import Mapping
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from unet.errors import InputError


def checked_values(section: type, values: Mapping[str, object]) -> dict[str, Any]:
    """The arguments for `section`, each as the type that its annotation names."""
    rules = get_type_hints(section, include_extras=True)
    return {key: _check_value(f"{section.__name__}.{key}", value, rules[key]) for key, value in values.items()}


def _check_value(name: str, value: object, rule: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(text, str) and re.search(r"[\x00-\x1f]", text) for text in items):
        raise InputError(f"{name} = {value!r} holds a backslash escape. Write paths with forward slashes.")
    problems: list[str] = []
    # A list and a tuple mean the same to people.
    for candidate in [value, tuple(value), list(value)] if isinstance(value, list | tuple) else [value]:
        try:
            return TypeAdapter(rule).validate_python(candidate, strict=True)
        except ValidationError as error:
            problems = problems or [problem["msg"].removeprefix("Input should be ") for problem in error.errors()]
    raise InputError(f"{name} = {value!r} is not valid. It should be {', or '.join(dict.fromkeys(problems))}.")
