"""Guards the folders that commands write in.

One rule serves them all: lock the folder, know which files are ours, write the new before removing the old, and touch
nothing else. The system frees a lock when its process dies, so none goes stale.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unet.errors import InputError
from unet.files.parsing import read_json

LOCK = ".lock"  # of a run's or a sweep's folder
_CHECKSUM_LENGTH = 16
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


def list_name(job: str) -> str:
    """Of the hidden file that names what `job` wrote in a folder, with a checksum of each."""
    return f".unet-{job}.json"


@contextmanager
def replacing_files(
    folder: Path,
    job: str,
    names: Sequence[str],
    overwrite: bool,
    find_earlier: Callable[[set[str]], set[str]] | None = None,
    keeps_list: bool = True,
    known: Mapping[str, str] | None = None,
) -> Iterator[Path]:
    """Gives a draft folder. If the block ends well, the files in it replace those of the same `job` in `folder`.

    `names` are the files that the block may write. `find_earlier` gives those that the job wrote last time, from the
    names in its list; by default they are the listed ones among `names`. The block may add to `known` the
    `checksum` of files that it writes, which are then not read again.
    """
    draft, own_list = folder / f".unet-{job}.partial", folder / list_name(job)
    with _locked(draft.with_suffix(".lock"), "--out"):
        with _as_input_error(folder, "--out"):
            checksums = _read_list(own_list)
            listed = find_earlier(set(checksums)) if find_earlier else checksums.keys() & names
            earlier = {name for name in listed if (folder / name).is_file()}
            if earlier and not overwrite:
                path = folder / (names[0] if names[0] in earlier else max(earlier))
                raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")
            for name in sorted(earlier & checksums.keys()):
                if _file_checksum(folder / name) != checksums[name]:
                    raise InputError(
                        f"{folder / name} was edited since it was written. Move it, or choose another --out."
                    )
            _refuse_foreign(folder, set(names) - earlier)
            _remove(draft)  # left by a killed process
            draft.mkdir()
        try:
            yield draft
            written = sorted(_files_under(draft))
            _refuse_foreign(folder, set(written) - earlier)  # such a file may have appeared meanwhile
            if keeps_list and written:
                listing = json.dumps(
                    {name: (known or {}).get(name) or _file_checksum(draft / name) for name in written}
                )
                (draft / own_list.name).write_text(listing, encoding="ascii")
            _move_into(folder, draft, last=own_list.name)
            for name in earlier.difference(written):
                (folder / name).unlink(missing_ok=True)
        finally:
            _remove(draft)


def _read_list(path: Path) -> dict[str, str]:
    listed = read_json(path) if path.exists() else {}
    if not isinstance(listed, dict):
        raise InputError(f"{path} is damaged, so the earlier results are not known. Choose another --out.")
    return listed


def _files_under(folder: Path) -> Iterator[str]:
    """As text, because there may be millions."""
    for parent, _, names in folder.walk():
        start = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        yield from (start + name for name in names)


def _move_into(folder: Path, draft: Path, last: str = "") -> None:
    """A subfolder that is new moves as a whole."""
    for path in sorted(draft.iterdir(), key=lambda each: (each.name == last, each.name)):
        target = folder / path.name
        if not path.is_dir():
            shutil.move(path, target)
        elif target.exists():
            _move_into(target, path)
        elif any(path.iterdir()):
            path.rename(target)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_CHECKSUM_LENGTH]


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_CHECKSUM_LENGTH]


def _refuse_foreign(folder: Path, names: set[str]) -> None:
    present = {top for top in {name.partition("/")[0] for name in names} if os.path.lexists(folder / top)}
    if taken := [name for name in names if name.partition("/")[0] in present and os.path.lexists(folder / name)]:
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
