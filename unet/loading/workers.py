"""Processes that build batches ahead of the training step, in a ring of shared memory.

torch's DataLoader does not suit: it reports a dead worker from a signal handler, wherever the trainer happens to be,
and it stops workers with the SIGTERM that ours must outlive.
"""

import logging
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from multiprocessing import heap, resource_tracker, util
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unet.errors import InputError, RunError, UnetError
from unet.loading.batch_builder import BatchBuilder
from unet.loading.batching import Arrays
from unet.parallel import become_worker, worker_context

logger = logging.getLogger(__name__)

SPARE_SLOTS = 2  # beyond one for each worker: the one being read, and one ready
RING_BYTES = 3 * 2**30
SHARED_MEMORY = Path("/dev/shm")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHARED_MEMORY_CURE = "Give the container more (docker run --shm-size=4g), or lower Data.workers."


class Worker(NamedTuple):
    process: Any
    connection: Any


class Task(NamedTuple):
    steps: range
    slot: int


class WorkerPool:
    """Starts work at once. Iterating gives the batches from `start_step` on, each valid until the next is taken."""

    def __init__(self, builder: BatchBuilder, workers: int, start_step: int) -> None:
        self._builder, self._next_step = builder, start_step
        slot_bytes = builder.order.bundle_steps * builder.step_type.itemsize
        workers = _affordable(workers, slot_bytes)
        arena = _shared_memory((workers + SPARE_SLOTS) * slot_bytes)
        self._ring = _ring(arena, builder)
        self._workers: list[Worker] = []
        # Also runs at exit, before multiprocessing's own clean-up would wait for ever on an ignored SIGTERM.
        self.close = util.Finalize(self, _stop, (self._workers,), exitpriority=10)
        self._pending: deque[tuple[Worker, Task]] = deque()
        self._turns = count()
        try:
            self._start(workers, arena)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[Arrays]:
        while True:
            worker, task = self._pending.popleft()
            yield from self._builder.join(self._ring[task.slot], self._receive(worker, task))
            self._assign()

    def _start(self, workers: int, arena: heap.Arena) -> None:
        forks = worker_context().get_start_method() == "fork"
        # Sent after all have started, so that spawned workers do their imports side by side.
        pickled = None if forks else _pickled(self._builder)
        with _signals_held(forks):
            for _ in range(workers):
                self._workers.append(_launch(arena, self._builder if forks else None))
        for worker in self._workers if pickled else ():
            _send(worker, pickled)
        for _ in self._ring:
            self._assign()

    def _assign(self) -> None:
        turn = next(self._turns)
        task = Task(self._builder.order.bundle(self._next_step), turn % len(self._ring))
        worker, self._next_step = self._workers[turn % len(self._workers)], task.steps.stop
        _send(worker, task)
        self._pending.append((worker, task))

    def _receive(self, worker: Worker, task: Task) -> Any:
        try:
            if worker.connection not in wait([worker.connection, worker.process.sentinel]):
                raise EOFError
            result, trace = worker.connection.recv()
        except (EOFError, OSError):
            raise self._death(worker, task) from None
        if isinstance(result, UnetError):
            logger.debug("In a loader worker:\n%s", trace)
            raise result
        return result

    def _death(self, worker: Worker, task: Task) -> RunError:
        worker.process.join(5)
        code = worker.process.exitcode or 0
        cause = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        ids = _sample_names(self._builder, task)
        return RunError(
            f"A loader worker {cause} before it finished step {task.steps.start} (samples {ids}). "
            "If the machine ran out of memory, lower Data.workers or Data.cache_gigabytes. Otherwise set "
            "Data.workers = 0 to see the fault in the training process. Then continue with --resume."
        )


def _sample_names(builder: BatchBuilder, task: Task) -> str:
    return ", ".join(dict.fromkeys(builder.ids(task.steps.start)))


def _affordable(workers: int, slot_bytes: int) -> int:
    most = max(1, RING_BYTES // slot_bytes - SPARE_SLOTS)
    if workers > most:
        logger.warning("Using %d loader workers, not %d: each needs %d MB.", most, workers, slot_bytes // 2**20)
    return min(workers, most)


def _shared_memory(size: int) -> heap.Arena:
    """An arena has no name, so a killed run leaves nothing behind. It moves to a temporary file when it must."""
    if sys.platform == "linux" and shutil.disk_usage(SHARED_MEMORY).free < size:
        logger.warning(
            "The loader needs %d MB, more than is free in %s, so it uses a slower temporary file. %s",
            *(size // 2**20, SHARED_MEMORY, SHARED_MEMORY_CURE),
        )
    try:
        arena = heap.Arena(size)
        if sys.platform == "linux":
            os.posix_fallocate(arena.fd, 0, size)  # an error now, rather than a bus error later
    except OSError as error:
        raise RunError(
            f"Cannot get {size // 2**20} MB of shared memory for the loader: {error.strerror}. {SHARED_MEMORY_CURE}"
        ) from error
    return arena


def _ring(arena: heap.Arena, builder: BatchBuilder) -> np.ndarray:
    return np.frombuffer(arena.buffer, builder.step_type).reshape(-1, builder.order.bundle_steps)


def _pickled(builder: BatchBuilder) -> bytes:
    try:
        return pickle.dumps(builder)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"Loader workers cannot be sent your transforms or masks: {error}. "
            "Define them at the top level of a module, without lambdas, or set Data.workers = 0."
        ) from error


@contextmanager
def _signals_held(forks: bool) -> Iterator[None]:
    """Workers inherit the mask, which protects them until they have started."""
    if sys.platform == "win32":
        yield
        return
    if not forks:
        resource_tracker.ensure_running()  # starting it would clear the mask
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _launch(arena: heap.Arena, builder: BatchBuilder | None) -> Worker:
    ours, theirs = multiprocessing.Pipe()
    process = worker_context().Process(target=_work, args=(theirs, arena, builder), name="loader", daemon=True)
    try:
        process.start()
    except OSError as error:
        raise RunError(f"Cannot start a loader worker: {error.strerror}. Lower Data.workers.") from error
    theirs.close()
    return Worker(process, ours)


def _send(worker: Worker, message: Any) -> None:
    with suppress(OSError):  # a dead worker is reported when its result is due
        worker.connection.send(message)


def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        worker.connection.close()


def _work(connection: Any, arena: heap.Arena, inherited: BatchBuilder | None) -> None:
    become_worker(STOP_SIGNALS)  # the trainer saves and stops by itself
    with suppress(EOFError, ConnectionError):
        builder = inherited or pickle.loads(connection.recv())
        ring = _ring(arena, builder)
        while True:
            connection.send(_attempt(builder, connection.recv(), ring))


def _attempt(builder: BatchBuilder, task: Task, ring: np.ndarray) -> tuple[Any, str]:
    try:
        return builder.fill(task.steps, ring[task.slot]), ""
    except UnetError as error:
        return error, traceback.format_exc()
    except Exception as error:
        ids = _sample_names(builder, task)
        advice = "Lower Data.workers." if isinstance(error, MemoryError) else "Set Data.workers = 0 for a traceback."
        return RunError(f"A loader worker failed on one of {ids} with {error!r}. {advice}"), traceback.format_exc()
