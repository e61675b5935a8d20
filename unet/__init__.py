"""One U-Net for masks, found boxes and given boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unet.process import without_garbage_collection

if TYPE_CHECKING:
    from unet.workflows.load import load
    from unet.workflows.train import train

__all__ = ["load", "train"]


def __getattr__(name: str) -> Any:
    """Imports torch only on first use, which keeps `--help` and `check` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'unet' has no attribute {name!r}")
    with without_garbage_collection():
        return getattr(import_module(f"unet.workflows.{name}"), name)
