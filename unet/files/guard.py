"""Guards the folders that commands write in.

One rule serves them all: lock the folder, know which files are ours, write the new before removing the old, and touch
nothing else. The system frees a lock when its process dies, so none goes stale.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unet.errors import InputError

LOCK = ".lock"  # of a run's or a sweep's folder
# What a start can write beside the lock before the folder is a run or a sweep.
_START_FILES = (
    ".cache",
    "demo-data",
    ".demo-data.partial-*",
    ".locks",
    "study.journal",
    ".study.journal.lock",
    "split.json.partial",
    "sweep.json.partial",
)


@contextmanager
def claim_folder(
    folder: Path, kind: str, is_ours: Callable[[], bool], resume: bool, wait: bool = False
) -> Iterator[None]:
    """Holds the folder of a run or a sweep, as `kind` says. A start that fails leaves the folder as it was."""

    def refuse_if_used() -> None:
        if is_ours():
            if resume:
                return
            raise InputError(f"{folder} already holds a {kind}. Add --resume to use it, or choose another --run-dir.")
        entries = set(folder.iterdir()) if folder.exists() else set()
        if folder / LOCK in entries:  # a start is under way, or was killed. Only then are files of those names ours
            entries -= {folder / LOCK, *_start_files(folder)}
        if entries:
            raise InputError(f"{folder} holds files that are not a {kind}'s. Choose a new or empty --run-dir.")

    with _as_input_error(folder, "--run-dir"):
        refuse_if_used()
    with _locked(folder / LOCK, "--run-dir", wait):
        refuse_if_used()  # another process may have come and gone since the first look
        found = _start_files(folder)
        try:
            yield
        finally:
            if not is_ours():
                for path in _start_files(folder) - found:
                    _remove(path)


@contextmanager
def replacing_files(
    folder: Path, job: str, names: Sequence[str], overwrite: bool, find_earlier: Callable[[], set[str]] | None = None
) -> Iterator[Path]:
    """Gives a draft folder. If the block ends well, the files in it replace those of the same `job` in `folder`.

    `names` are the files that the block may write, and `find_earlier` gives those that the job wrote last time. By
    default they are the same `names`, provided that the first of them exists.
    """
    draft = folder / f".unet-{job}.partial"
    with _locked(draft.with_suffix(".lock"), "--out"):
        with _as_input_error(folder, "--out"):
            listed = find_earlier() if find_earlier else set(names if (folder / names[0]).exists() else ())
            earlier = {name for name in listed if (folder / name).is_file()}
            if earlier and not overwrite:
                path = folder / (names[0] if names[0] in earlier else max(earlier))
                raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")
            _refuse_foreign(folder, set(names) - earlier)
            _remove(draft)  # left by a killed process
            draft.mkdir()
        try:
            yield draft
            written = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
            _refuse_foreign(folder, set(written) - earlier)  # such a file may have appeared meanwhile
            for name in written:
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.move(draft / name, folder / name)
            for name in earlier.difference(written):
                (folder / name).unlink(missing_ok=True)
        finally:
            _remove(draft)


def _refuse_foreign(folder: Path, names: set[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / min(taken)} was not written by this command. Move it, or choose another --out.")


@contextmanager
def _locked(path: Path, option: str, wait: bool = False) -> Iterator[None]:
    """Holds the lock file `path`. It and its folder are made if need be, and then removed, the folder only if empty."""
    folder = path.parent
    with ExitStack() as stack:
        with _as_input_error(folder, option):
            had_folder, had_lock = folder.exists(), path.exists()
            folder.mkdir(parents=True, exist_ok=True)
            if not had_folder:
                stack.callback(_remove_if_empty, folder)
            stack.enter_context(FileLock(path, blocking=wait))
        if not had_lock:
            stack.callback(_remove, path)  # while it is held, or another process could lock a file that is gone
        yield


@contextmanager
def _as_input_error(folder: Path, option: str) -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        raise InputError(f"Another process is writing in {folder}. Wait for it, or choose another {option}.") from error
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}. Choose another {option}.") from error


def _start_files(folder: Path) -> set[Path]:
    return {path for pattern in _START_FILES for path in folder.glob(pattern)}


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
