"""Decoding and encoding images beside the model. Image libraries release the GIL, so threads mostly suffice."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

from unet.data.machine import become_worker, usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 8  # more only compete with the model's thread for the GIL


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, processes: int = 0
) -> Iterator[Result]:
    """`map` in threads or `processes`, in order. At most `ahead` items are under way, so memory stays flat."""
    pending: deque[Future[Result]] = deque()
    pool: Executor = (
        ProcessPoolExecutor(processes, initializer=become_worker)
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


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, items, None)
        while (item := following.result()) is not None:
            following = pool.submit(next, items, None)
            yield item
