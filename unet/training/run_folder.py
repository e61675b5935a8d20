"""A run's folder: claiming it without harming anything in it, and its files."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from unet.errors import InputError
from unet.files import write_text

# What a start that failed or was killed can leave before the folder becomes a run.
_LEFTOVERS = (".lock", ".cache", "demo-data", ".demo-data", "split.json.partial")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def best(self) -> Path:
        return self.path / "best.pt"

    @property
    def last(self) -> Path:
        return self.path / "last.pt"

    @property
    def config(self) -> Path:
        return self.path / "config.gin"

    @property
    def cache(self) -> Path:
        return self.path / ".cache"

    @property
    def demo(self) -> Path:
        return self.path / "demo-data"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def crash(self, rank: int) -> Path:
        return self.path / (f"crash-{rank}.pt" if rank else "crash.pt")

    def crashes(self) -> list[Path]:
        return sorted(self.path.glob("crash*.pt"))

    def write_json(self, name: str, content: Any) -> None:
        write_text(self.path / name, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def new_run_path(data_path: str | list[str] | None) -> Path:
    name = (
        "demo" if data_path is None else Path(data_path if isinstance(data_path, str) else data_path[0]).resolve().stem
    )
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def claim(folder: RunFolder, resume: bool) -> Iterator[None]:
    """Hold the folder for this process. The system frees the lock when a process dies, so none goes stale."""
    path, existed = folder.path, folder.path.exists()
    lock = FileLock(path / ".lock", blocking=False)
    try:
        _refuse_if_used(path, resume)
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another process is training in {path}. Wait for it, or choose another --run-dir.") from error
    except OSError as error:
        raise InputError(f"Cannot use {path} as a run folder: {error.strerror}. Choose another --run-dir.") from error
    try:
        _refuse_if_used(path, resume)  # another process may have come and gone since the first look
        yield
    finally:
        shutil.rmtree(folder.cache, ignore_errors=True)
        lock.release()
        if not existed and not _contents(path):
            with suppress(OSError):
                shutil.rmtree(path)


def _contents(path: Path) -> set[str]:
    return {entry.name for entry in path.iterdir() if not entry.name.startswith(_LEFTOVERS)} if path.exists() else set()


def _refuse_if_used(path: Path, resume: bool) -> None:
    contents = _contents(path)
    is_run = bool(contents & {"split.json", "last.pt"})
    if is_run and not resume:
        raise InputError(f"{path} already holds a run. Add --resume to continue it, or choose another --run-dir.")
    if contents and not is_run:
        raise InputError(f"{path} holds files that are not a run's. Choose a new or empty --run-dir.")
