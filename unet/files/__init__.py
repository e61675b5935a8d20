"""Naming files, and writing them so that a crash or a full disk never damages the previous version."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from unet.errors import RunError

Paths = str | Path | Sequence[str | Path]


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Any earlier version of it is intact. "
            "Free some space or fix the folder's permissions, then try again."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # which JSON and gin read back, for a name that is not UTF-8


def path_list(value: Any) -> list[Any]:
    """A setting that takes one path, several or None, as a list."""
    return [value] if isinstance(value, str | Path) else list(value or ())


def absolute_paths(value: Any) -> Any:
    """A setting's path, or list of paths, as it holds in any working directory. Other values stay as they are."""
    if isinstance(value, list):
        return list(map(absolute_paths, value))
    return Path(value).expanduser().resolve().as_posix() if value and isinstance(value, str) else value
