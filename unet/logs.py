"""Where the product's log goes: the console, and a run's log file."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from tqdm import tqdm

_logger = logging.getLogger("unet")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "Warning: " if record.levelno == logging.WARNING else ""
            with suppress(OSError):  # Ctrl-C also ends a `tee` that reads us, and the run has yet to save
                tqdm.write(prefix + self.format(record), file=sys.stderr)  # keeps a progress bar below the lines


class _LogFile(logging.FileHandler):
    """On a full disk, the checkpoint writer reports it once; a traceback per log line would bury that."""

    def flush(self) -> None:
        try:
            super().flush()
        except OSError:
            self.setLevel(logging.CRITICAL + 1)

    def close(self) -> None:
        try:
            super().close()
        except OSError:
            self.stream = None


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    level, propagate = _logger.level, _logger.propagate
    _logger.setLevel(min(handler.level, level or logging.INFO))
    _logger.propagate = False  # dependencies add root handlers, which would repeat every line
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(level)
        _logger.propagate = propagate
        handler.close()


def console_logging(level: int | str) -> AbstractContextManager[None]:
    if any(isinstance(handler, _Console) for handler in _logger.handlers):
        return nullcontext()
    return _attached(_Console(level))


def file_logging(path: Path) -> AbstractContextManager[None]:
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setLevel(min(logging.INFO, _logger.getEffectiveLevel()))
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return _attached(handler)


@contextmanager
def silenced() -> Iterator[None]:
    level = _logger.level
    _logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        _logger.setLevel(level)


def shell_path(path: Path) -> str:
    """`path` as it must be typed into a command."""
    text = str(path if not str(path).startswith("-") else path.resolve())
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)
