"""Serves one model to threads or processes that each take their own pages from start to end."""

import math
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import takewhile
from queue import SimpleQueue
from typing import Any

from unet.documents.pages import Page
from unet.inference.driver import Driver, gathered
from unet.inference.joining import Answer
from unet.inference.options import Options
from unet.inference.pipeline import Pipeline
from unet.inference.preparation import Host
from unet.inference.worker_process import WorkerProcess
from unet.parallel import in_order
from unet.structures.prediction import Prediction
from unet.structures.tiles import PreparedImage

_ROOM_BYTES = 2**31  # for all the predictions that are being written
WRITING_BYTES = 16  # for each pixel of the one that a lane is at
_LEAST_WRITING = 2  # lanes, however large their images are


def map_in_lanes[T](
    pipeline: Pipeline,
    work: Callable[[Host, Iterable[Page]], T],
    chunks: Iterable[Sequence[Page]],
    lanes: int,
    in_processes: bool,
) -> Generator[T]:
    """`work` on each chunk, in order. A lane is a thread, perhaps with a process. The caller's thread runs the model.

    A prediction lasts only until `work` asks for the next ones.
    """
    server, processes, lane = _Server(pipeline), list[WorkerProcess](), threading.local()

    def run(pages: Sequence[Page]) -> T:
        try:
            if in_processes:
                return lane.process(server, pages)
            return work(_Client(server), takewhile(lambda _: not server.is_stopped, pages))
        except BaseException:
            if in_processes:
                lane.process.kill()  # it may be waiting for an answer, and would take the next chunk for that
            raise
        finally:
            server.room.leave()

    unclaimed = iter(processes)
    pool = ThreadPoolExecutor(lanes, initializer=lambda: setattr(lane, "process", next(unclaimed, None)))
    try:
        for _ in range(lanes if in_processes else 0):  # before there are threads that could be holding a lock
            processes.append(WorkerProcess(partial(_as_client, work)))
        yield from in_order(((pool.submit(run, each), 1) for each in chunks), 3 * lanes, server.serve_until)
    finally:
        server.stop()
        for process in processes:
            process.kill()
        pool.shutdown(cancel_futures=True)
        for process in processes:
            process.join()


class _Room:
    """A budget of memory, in which each thread holds one amount."""

    def __init__(self) -> None:
        self._held, self._changed = dict[int, int](), threading.Condition()

    def enter(self, amount: int) -> None:
        self.leave()
        with self._changed:
            while len(self._held) >= _LEAST_WRITING and sum(self._held.values()) + amount > _ROOM_BYTES:
                self._changed.wait()
            self._held[threading.get_ident()] = amount

    def leave(self) -> None:
        with self._changed:
            self._held.pop(threading.get_ident(), None)
            self._changed.notify_all()


class _Server:
    """What the lanes ask. All that runs here shares one GIL, so it leaves what it can to `_Client`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._driver = pipeline, Driver()
        self._requests = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self._stopped = Future[Any]()
        self.room = _Room()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.done()

    def claim(self, key: Hashable, times: int = 1) -> bool:
        return self._pipeline.claim(key, times)

    def answers(self, images: Sequence[PreparedImage], options: Options) -> list[Answer]:
        pixels = [math.prod(image.size) for image in images]
        classes = len(self._pipeline.spec.mask_classes)
        self.room.enter(WRITING_BYTES * max(pixels) + options.detail.bytes_a_pixel(classes) * sum(pixels))
        engine, batches = self._pipeline.engine(options), self._pipeline.batches(images)
        if self._pipeline.model.text_encoder:  # making a batch may run it
            batches = iter(partial(self._served, partial(next, batches, None)), None)
        return gathered(images, [self._served(partial(self._driver.submit, engine, batch)) for batch in batches])

    def serve_until[T](self, future: Future[T]) -> T:
        future.add_done_callback(lambda _: self._requests.put(None))
        while not future.done():
            if request := self._requests.get():
                call, answer = request
                answer.set_result(call())
        return future.result()

    def stop(self) -> None:
        self._stopped.set_exception(CancelledError())
        self._driver.close()

    def _served[T](self, call: Callable[[], T]) -> T:
        """`call()` in the thread that serves, which also gets its error."""
        answer = Future[T]()
        self._requests.put((call, answer))
        return wait([answer, self._stopped], return_when=FIRST_COMPLETED).done.pop().result()


class _Client:
    """A lane's `Host`."""

    def __init__(self, server: _Server) -> None:
        self._server = server

    def claim(self, key: Hashable, times: int = 1) -> bool:
        return self._server.claim(key, times)

    def predictions(self, images: Sequence[PreparedImage], options: Options) -> list[Prediction]:
        return list(map(Answer.completed, self._server.answers(images, options), images))


def _as_client[T](work: Callable[[Host, Iterable[Page]], T], server: _Server, pages: Iterable[Page]) -> T:
    return work(_Client(server), pages)
