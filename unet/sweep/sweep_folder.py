"""A sweep's folder. Several workers may share one, so none locks it for long."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from unet.errors import InputError, RunError
from unet.files import write_text
from unet.files.guard import claim_folder
from unet.sweep.trial_records import FORMAT_VERSION, STORAGE_VARIABLE


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "sweep.gin"

    @property
    def journal(self) -> Path:
        return self.path / "study.journal"

    @property
    def demo(self) -> Path:
        return self.path / "demo-data"

    @property
    def cache(self) -> Path:
        return self.path / ".cache"

    @property
    def folds(self) -> Path:
        return self.path / "folds.json"

    def fold_count(self) -> int:
        """0 unless the folder holds a cross-validation."""
        return (self._description() or {}).get("folds", 0) if self.config.is_file() else 0

    def trial(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04}"

    def last_trial(self) -> int:
        """The highest number that has a folder here, or -1."""
        return max((int(path.name) for path in self.path.glob("trials/*") if path.name.isdecimal()), default=-1)

    def claim(self, resume: bool) -> AbstractContextManager[None]:
        """Holds the folder until it has become a sweep. Workers that start meanwhile wait, and later ones need not."""
        if resume and self._description():
            return nullcontext()
        return claim_folder(self.path, "sweep", lambda: bool(self._description()), resume, wait=True)

    def storage_url(self, bound: str | None) -> str | None:
        """Sweep.storage, or else the variable. A sweep stays with the kind of storage that it began in."""
        saved, url = self._description(), bound or os.environ.get(STORAGE_VARIABLE)
        if saved and not saved["database"]:
            if bound:
                raise InputError(f"{self.path} keeps its study in a file. Unset Sweep.storage, or start a new sweep.")
            return None
        if saved and not url:
            raise InputError(
                f"{self.path} keeps its study in {saved['database']}, and the URL is never saved. "
                f"Give it again, as Sweep.storage or in {STORAGE_VARIABLE}."
            )
        return url

    def directory(self) -> Path | None:
        """The working directory that the sweep was started in, if it is known and exists on this machine."""
        saved = (self._description() or {}).get("directory")
        return Path(saved) if saved and Path(saved).is_dir() else None

    def save(self, config_text: str, database: str | None, directory: Path, folds: int = 0) -> None:
        with self.writing():
            description = {"format_version": FORMAT_VERSION, "database": database, "directory": str(directory)}
            write_text(self.path / "sweep.json", json.dumps(description | {"folds": folds}, indent=1) + "\n")
            write_text(self.config, config_text)
            (self.path / "trials").mkdir(exist_ok=True)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with FileLock(self.path / ".locks" / "folder"):
            yield

    def lock_trial(self, number: int) -> BaseFileLock | None:
        """The lock on a trial, unless a live worker has it. The system frees it when that worker dies."""
        lock = FileLock(self.path / ".locks" / str(number), blocking=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock

    def require_disk_space(self, trials: int) -> None:
        """Raises unless the checkpoints of that many trials fit. On a full disk, every later trial would fail."""
        with self.writing():
            largest = max((path.stat().st_size for path in self.path.glob("trials/*/last.pt")), default=0)
        free = shutil.disk_usage(self.path).free
        if free < 3 * largest * trials:  # best.pt, last.pt and the file that replaces it
            raise RunError(
                f"Only {free / 2**30:.1f} GB are free in {self.path}, so the sweep stops. Free some space, or set "
                "Sweep.keep_checkpoints = 25 to delete those of all but the 25 best trials. Then add --resume."
            )

    def _description(self) -> dict[str, Any] | None:
        path = self.path / "sweep.json"
        if not path.exists():
            return None
        try:
            saved = json.loads(path.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} is from a later release of joint-unet. Upgrade to continue it.")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} was not written by unet sweep. Choose a new or empty --run-dir.") from error
        return saved
