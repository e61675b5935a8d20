"""How much of the machine the data pipeline may use."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2

from unet.data.records import Record

Result = TypeVar("Result")

MAX_THREADS = 16
DECODING_BYTES = 4 * 2**30  # for all the images that are being decoded at once
COPIES_PER_DECODE = 4


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_records(function: Callable[[Record], Result], records: Sequence[Record]) -> list[Result]:
    """Runs a function that decodes each record on threads, fewer of them for large images."""
    largest = max((record.height * record.width * record.channels * record.bits // 8 for record in records), default=1)
    threads = min(MAX_THREADS, usable_cpus(), DECODING_BYTES // (largest * COPIES_PER_DECODE))
    with ThreadPoolExecutor(max(1, threads)) as pool:
        return list(pool.map(function, records))


def become_worker(ignored_signals: Sequence[int] = (signal.SIGINT,)) -> None:
    """The first thing that a worker process does. Its parent handles signals, and it dies with its parent."""
    gc.freeze()  # collecting a forked parent's objects would copy their pages, and could call into its CUDA context
    for number in ignored_signals:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    cv2.setNumThreads(0)  # one thread; asking for 1 would wait for a forked parent's pool


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def share_cores_with_programs() -> None:
    """Call before importing torch. Its idle threads otherwise spin, and fight an OCR engine for the cores."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
