"""Replaying a function as a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

_streams: set[torch.cuda.Stream] = set()  # few, as torch takes them from a pool


def urgent_stream(urgency: int) -> torch.cuda.Stream:
    """Its kernels go before those of less urgent streams. A plain stream has urgency 0."""
    stream = torch.cuda.Stream(priority=-urgency)
    _streams.add(stream)
    return stream


class CudaGraphs:
    """Captures graphs that share their working memory. What a replay returns lasts only until the next."""

    def __init__(self, alone: bool = True) -> None:
        """Unless it is `alone` on the device, it must not forbid other threads to wait for that."""
        self._alone = alone
        self._stream = urgent_stream(1)
        self._pool = torch.cuda.graph_pool_handle()

    def forget(self) -> None:
        """Call once every graph is dropped: their pool has gone with them."""
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """For all trials of what will be captured: autograd remembers the stream on which it first met a weight."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def capture[Result](
        self,
        function: Callable[..., Result],
        examples: Mapping[str, Tensor],
        before_warm_up: Callable[[], object] = lambda: 0,
    ) -> Callable[..., Result]:
        """A replay of `function`, for keywords like `examples`. Warm-up calls come first, and have effect."""
        inputs = {name: example.clone() for name, example in examples.items()}
        graph = torch.cuda.CUDAGraph()
        with self.own_stream():
            before_warm_up()
            function(**inputs)
            if self._alone:
                before_warm_up()
                _run_without_synchronising(function, inputs)
            # Other threads, such as NCCL's watchdog, may use CUDA meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"), _joined():
                result = function(**inputs)

        def replay(**tensors: Tensor) -> Result:
            for name, fixed in inputs.items():
                fixed.copy_(tensors[name], non_blocking=True)
            graph.replay()
            return result

        return replay


@contextmanager
def _joined() -> Iterator[None]:
    """An error, such as a lack of memory, would leave branches open. The capture could then not even end."""
    try:
        yield
    except BaseException:
        for stream in list(_streams):
            with torch.cuda.stream(stream):
                is_branch = torch.cuda.is_current_stream_capturing()
            if is_branch:
                torch.cuda.current_stream().wait_stream(stream)
        raise


def _run_without_synchronising(function: Callable[..., object], inputs: Mapping[str, Tensor]) -> None:
    """Raises on what would break a capture. A broken capture can leave CUDA's random generator unusable."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            function(**inputs)
        finally:
            torch.cuda.set_sync_debug_mode(mode)
