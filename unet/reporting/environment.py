"""The versions and devices that a bug report needs."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version

import torch

from unet.devices import driver_problem, dtype_name, native_half_types, usable_gpus

_PACKAGES = ("joint-unet", "torch", "torchvision", "timm", "albumentations", "gin-config", "numpy", "tensorboard")


def environment_report() -> list[str]:
    lines = [
        f"Environment: Python {platform.python_version()} on {platform.platform()}",
        "  " + ", ".join(f"{name} {_version(name)}" for name in _PACKAGES),
        f"  cpu: {os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}, {_halves(torch.device('cpu'))}",
    ]
    for index in range(usable_gpus()):
        card = torch.cuda.get_device_properties(index)
        lines.append(
            f"  cuda:{index}: {card.name}, {card.total_memory / 2**30:.0f} GiB, capability {card.major}.{card.minor}, "
            f"{_halves(torch.device('cuda', index))}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        )
    if driver_problem():
        lines.append(f"  cuda: a GPU that CUDA {torch.version.cuda} cannot start")
    elif not usable_gpus():
        lines.append(f"  cuda: {'no GPU or driver found' if torch.version.cuda else 'not in this build of torch'}")
    if torch.mps.device_count():
        lines.append("  mps: available")
    return lines


def _halves(device: torch.device) -> str:
    return f"fast half precision: {' and '.join(map(dtype_name, native_half_types(device))) or 'none'}"


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "(not installed)"  # run from a checkout
