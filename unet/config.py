"""The one module that knows gin: it registers the settings, parses and checks them, and writes them out."""

import difflib
import importlib.util  # noqa: F401  (gin uses it without importing it)
import io
import re
import sys
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

import gin
from pydantic import TypeAdapter, ValidationError

from unet.errors import InputError
from unet.files import path_list
from unet.process import without_telemetry
from unet.settings import Config, Sweep

SECTIONS: dict[str, Any] = {field.name: field.type for field in fields(Config) if is_dataclass(field.type)}
MAX_CONFIG_BYTES = 1_000_000

_INCLUDE = re.compile(r"""^[ \t]*include[ \t]+(r?'[^'\n]*'|r?"[^"\n]*")[ \t]*(?:#.*)?$""", re.MULTILINE)
_SYNTAX = (
    "Write Name.setting = value, with plain quotes around text ('O1'), True, False and None capitalised, "
    "a point in numbers, no arithmetic, and forward slashes in paths."
)
# Gin has no public view of its raw bindings: {(scope, selector): {parameter: value}}.
_BINDINGS = gin.config._CONFIG
_SWEEP = ("", "unet.Sweep")

for _section in (*SECTIONS.values(), Sweep):
    gin.register(_section, module="unet")


def load_config(
    files: Sequence[str | Path] = (), params: Sequence[str] = (), data: str | Path | Sequence[str | Path] | None = None
) -> Config:
    """Files in order, then `params`, then `data`. The bindings stay in gin, for the user's own configurables."""
    _bind(files, params, data)
    if _SWEEP in _BINDINGS:
        raise InputError(
            f"Sweep.{next(iter(_BINDINGS[_SWEEP]))} is set, and only `unet sweep` reads it. "
            "Run that command, or remove the Sweep lines. To train a sweep's winner, use its best.gin."
        )
    return _built_config()


def load_sweep_config(files: Sequence[str | Path], params: Sequence[str], data: Sequence[str]) -> tuple[Sweep, str]:
    """The sweep's settings, and gin text with every binding but the storage URL. References in the space stay text."""
    _bind(files, params, data)
    bound = _BINDINGS.setdefault(_SWEEP, {})
    values = {name: _unevaluated(value) for name, value in bound.items()}
    rules = typing.get_type_hints(Sweep, include_extras=True)
    storage = values.pop("storage", None)
    if not isinstance(storage, str | None):
        raise InputError("Sweep.storage must be a URL in quotes, or None.")
    sweep = Sweep(**{key: check_value(f"Sweep.{key}", values[key], rules[key]) for key in values}, storage=storage)
    bound.pop("storage", None)
    _drop_unused()  # such as a macro that held the URL
    return sweep, gin.config_str(max_line_length=120)


def load_trial_config(text: str, bindings: Mapping[str, str]) -> Config:
    """One run's settings, from the text of `load_sweep_config` and further values as gin text."""
    gin.clear_config()
    _parse("the sweep's settings", text)
    for name, value in bindings.items():
        _parse("Sweep.space", f"{name} = {value}")
    _refuse_unused()
    _BINDINGS.pop(_SWEEP, None)
    return _built_config()


def _bind(files: Sequence[str | Path], params: Sequence[str], data: str | Path | Sequence[str | Path] | None) -> None:
    sources = [source for file in files for source in _read(Path(file).expanduser(), ())]
    sources += [(f"--gin-param {_without_urls(param)!r}", param.strip()) for param in params]
    gin.clear_config()
    # Modules that a config imports may lie beside it or in the working directory.
    folders = {str(folder.resolve()) for folder in (Path(), *(Path(file).expanduser().parent for file in files))}
    sys.path += sorted(folders - set(sys.path))
    for name, text in sources:
        _parse(name, text)
    if data:
        paths = [str(path) for path in path_list(data)]
        gin.bind_parameter("unet.Data.path", paths if len(paths) > 1 else paths[0])
    _refuse_unused()


def _built_config() -> Config:
    sections = {name: _build(section) for name, section in SECTIONS.items()}
    return Config(**sections, references=_references())


class _Reference(str):
    """An @reference, whose repr is its gin text, as a plain value's is."""

    __repr__ = str.__str__


def _unevaluated(value: Any) -> Any:
    if isinstance(value, gin.config.ConfigurableReference):
        is_macro = value.configurable.selector == "gin.macro"
        return _unevaluated(_BINDINGS[value.config_key]["value"]) if is_macro else _Reference(repr(value))
    if isinstance(value, dict):
        return {key: _unevaluated(item) for key, item in value.items()}
    return type(value)(map(_unevaluated, value)) if isinstance(value, list | tuple) else value


def _without_urls(text: str) -> str:
    """A storage URL holds a password, and a mistyped one holds it where no parser would look."""
    return re.sub(r"(?i)(storage\s*=\s*|\w://).+", r"\1...", text)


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
    return {name: value for name, value in values.items() if _is_plain(value)}


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _read(path: Path, including: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    """A file's pieces as (name, text). Includes are resolved here, as gin would seek them in the working directory."""
    if path.resolve() in including:
        raise InputError(f"{path} includes itself, through {including[-1]}. Remove one of the include lines.")
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, which no gin file is. Check --config-file.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        origin = f"the include line in {including[-1]}" if including else "--config-file"
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check {origin}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
    start = 0
    for include in (*_INCLUDE.finditer(text), None):
        # Leading newlines keep the line numbers in errors true.
        yield str(path), "\n" * text.count("\n", 0, start) + text[start : include.start() if include else None]
        if include:
            yield from _read(path.parent / include[1].lstrip("r")[1:-1], (*including, path.resolve()))
            start = include.end()


@without_telemetry()  # an import line may load albumentations
def _parse(name: str, text: str) -> None:
    if re.search(r"^[^#\n]*\bA\.[A-Z]", text, re.MULTILINE):
        _register_albumentations()
    try:
        gin.parse_config(io.StringIO(text + "\n"))
    except Exception as error:  # an import line runs the user's code, which can raise anything
        raise InputError(_explain(name, text, error)) from (error if _without_urls(text) == text else None)


def _explain(name: str, text: str, error: Exception) -> str:
    located = re.search(r"In bindings string line (\d+)", str(error))
    number = int(located[1]) if located else getattr(error, "lineno", None)
    lines = text.split("\n")
    line = _without_urls(lines[number - 1].strip()) if number and number <= len(lines) else ""
    place = f"{name}, line {number} ({line})" if line and not name.startswith(("--", "Sweep.")) else name
    reason = _without_urls(str(error).partition("\n")[0])
    setting = re.match(r"(?:\w+/)*([\w.]+)\s*=", line)
    known = [*settings_of(Config()), *(f"Sweep.{field.name}" for field in fields(Sweep))]
    if setting and setting[1] not in known and re.search("No configurable|doesn't have a parameter", reason):
        close = difflib.get_close_matches(setting[1], known, 1)
        cure = f"Did you mean {close[0]}?" if close else "docs/settings.md lists the settings."
        return f"{place}: there is no setting {setting[1]}. {cure}"
    if isinstance(error, ImportError):
        return f"{place}: {reason}. Put the module beside the config file or in the working directory."
    if "No configurable" in reason:
        return f"{place}: {reason} Check the name, and that an import line loads the module that registers it."
    if isinstance(error, SyntaxError | TokenError) and not getattr(error, "filename", None):
        return f"{place}: gin cannot read this. {_SYNTAX}"
    return f"{place}: {type(error).__name__}: {_without_urls(str(error))}"


@cache
def _register_albumentations() -> None:
    """As `A.Name`, and only on demand, because importing albumentations imports torch."""
    import albumentations as A

    for name, member in vars(A).items():
        if isinstance(member, type) and issubclass(member, A.BasicTransform | A.BaseCompose):
            gin.external_configurable(member, name, module="A")


def _used_scopes() -> set[str]:
    references = gin.config.iterate_references(_BINDINGS)
    return {scope for reference in references for scope in (*reference.scopes, "/".join(reference.scopes))}


def _refuse_unused() -> None:
    """Gin passes over a misspelt scope or macro in silence."""
    for reference in gin.config.iterate_references(_BINDINGS):
        name = "/".join(reference.scopes)
        if reference.configurable.selector == "gin.macro" and (name, "gin.macro") not in _BINDINGS:
            raise InputError(f"%{name} is used but never set. Correct the name, or add a line: {name} = value")
    for scope, selector in _BINDINGS:
        if scope and scope not in _used_scopes():
            if selector == "gin.macro":
                raise InputError(f"'{scope} = ...' sets nothing. Write it as Name.{scope}, or use it as %{scope}.")
            raise InputError(f"The scope in '{scope}/{selector}' is never used. Remove it, or refer to @{scope}/...")


def _build(section: Any) -> Any:
    try:
        values = gin.get_bindings(section)
    except Exception as error:  # a reference calls the user's code
        reason = " ".join(str(error).split())
        raise InputError(f"An @reference in the {section.__name__} settings failed: {reason}") from error
    rules = typing.get_type_hints(section, include_extras=True)
    return section(**{key: check_value(f"{section.__name__}.{key}", values[key], rules[key]) for key in values})


def check_value(name: str, value: object, rule: Any) -> Any:
    if any(isinstance(text, str) and re.search(r"[\x00-\x1f]", text) for text in _items(value)):
        raise InputError(f"{name} = {value!r} holds a backslash escape. Write paths with forward slashes.")
    problems: list[str] = []
    # A list and a tuple mean the same to people.
    for candidate in [value, tuple(value), list(value)] if isinstance(value, list | tuple) else [value]:
        try:
            return TypeAdapter(rule).validate_python(candidate, strict=True)
        except ValidationError as error:
            problems = problems or [problem["msg"].removeprefix("Input should be ") for problem in error.errors()]
    raise InputError(f"{name} = {value!r} is not valid. It should be {', or '.join(dict.fromkeys(problems))}.")


def _items(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _references() -> str:
    """The bindings that the settings' values do not capture, as gin text."""
    for section in SECTIONS.values():
        key = ("", f"unet.{section.__name__}")
        for name, value in gin.get_bindings(section).items():
            if _is_plain(value):
                del _BINDINGS[key][name]
    _drop_unused()
    return gin.config_str(max_line_length=120)


def _drop_unused() -> None:
    while unused := [key for key, bound in _BINDINGS.items() if not bound or _is_unused(*key)]:
        del _BINDINGS[unused[0]]


def _is_unused(scope: str, selector: str) -> bool:
    referred = {reference.configurable.selector for reference in gin.config.iterate_references(_BINDINGS)}
    # Gin saves A.Blur.p as Blur.p, which loads only beside an @A.Blur reference.
    return bool(scope and scope not in _used_scopes()) or (selector.startswith("A.") and selector not in referred)
