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
    """CUDA loads each family of kernels when it is first used, in 10 to 100 ms. These are the usual ones."""
    for dtype in (torch.float32, *native_half_types(device)):
        maps = torch.zeros(8, 64, 32, 32, dtype=dtype, device=device).to(memory_format=torch.channels_last)
        weight = torch.zeros(64, 64, 3, 3, dtype=dtype, device=device).to(memory_format=torch.channels_last)
        maps.requires_grad_(), weight.requires_grad_()
        coarse = F.conv2d(F.conv2d(maps, weight, padding=1), weight, stride=2, padding=1)
        rows = coarse.permute(0, 2, 3, 1).flatten(1, 2)
        rows = F.gelu(F.layer_norm(F.linear(rows, rows[0, :64], rows[0, 0]), (64,)))
        narrow = F.linear(rows[..., :8].contiguous(), rows[0, :16, :8].contiguous(), rows[0, 0, :16])
        pairs = (rows @ rows.mT).masked_fill(rows[..., :1] != 0, 0).softmax(-1) @ rows[..., :4].contiguous()
        enlarged = F.interpolate(maps.float(), 48, mode="bilinear")
        sampled = F.grid_sample(enlarged, rows.float().view(8, 64, -1, 2), align_corners=False)
        best, places = rows.topk(8)
        picked = rows.gather(2, places).pow(best).minimum(best).clamp(0, 1).flip(1).sigmoid().log().sin()
        parts = narrow, pairs, sampled, picked, rows.amax(1), rows.max(1)[0], rows.sort()[0], rows.addcmul(rows, rows)
        torch.autograd.grad(torch.stack([part.float().sum() for part in parts]).sum(), (maps, weight))
        F.scaled_dot_product_attention(*[rows.detach()[None]] * 3)
    (places // 2).flatten().bincount().isfinite().all().item()
