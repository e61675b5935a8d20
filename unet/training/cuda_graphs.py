"""Replaying a function as a CUDA graph."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def urgent_stream(urgency: int) -> torch.cuda.Stream:
    """Its kernels go before those of less urgent streams. A plain stream has urgency 0."""
    return torch.cuda.Stream(priority=-urgency)


class CudaGraphs:
    """Captures graphs that share their working memory, which is safe because they keep nothing in it."""

    def __init__(self) -> None:
        self._stream = urgent_stream(1)
        self._pool = torch.cuda.graph_pool_handle()

    def forget(self) -> None:
        """Call once every graph is dropped: their pool has gone with them."""
        self._pool = torch.cuda.graph_pool_handle()

    def capture(
        self,
        function: Callable[..., None],
        examples: Sequence[Tensor],
        before_warm_up: Callable[[], object] = lambda: 0,
    ) -> Callable[..., None]:
        """A replay of `function`, for inputs shaped as `examples`. Two warm-up calls come first, with their effects."""
        inputs = [example.clone() for example in examples]
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                before_warm_up()
                function(*inputs)
                before_warm_up()
                _run_without_synchronising(function, inputs)
                # Other threads, such as NCCL's watchdog, may use CUDA meanwhile.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    function(*inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

        def replay(*tensors: Tensor) -> None:
            for fixed, tensor in zip(inputs, tensors, strict=True):
                fixed.copy_(tensor)
            graph.replay()

        return replay


def _run_without_synchronising(function: Callable[..., None], inputs: Sequence[Tensor]) -> None:
    """Raises on what would break a capture. A broken capture can leave CUDA's random generator unusable."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            function(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(mode)
