"""Parses gin text, and explains the mistakes in it."""

import difflib
import importlib.util  # noqa: F401  (gin uses it without importing it)
import io
import re
from functools import cache
from tokenize import TokenError

import gin

from unet.errors import InputError
from unet.process import end_in_full, without_telemetry
from unet.settings import SECTIONS, SETTING_NAMES, Sweep
from unet.stored_settings import rename_settings

_SYNTAX = (
    "Write Name.setting = value, with plain quotes around text ('O1'), True, False and None capitalised, "
    "a point in numbers, no arithmetic, and forward slashes in paths."
)

for _section in (*SECTIONS.values(), Sweep):
    gin.register(_section, module="unet")


@without_telemetry()  # an import line may load albumentations
def parse(name: str, text: str) -> None:
    """Adds the bindings in `text` to gin's. `name` says where it came from."""
    if re.search(r"^[^#\n]*\bA\.[A-Z]", text, re.MULTILINE):
        _register_albumentations()
    try:
        _, imports = gin.parse_config(io.StringIO(text + "\n"))
    except Exception as error:  # an import line runs the user's code, which can raise anything
        raise InputError(_explain(name, text, error)) from (error if without_urls(text) == text else None)
    if imports:
        end_in_full()


def without_urls(text: str) -> str:
    """Cuts a line short at any URL. A mistyped storage URL holds its password where no parser would look."""
    return re.sub(r"(?i)(storage\s*=\s*|\w://).+", r"\1...", text)


def _explain(name: str, text: str, error: Exception) -> str:
    located = re.search(r"In bindings string line (\d+)", str(error))
    number = int(located[1]) if located else getattr(error, "lineno", None)
    lines = text.split("\n")
    line = without_urls(lines[number - 1].strip()) if number and number <= len(lines) else ""
    place = f"{name}, line {number} ({line})" if line and not name.startswith(("--", "Sweep.")) else name
    reason = without_urls(str(error).partition("\n")[0])
    setting = re.match(r"(?:\w+/)*([\w.]+)\s*=", line)
    if setting and setting[1] not in SETTING_NAMES and re.search("No configurable|doesn't have a parameter", reason):
        close = difflib.get_close_matches(rename_settings(setting[1]), SETTING_NAMES, 1)
        cure = f"Did you mean {close[0]}?" if close else "docs/settings.md lists the settings."
        return f"{place}: there is no setting {setting[1]}. {cure}"
    if isinstance(error, ImportError):
        return f"{place}: {reason}. Put the module beside the config file or in the working directory."
    if "No configurable" in reason:
        return f"{place}: {reason} Check the name, and that an import line loads the module that registers it."
    if isinstance(error, SyntaxError | TokenError) and not getattr(error, "filename", None):
        return f"{place}: gin cannot read this. {_SYNTAX}"
    return f"{place}: {type(error).__name__}: {without_urls(str(error))}"


@cache
def _register_albumentations() -> None:
    """As `A.Name`, and only on demand, because importing albumentations imports torch."""
    import albumentations as A

    for name, member in vars(A).items():
        if isinstance(member, type) and issubclass(member, A.BasicTransform | A.BaseCompose):
            gin.external_configurable(member, name, module="A")
