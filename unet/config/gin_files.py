"""Reads gin files and the files that they include."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from unet.errors import InputError

MAX_CONFIG_BYTES = 1_000_000
_INCLUDE = re.compile(r"""^[ \t]*include[ \t]+(r?'[^'\n]*'|r?"[^"\n]*")[ \t]*(?:#.*)?$""", re.MULTILINE)
_SHIPPED = Path(__file__).with_name("shipped"), Path(__file__).parents[2] / "config"  # in a wheel; in a checkout


def find_gin_file(name: str | Path, folder: Path = Path()) -> Path:
    """Where `folder` has no such file, config/NAME.gin is the one that comes with the package."""
    path, parts = folder / name, Path(name).parts
    if parts[:1] != ("config",) or os.path.lexists(path):
        return path
    shipped = next(filter(Path.is_dir, _SHIPPED), _SHIPPED[0]).joinpath(*parts[1:])
    return shipped if shipped.is_file() else path


def read_gin_file(path: Path, including: tuple[Path, ...] = ()) -> Iterator[tuple[str, str]]:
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
            yield from read_gin_file(
                find_gin_file(include[1].lstrip("r")[1:-1], path.parent), (*including, path.resolve())
            )
            start = include.end()
