"""How much of the machine the data pipeline may use."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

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
