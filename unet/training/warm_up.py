"""Starting a GPU while the data is read."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import torch.nn.functional as F

from unet.devices import native_half_types


@contextmanager
def warming_up(device: torch.device) -> Iterator[None]:
    """Meanwhile, CUDA makes its context and loads cuDNN and cuBLAS. That is over on leaving, so workers can fork.

    An error is dropped: it comes again in the first step, where the guard answers it.
    """
    with ThreadPoolExecutor(1) as beside:
        if device.type == "cuda":
            beside.submit(_first_kernels, device)
        yield


def _first_kernels(device: torch.device) -> None:
    for dtype in (torch.float32, *native_half_types(device)[:1]):
        zeros = torch.zeros(16, 16, 3, 3, dtype=dtype, device=device).to(memory_format=torch.channels_last)
        rows = F.conv2d(zeros, zeros).flatten(1)
        F.linear(rows, rows, rows[0]).sum().item()
