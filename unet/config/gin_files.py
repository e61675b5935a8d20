"""Reads gin files and the files that they include."""

import re
from collections.abc import Iterator
from pathlib import Path

from unet.errors import InputError

MAX_CONFIG_BYTES = 1_000_000
_INCLUDE = re.compile(r"""^[ \t]*include[ \t]+(r?'[^'\n]*'|r?"[^"\n]*")[ \t]*(?:#.*)?$""", re.MULTILINE)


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
            yield from read_gin_file(path.parent / include[1].lstrip("r")[1:-1], (*including, path.resolve()))
            start = include.end()
