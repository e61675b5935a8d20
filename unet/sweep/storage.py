"""Opens the place where a study is kept: a journal file, or a database whose password is never shown."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from optuna.storages import BaseStorage, JournalStorage, RDBStorage, get_storage
from optuna.storages.journal import JournalFileBackend

from unet.errors import InputError, RunError
from unet.sweep.trial_records import STORAGE_VARIABLE

_SETTING = f"Sweep.storage (or {STORAGE_VARIABLE})"
_TIMEOUT_SECONDS = 20


class StorageError(RunError):
    """The study cannot be reached just now."""


class _Journal(JournalFileBackend):
    """A journal file whose lock dies with the process. Optuna's lock would stall the next start for 30 s."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = FileLock(path.with_name(f".{path.name}.lock"))
        super().__init__(str(path), cast(Any, self._writing))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._writing:
            with self._path.open("rb+") as file:
                file.seek(max(0, self._path.stat().st_size - 1))
                if file.read() not in (b"", b"\n"):  # a full disk or a power cut tore the last line
                    file.truncate(self._path.read_bytes().rfind(b"\n") + 1)
            super().append_logs(logs)


class Storage:
    def __init__(self, url: str | None, journal: Path) -> None:
        self._url = _parsed(url) if url else None
        self.shared = bool(url)
        self.name = self._url.set(query={}).render_as_string(hide_password=True) if self._url else str(journal)
        self.optuna: BaseStorage = self._connect() if self._url else JournalStorage(_Journal(journal))

    @contextmanager
    def as_storage_errors(self) -> Iterator[None]:
        """Turns a driver's error into a `StorageError` without the password."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each driver has its own types, and Optuna wraps some
            raise StorageError(f"Cannot use the study in {self.name}: {self._reason(error)}") from None

    def close(self) -> None:
        if self.shared:
            self._database.remove_session()
            self._database.engine.dispose()

    def _connect(self, retries: int = 3) -> BaseStorage:
        assert self._url is not None
        logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)  # a traceback for each lost connection
        waits = {"connect_args": {"timeout": _TIMEOUT_SECONDS}} if "pg8000" in self._url.drivername else {}
        try:
            self._database = RDBStorage(self._url.render_as_string(False), {"pool_pre_ping": True, **waits})
        except ImportError as error:
            cure = "pip install 'joint-unet[postgres]'" if "pg8000" in self._url.drivername else "Install it"
            raise InputError(f"{_SETTING} needs a database driver: {error.__cause__ or error}. {cure}") from None
        except Exception as error:
            reason = self._reason(error)
            if retries and ("already exists" in reason or "duplicate key" in reason):
                time.sleep(0.5)  # another worker is creating the same tables
                return self._connect(retries - 1)
            raise InputError(f"Cannot open {self.name}: {reason}. Check {_SETTING}, and the server.") from None
        return get_storage(self._database)  # which caches the finished trials

    def _reason(self, error: BaseException) -> str:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", None) or error
        details = cause.args[0] if cause.args else None
        text = str(details.get("M", cause) if isinstance(details, dict) else cause).partition("\n")[0]
        password = self._url and self._url.password
        return (text.replace(password, "***") if password else text).rstrip(".")


def _parsed(text: str) -> Any:
    from sqlalchemy.engine import make_url
    from sqlalchemy.exc import ArgumentError

    # With a bare @ in the password, the rest of it would be taken for the host, and shown.
    try:
        url = make_url(text.strip()) if text.count("@") <= 1 else None
    except (ArgumentError, ValueError):
        url = None
    if url is None:
        raise InputError(
            f"{_SETTING} is not a URL like postgresql://user:password@host:5432/database. "
            "In the password, write @ as %40 and % as %25. For a file in the sweep's folder, leave it unset."
        )
    return url.set(drivername="postgresql+pg8000") if url.drivername in ("postgres", "postgresql") else url
