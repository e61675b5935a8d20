"""Launching Triton kernels, and compiling them side by side. Each takes about a second, once on a machine."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass
class _Rehearsal:
    pool: ThreadPoolExecutor
    started: Future[None]
    seen: set[tuple[Any, ...]] = field(default_factory=set)


_rehearsal: _Rehearsal | None = None  # global, because the backward pass has its own thread


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, warps: int = 4) -> None:
    options = {"num_warps": warps, "enable_fp_fusion": True}  # without the latter, Triton 3.9 warns
    if _rehearsal is None:
        kernel[grid](*arguments, **options)
        return
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if (kind := (id(kernel), *(each.dtype for each in tensors))) not in _rehearsal.seen:
        _rehearsal.seen.add(kind)
        started = _rehearsal.started

        def compile_and_load() -> object:
            started.exception()  # waits
            with torch.cuda.device(tensors[0].device):
                return kernel.warmup(*arguments, grid=grid, **options).run

        _rehearsal.pool.submit(compile_and_load)


def start_triton() -> None:
    """What Triton does before its first kernel. It takes over a second, which each thread would otherwise repeat."""
    from triton.runtime import cache, driver

    driver.active.get_current_target()
    cache.triton_key()


def result(empty: Tensor) -> Tensor:
    """For a kernel to fill. In a rehearsal it holds zeros, as a user's loss might choke on what was there."""
    return empty if _rehearsal is None else empty.zero_()


@contextmanager
def rehearsing() -> Iterator[None]:
    """Inside, kernels are compiled on other threads, and not run. An error is dropped: it comes again when they are."""
    global _rehearsal
    with ThreadPoolExecutor() as pool:
        _rehearsal = _Rehearsal(pool, pool.submit(start_triton))
        try:
            yield
        finally:
            _rehearsal = None
