"""A function in a process of its own, which calls back an object in its parent."""

import logging
import mmap
import multiprocessing
import pickle
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import partial
from logging.handlers import QueueHandler
from typing import Any

import cv2
import numpy as np

from unet.errors import RunError
from unet.parallel import become_worker, worker_context

_SHARED_BYTES = 2**28  # each way. Only the pages that are used cost memory
_LEAST_SHARED = 2**16  # bytes of an array
_ALIGNMENT = 64
_CALL, _LOG, _RESULT, _ERROR = range(4)


class Channel:
    """One end of a pipe. The large arrays of a message that is `lent` pass through shared memory, as far as it reaches.

    They arrive as views of that memory, and last only until the next are lent.
    """

    def __init__(self, connection: Any, outbox: mmap.mmap | None, inbox: mmap.mmap | None) -> None:
        self.connection, self._outbox, self._inbox = connection, outbox, inbox

    def send(self, message: Any, lent: bool = False) -> None:
        outbox, end = _bytes_of(self._outbox if lent else None), 0
        pieces, spans = list[np.ndarray](), list[tuple[int, int]]()

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            nonlocal end
            data, start = np.frombuffer(buffer.raw(), np.uint8), end + _ALIGNMENT - end % _ALIGNMENT
            if not _LEAST_SHARED <= len(data) <= len(outbox) - start:
                return True
            pieces.extend((np.zeros((1, start - end), np.uint8), data[None]))
            spans.append((start, end := start + len(data)))
            return False

        pickled = pickle.dumps(message, 5, buffer_callback=stays_in_pickle)
        if pieces:  # NumPy would take the GIL back after each, and every such turn stalls the other threads
            cv2.hconcat(pieces, outbox[None, :end])
        self.connection.send_bytes(pickle.dumps((pickled, spans)))

    def receive(self) -> Any:
        (pickled, spans), inbox = self.connection.recv(), _bytes_of(self._inbox)
        return pickle.loads(pickled, buffers=[inbox[start:end] for start, end in spans])


class WorkerProcess:
    """`worker(host, item)` is `function(host, item)`, whose calls of the host's methods run in the caller's thread.

    The arguments and results of those calls are lent. It logs through this process too.
    One thread may call it at a time.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        context, (ours, theirs) = worker_context(), multiprocessing.Pipe()
        # Memory without a name needs no room in /dev/shm and leaves nothing behind, but only a fork inherits it.
        down, up = (mmap.mmap(-1, _SHARED_BYTES) if context.get_start_method() == "fork" else None for _ in range(2))
        self._channel = Channel(ours, down, up)
        self._process = context.Process(target=_work, args=(function, Channel(theirs, up, down)), daemon=True)
        try:
            self._process.start()
        except OSError as error:
            raise RunError(f"Cannot start a worker process: {error.strerror}. Free some memory.") from error
        theirs.close()

    def __call__(self, host: object, item: Any) -> Any:
        kind, content = self._exchange(item)
        while kind in (_CALL, _LOG):
            if kind == _LOG:
                _log(content)
                kind, content = self._exchange(None)
            else:
                name, arguments = content
                kind, content = self._exchange(getattr(host, name)(*arguments), lent=True)
        if kind == _ERROR:
            raise content
        return content

    def kill(self) -> None:
        """Any thread may. A call that is under way raises."""
        self._process.kill()

    def join(self) -> None:
        self._process.join()
        self._channel.connection.close()

    def _exchange(self, message: Any, lent: bool = False) -> tuple[int, Any]:
        try:
            self._channel.send(message, lent)
            del message  # it may be large, and the answer long in coming
            return self._channel.receive()
        except (EOFError, OSError) as error:
            raise BrokenExecutor from error


class _Parent:
    """In the worker, it stands in for the host and for the log's queue."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self._ask(_CALL, (name, arguments))

    def _ask(self, kind: int, content: Any) -> Any:
        self._channel.send((kind, content), lent=True)
        return self._channel.receive()

    def put_nowait(self, record: logging.LogRecord) -> None:
        self._ask(_LOG, record)


def _work(function: Callable[[Any, Any], Any], channel: Channel) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # were it ignored, an OCR's program would ignore it too
    become_worker(ignored_signals=())
    parent: Any = _Parent(channel)
    logger = logging.getLogger("unet")
    logger.handlers, logger.propagate = [QueueHandler(parent)], False
    with suppress(EOFError, ConnectionError):
        while True:
            channel.send(_attempt(partial(function, parent, channel.receive())))


def _attempt(work: Callable[[], Any]) -> tuple[int, Any]:
    try:
        return _RESULT, work()
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return _ERROR, error


def _log(record: logging.LogRecord) -> None:
    if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
        logger.handle(record)


def _bytes_of(memory: mmap.mmap | None) -> np.ndarray:
    return np.frombuffer(b"" if memory is None else memory, np.uint8)
