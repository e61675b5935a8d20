"""One U-Net for masks, found boxes and given boxes."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Dependencies read these once, on import, and would otherwise call home.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"  # transformers would ask a hub service to convert a model

if TYPE_CHECKING:
    from unet.experiment import train
    from unet.inference.predictor import load

__all__ = ["load", "train"]


def __getattr__(name: str) -> Any:
    """Imports torch only on first use, which keeps `--help` and `check` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'unet' has no attribute {name!r}")
    return getattr(import_module("unet.experiment" if name == "train" else "unet.inference.predictor"), name)
