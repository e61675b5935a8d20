"""Settings of the whole process. Commands tune their own; a program that imports us keeps what it has."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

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


def reuse_freed_memory() -> None:
    """For the rest of the process. glibc would return each freed feature map, and the next step fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**28):  # where that is refused, the second setting alone does harm
            mallopt(_M_TRIM_THRESHOLD, 2**30)


def share_cores_with_programs() -> None:
    """Call before importing torch. Its idle threads otherwise spin, and fight an OCR engine for the cores."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
