"""Copies batches to the device."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from unet.loading.batching import Arrays
from unet.structures.batch import Batch

MAX_STEPS_QUEUED = 3


def to_device(arrays: Arrays, device: torch.device) -> Batch:
    """A batch that shares no memory with `arrays`."""
    if device.type == "cuda":
        return Batch.of({name: _pinned(array).to(device, non_blocking=True) for name, array in arrays.items()})
    return Batch.of({name: torch.from_numpy(array.copy()).to(device) for name, array in arrays.items()})


def _pinned(array: np.ndarray) -> torch.Tensor:
    # torch reuses pinned blocks once their copies have finished. numpy fills them without waking torch's threads.
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor


def stream_to_device(batches: Iterable[Arrays], device: torch.device) -> Iterator[Batch]:
    if device.type == "cuda":
        return _overlapped(batches, device)
    return (to_device(arrays, device) for arrays in batches)


def _overlapped(batches: Iterable[Arrays], device: torch.device) -> Iterator[Batch]:
    """Uploads each batch on a side stream, while the GPU is still running the steps queued before it."""
    side = torch.cuda.Stream(device)
    queued: deque[torch.cuda.Event] = deque()
    for arrays in batches:
        with torch.cuda.stream(side):
            batch = to_device(arrays, device)
        main = torch.cuda.current_stream(device)
        main.wait_stream(side)
        for tensor in batch.tensors().values():
            tensor.record_stream(main)
        yield batch
        # Replaying a graph returns at once, so batches would pile up in GPU memory. The GPU never idles for this wait.
        queued.append(main.record_event())
        if len(queued) > MAX_STEPS_QUEUED:
            queued.popleft().synchronize()
