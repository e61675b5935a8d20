"""Work on threads and in worker processes. Image libraries release the GIL, so threads mostly suffice."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import cv2

_MOST_THREADS = 8  # more only compete for the GIL
_DECODING_BYTES = 2**30  # of all the images that are being decoded at once; each needs about four copies


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_context() -> Any:
    """Linux forks, which saves each worker seconds of imports, unless the program chose to spawn.

    'forkserver' is no sign of a choice: from Python 3.14 on, any library that makes a lock sets it.
    """
    forks = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"
    return multiprocessing.get_context("fork" if forks else "spawn")


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, processes: int = 0
) -> Iterator[Result]:
    """`map` in threads or `processes`, in order. At most `ahead` items are under way, so memory stays flat."""
    pending: deque[Future[Result]] = deque()
    pool: Executor = (
        ProcessPoolExecutor(processes, worker_context(), initializer=become_worker)
        if processes
        else ThreadPoolExecutor(min(ahead, usable_cpus(), _MOST_THREADS))
    )
    try:
        if processes:
            pool.submit(int)  # forks them now, before `items` starts threads that could be holding a lock
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= ahead or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_all[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], largest_bytes: int = 1
) -> list[Result]:
    """`map_ahead` to a list, with fewer threads where an item decodes to an image of `largest_bytes`."""
    # In chunks, as handing over one item costs more than decoding a small image.
    size = max(1, min(64, len(items) // (8 * _MOST_THREADS)))
    chunks = (items[start : start + size] for start in range(0, len(items), size))
    done = map_ahead(lambda chunk: list(map(function, chunk)), chunks, max(1, _DECODING_BYTES // largest_bytes))
    return [result for chunk in done for result in chunk]


def one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, items, None)
        while (item := following.result()) is not None:
            following = pool.submit(next, items, None)
            yield item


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
