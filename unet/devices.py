"""Choosing a device, and knowing what it can do."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from unet.errors import InputError

logger = logging.getLogger(__name__)


def available_devices() -> list[torch.device]:
    """Fastest first."""
    names = [f"cuda:{index}" for index in range(usable_gpus())]
    if torch.mps.device_count():
        names.append("mps")
    return list(map(torch.device, [*names, "cpu"]))


def usable_gpus() -> int:
    return 0 if driver_problem() else torch.cuda.device_count()


def driver_problem() -> str | None:
    """What to install, where the driver lists a GPU that torch cannot start."""
    with warnings.catch_warnings(action="ignore"):  # torch's own account of it
        if not torch.cuda.device_count() or torch.cuda.is_available():
            return None
    return (
        f"There is a GPU, but torch cannot start it, most likely because its driver is too old for CUDA "
        f"{torch.version.cuda}. Install a newer NVIDIA driver, or reinstall torch and torchvision for a CUDA version "
        "no higher than `nvidia-smi` shows: https://pytorch.org/get-started/locally/ gives the command."
    )


def pick_device(name: str | None = None) -> torch.device:
    """The named device, checked; None picks CUDA, then MPS, then the CPU."""
    if name == "cpu":
        return torch.device(name)
    if problem := driver_problem():
        if name and name.startswith("cuda"):
            raise InputError(f"{problem} Until then, set Experiment.device (or --device) to 'cpu'.")
        logger.warning("%s Until then, the CPU is used.", problem)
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
def without_thread_pools() -> Iterator[None]:
    """For a process that feeds a GPU. Its arrays are small, and a pool waits for its slowest thread at each of them.

    Where another process has one of the cores, that is milliseconds.
    """
    of_torch, of_opencv = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        torch.set_num_threads(of_torch)
        cv2.setNumThreads(of_opencv)


@contextmanager
def without_kernel_search() -> Iterator[None]:
    """A host program may have cuDNN time its kernels. That costs seconds for each new shape, and gains us nothing."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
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
