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
from functools import partial
from typing import Any

import cv2

_MOST_THREADS = 8  # more only compete for the GIL
_DECODING_BYTES = 2**30  # of all the images that are being decoded at once; each needs about four copies
_LARGEST_CHUNK = 16  # items. A worker ends its chunk after Ctrl-C
_CHUNKS_EACH = 8  # so that the last chunk is an eighth of a worker's share at most

_adopted: Callable[[Any], Any]  # in a worker process


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_context() -> Any:
    """Linux forks, which saves each worker seconds of imports, unless the program chose to spawn.

    'forkserver' is no sign of a choice: from Python 3.14 on, any library that makes a lock sets it.
    """
    forks = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"
    return multiprocessing.get_context("fork" if forks else "spawn")


def map_ahead[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int,
    processes: int = 0,
    weigh: Callable[[Item], int] = lambda _: 1,
) -> Iterator[Result]:
    """`map` in threads or `processes`, in order. About `ahead` items are under way at most, so memory stays flat.

    A large item counts as several, as `weigh` says. An error of `items` comes after all the results before it.
    One of `function` may cost a few of those, so to keep them, return errors.
    """
    workers = processes or min(ahead, usable_cpus(), _MOST_THREADS)
    pool: Executor = (
        ProcessPoolExecutor(workers, worker_context(), initializer=_adopt, initargs=(function,))
        if processes
        else ThreadPoolExecutor(workers)
    )
    work = _map_adopted if processes else partial(_map_chunk, function)
    pending: deque[tuple[Future[list[Result]], int]] = deque()
    under_way, failures = 0, list[Exception]()
    try:
        if processes:
            pool.submit(int)  # forks them now, before `items` starts threads that could be holding a lock
        for chunk, weight in _chunks(_until_error(items, failures), weigh, workers, ahead):
            pending.append((pool.submit(work, chunk), weight))
            under_way += weight
            while pending and (under_way >= ahead or pending[0][0].done()):
                under_way -= pending[0][1]
                yield from pending.popleft()[0].result()
        while pending:
            yield from pending.popleft()[0].result()
        if failures:
            raise failures.pop()
    finally:
        pool.shutdown(cancel_futures=True)


def _until_error[Item](items: Iterable[Item], failures: list[Exception]) -> Iterator[Item]:
    try:
        for item in items:  # noqa: UP028 (`yield from` would close the caller's generator)
            yield item
    except Exception as error:
        failures.append(error)


def _chunks[Item](
    items: Iterable[Item], weigh: Callable[[Item], int], workers: int, ahead: int
) -> Iterator[tuple[list[Item], int]]:
    """Handing over a task costs as much as a small item. Chunks start at one, so that few items use every worker."""
    chunk, weight, largest = [], 0, min(_LARGEST_CHUNK, ahead // (2 * workers))
    for number, item in enumerate(items):
        chunk.append(item)
        weight += weigh(item)
        if weight >= min(largest, number // (_CHUNKS_EACH * workers)):
            yield chunk, weight
            chunk, weight = [], 0
    if chunk:
        yield chunk, weight


def _map_chunk[Item, Result](function: Callable[[Item], Result], chunk: list[Item]) -> list[Result]:
    return [function(item) for item in chunk]


def _adopt(function: Callable[[Any], Any]) -> None:
    """A process gets its function once, and not with every task."""
    global _adopted
    _adopted = function
    become_worker()


def _map_adopted(chunk: list[Any]) -> list[Any]:
    return _map_chunk(_adopted, chunk)


def map_all[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], largest_bytes: int = 1
) -> list[Result]:
    """`map_ahead` to a list, with fewer threads where an item decodes to an image of `largest_bytes`."""
    return list(map_ahead(function, items, max(1, _DECODING_BYTES // largest_bytes)))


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
