"""Choosing a device, and knowing what it can do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from unet.errors import InputError


def available_devices() -> list[torch.device]:
    """Fastest first."""
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.mps.device_count():
        names.append("mps")
    return list(map(torch.device, [*names, "cpu"]))


def pick_device(name: str | None = None) -> torch.device:
    """The named device, checked; None picks CUDA, then MPS, then the CPU."""
    devices = available_devices()
    for device in devices:
        if name in (None, device.type, str(device)):
            return device
    usable = ", ".join(map(str, devices))
    raise InputError(f"There is no device {name!r} here. Set Experiment.device (or --device) to one of: {usable}.")


def native_half_types(device: torch.device) -> tuple[torch.dtype, ...]:
    """The half types that this device computes in hardware, best first. Emulated ones are slower than fp32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        # GTX 16xx cards share capability 7.5 with cards that have tensor cores, but have none.
        if major < 7 or "GTX 16" in torch.cuda.get_device_name(device):
            return ()
        return (torch.bfloat16, torch.float16) if major >= 8 else (torch.float16,)
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return (torch.bfloat16,)
    return ()


@contextmanager
def kernel_search(enabled: bool) -> Iterator[None]:
    """Whether cuDNN times its kernels for each new shape."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA's allocator raises the dedicated type; cuDNN, cuBLAS, MPS and the CPU say so in words.
    signs = ("out of memory", "can't allocate memory", "alloc_failed", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
    )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
