"""Fills gin's table of bindings, and finds those that nothing uses."""

import sys
from collections.abc import Sequence
from pathlib import Path

import gin

from unet.config.gin_files import find_gin_file, read_gin_file
from unet.config.gin_parser import parse, without_urls
from unet.errors import InputError
from unet.files import Paths, path_list
from unet.stored_settings import FORMER_VALUES, rename_settings

# Gin has no public view of its raw bindings: {(scope, selector): {parameter: value}}.
BINDINGS = gin.config._CONFIG
SWEEP_KEY = ("", "unet.Sweep")


def bind(files: Sequence[str | Path], params: Sequence[str], data: Paths | None, stored: Path | None) -> None:
    """Replaces gin's bindings. Later sources win: `stored`, the files in order, `params`, then `data`."""
    paths = [find_gin_file(Path(file).expanduser()) for file in files]
    sources = []
    if stored:
        former = "\n".join(f"{name} = {value!r}" for name, value in FORMER_VALUES.items())
        sources += [(str(stored), former), *((name, rename_settings(text)) for name, text in read_gin_file(stored))]
    sources += [source for path in paths for source in read_gin_file(path)]
    sources += [(f"--gin-param {without_urls(param)!r}", param.strip()) for param in params]
    gin.clear_config()
    # Modules that a config imports may lie beside it or in the working directory.
    folders = {str(Path.cwd()), *(str(path.parent.resolve()) for path in (stored, *paths) if path)}
    sys.path += sorted(folders - set(sys.path))
    for name, text in sources:
        parse(name, text)
    if data:
        datasets = [str(path) for path in path_list(data)]
        gin.bind_parameter("unet.Data.path", datasets if len(datasets) > 1 else datasets[0])
    refuse_unused()


def refuse_unused() -> None:
    """Raises for a misspelt scope or macro, which gin passes over in silence."""
    for reference in gin.config.iterate_references(BINDINGS):
        name = "/".join(reference.scopes)
        if reference.configurable.selector == "gin.macro" and (name, "gin.macro") not in BINDINGS:
            raise InputError(f"%{name} is used but never set. Correct the name, or add a line: {name} = value")
    for scope, selector in BINDINGS:
        if scope and scope not in _used_scopes():
            if selector == "gin.macro":
                raise InputError(f"'{scope} = ...' sets nothing. Write it as Name.{scope}, or use it as %{scope}.")
            raise InputError(f"The scope in '{scope}/{selector}' is never used. Remove it, or refer to @{scope}/...")


def drop_unused() -> None:
    while unused := [key for key, bound in BINDINGS.items() if not bound or _is_unused(*key)]:
        del BINDINGS[unused[0]]


def _is_unused(scope: str, selector: str) -> bool:
    referred = {reference.configurable.selector for reference in gin.config.iterate_references(BINDINGS)}
    # Gin saves A.Blur.p as Blur.p, which loads only beside an @A.Blur reference.
    return bool(scope and scope not in _used_scopes()) or (selector.startswith("A.") and selector not in referred)


def _used_scopes() -> set[str]:
    references = gin.config.iterate_references(BINDINGS)
    return {scope for reference in references for scope in (*reference.scopes, "/".join(reference.scopes))}
