"""Building a network whose weights are about to be loaded, without drawing random ones first."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Every initialiser uses one of the first two. torch shows a mode the third as a whole, and the last is merely slow.
_DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "erfinv_")


@contextmanager
def blank_weights() -> Iterator[None]:
    """In this thread, weights start as zeros instead of random, and the caller's random numbers stay as they were.

    The meta device would also blank the buffers that no checkpoint holds.
    """
    with torch.random.fork_rng(devices=[]), _ZerosForDraws():
        yield


class _ZerosForDraws(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in _DRAWS:
            return func(*args, **kwargs)
        tensor = args[0] if args else kwargs["tensor"]
        tensor.detach().zero_()
        return tensor
