"""Takes batches through the model and brings their predictions to the host."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch

from unet.inference.engine import DecodedBatch, Engine
from unet.inference.joining import Answer
from unet.inference.tiling import TileBatch
from unet.structures.tiles import PreparedImage

type Finished = dict[PreparedImage, Answer]

_TURNS: dict[torch.device, threading.Lock] = {}
_MOST_MERGING = 2  # batches, whose outputs are on the device


def run_batch(engine: Engine, batch: TileBatch) -> Finished:
    with _turn(engine.device):
        return _on_host(engine, engine.checked_step(batch))


def overlaps(device: torch.device) -> bool:
    """Whether it works while the host does. A CPU's cores are busy with the model, and MPS allows one thread."""
    return device.type == "cuda"


class Driver:
    """`run_batch` for many batches. Where that pays, a thread merges one while the model runs on the next.

    The model runs in the caller's thread, as cuDNN's plans and OpenMP's threads belong to a thread.
    """

    def __init__(self) -> None:
        self._merger, self._merging = ThreadPoolExecutor(1), deque[Future[Finished]]()

    def submit(self, engine: Engine, batch: TileBatch) -> Future[Finished]:
        if not overlaps(engine.device):
            done = Future[Finished]()
            done.set_result(run_batch(engine, batch))
            return done
        if len(self._merging) == _MOST_MERGING:
            wait([self._merging.popleft()])
        with _turn(engine.device):
            step = engine.checked_step(batch)
        self._merging.append(self._merger.submit(_merge_aside, engine, step))
        return self._merging[-1]

    def close(self) -> None:
        self._merger.shutdown()


def gathered(images: Iterable[PreparedImage], merging: Iterable[Future[Finished]]) -> list[Answer]:
    """The images' answers, from what `submit` gave for all their batches."""
    finished = dict(pair for each in merging for pair in each.result().items())
    return [finished[image] for image in images]


def _turn(device: torch.device) -> threading.Lock:
    """Threads take turns on a device, or their memory would add up."""
    return _TURNS.setdefault(device, threading.Lock())


def _on_host(engine: Engine, step: DecodedBatch) -> Finished:
    with engine.explaining_failures():
        results = list(step.finished)  # all their kernels are queued before the first copy waits
        return {result.image: result.on_host() for result in results}


def _merge_aside(engine: Engine, step: DecodedBatch) -> Finished:
    """The runner has waited for the outputs. `step` keeps their memory from reuse until this stream is done."""
    with _side_stream(engine.device):
        return _on_host(engine, step)


@contextmanager
def _side_stream(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    with torch.cuda.stream(stream := _urgent_stream(device)):
        try:
            yield
        finally:
            stream.synchronize()


@cache
def _urgent_stream(device: torch.device) -> torch.cuda.Stream:
    """Its few kernels go before the model's. There is one, as each stream has its own pool of memory."""
    return torch.cuda.Stream(device, priority=-2)
