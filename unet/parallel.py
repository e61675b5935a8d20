"""Work on threads and in worker processes. Image libraries release the GIL, so threads mostly suffice."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2

MOST_THREADS = 8  # more only compete for the GIL
_DECODING_BYTES = 2**30  # of all the images that are being decoded at once; each needs about four copies
_LARGEST_CHUNK = 16  # items. A worker ends its chunk after Ctrl-C
_CHUNKS_EACH = 8  # so that the last chunk is an eighth of a worker's share at most


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_context() -> Any:
    """Linux forks, which saves each worker seconds of imports, unless the program chose to spawn.

    'forkserver' is no sign of a choice: from Python 3.14 on, any library that makes a lock sets it.
    """
    forks = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"
    return multiprocessing.get_context("fork" if forks else "spawn")


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int = MOST_THREADS
) -> Iterator[Result]:
    """`map` in threads, in order. About `ahead` items are under way at most, so memory stays flat.

    An error of `items` comes after all the results before it. One of `function` may cost a few of those, so to keep
    them, return errors.
    """
    workers = min(ahead, usable_cpus(), threads)
    pool, largest = ThreadPoolExecutor(workers), min(_LARGEST_CHUNK, ahead // (2 * workers))
    # Handing over a task costs as much as a small item. Chunks start at one, so that few items use every worker.
    chunks = in_chunks(items, lambda number: min(largest, number // (_CHUNKS_EACH * workers)))
    try:
        for results in in_order(((pool.submit(_map_chunk, function, each), len(each)) for each in chunks), ahead):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def in_order[Result](
    tasks: Iterable[tuple[Future[Result], int]], ahead: int, wait: Callable[[Future[Result]], Result] = Future.result
) -> Iterator[Result]:
    """The results of `tasks`, which start as they are drawn. Those under way weigh about `ahead` at most."""
    pending, under_way, failures = deque[tuple[Future[Result], int]](), 0, list[Exception]()
    for future, weight in _until_error(tasks, failures):
        pending.append((future, weight))
        under_way += weight
        while pending and (under_way >= ahead or pending[0][0].done()):
            under_way -= pending[0][1]
            yield wait(pending.popleft()[0])
    while pending:
        yield wait(pending.popleft()[0])
    if failures:
        raise failures.pop()


def in_chunks[Item](
    items: Iterable[Item], size_at: Callable[[int], int], weigh: Callable[[Item], int] = lambda _: 1
) -> Iterator[list[Item]]:
    """A chunk ends once it weighs `size_at` its last item's place. An error of `items` ends one too, and follows it."""
    chunk, weight, failures = [], 0, list[Exception]()
    for number, item in enumerate(_until_error(items, failures)):
        chunk.append(item)
        if (weight := weight + weigh(item)) >= size_at(number):
            yield chunk
            chunk, weight = [], 0
    if chunk:
        yield chunk
    if failures:
        raise failures.pop()


def _until_error[Item](items: Iterable[Item], failures: list[Exception]) -> Iterator[Item]:
    try:
        for item in items:  # noqa: UP028 (`yield from` would close the caller's generator)
            yield item
    except Exception as error:
        failures.append(error)


def _map_chunk[Item, Result](function: Callable[[Item], Result], chunk: list[Item]) -> list[Result]:
    return [function(item) for item in chunk]


def map_all[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], largest_bytes: int = 1
) -> list[Result]:
    """`map_ahead` to a list, with fewer threads where an item decodes to an image of `largest_bytes`."""
    return list(map_ahead(function, items, max(1, _DECODING_BYTES // largest_bytes)))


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
