"""Starting a GPU while the data is read."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import torch.nn.functional as F

from unet.devices import native_half_types
from unet.model.fusion.launching import start_triton


@contextmanager
def warming_up(device: torch.device) -> Iterator[None]:
    """Meanwhile, CUDA and Triton start, and kernels are loaded. That is over on leaving, so workers can fork.

    An error is dropped: it comes again in the first step, where the guard answers it.
    """
    with ThreadPoolExecutor(2) as beside:
        if device.type == "cuda":
            beside.submit(_first_kernels, device)
            beside.submit(start_triton)
        yield


def _first_kernels(device: torch.device) -> None:
    """A convolution, a matrix product and attention, in each type that training or validation may use."""
    for dtype in (torch.float32, *native_half_types(device)):
        maps, weight = (
            torch.zeros(shape, dtype=dtype, device=device).to(memory_format=torch.channels_last).requires_grad_()
            for shape in ((8, 64, 32, 32), (64, 64, 3, 3))
        )
        rows = F.conv2d(maps, weight, padding=1).permute(0, 2, 3, 1).flatten(1, 2)
        rows = F.linear(rows, rows[0, :64], rows[0, 0])
        rows.sum().backward()
        tokens = rows.detach()[None]
        F.scaled_dot_product_attention(tokens, tokens, tokens).sum().item()
