"""Settings of the whole process. Commands tune their own; a program that imports us keeps what it has."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_NO_TELEMETRY = (
    "NO_ALBUMENTATIONS_UPDATE",
    "ORT_DISABLE_TELEMETRY",
    "HF_HUB_DISABLE_TELEMETRY",
    "DISABLE_SAFETENSORS_CONVERSION",  # transformers would ask a hub service to convert a model
)


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Wraps the import of each dependency that would call home. They read these variables as they load."""
    before = {name: os.environ.get(name) for name in _NO_TELEMETRY}
    os.environ.update(dict.fromkeys(_NO_TELEMETRY, "1"))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which would walk millions of new objects that are no garbage again and again."""
    if not gc.isenabled():  # perhaps by another thread, whose resuming must stand
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def lasting_imports(own_process: bool = True) -> Iterator[None]:
    """The collector never walks what these imports make. In another's process, only a full collection does."""
    known = len(sys.modules)
    with without_garbage_collection():
        yield
        if len(sys.modules) == known:
            return
        if own_process:
            gc.freeze()
            atexit.register(gc.unfreeze)  # or triton would report its types as leaked
        elif not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # into the oldest generation


def run_as_program(command: Callable[[], object]) -> None:
    """Ends the process once `command` has exited and the exit handlers have run.

    Python would spend another tenth of a short command on taking torch's modules apart.
    """
    statuses: list[int] = []
    atexit.register(_leave, statuses)  # before the libraries' handlers, so that it runs after them
    try:
        command()
    except SystemExit as request:
        statuses += [request.code] if isinstance(request.code, int) else []
        raise


def end_in_full() -> None:
    """Undoes the haste of `run_as_program`. A user's module may count on Python to flush and close its files."""
    atexit.unregister(_leave)


def _leave(statuses: list[int]) -> None:
    for status in statuses:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)


def reuse_freed_memory() -> None:
    """For the rest of the process. glibc would return each freed feature map, and the next step fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**28):  # where that is refused, the second setting alone does harm
            mallopt(_M_TRIM_THRESHOLD, 2**30)


def share_cores_with_programs() -> None:
    """Call before importing torch. Its idle threads otherwise spin, and fight an OCR engine for the cores."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
