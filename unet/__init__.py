"""One U-Net for masks, found boxes and given boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unet.process import lasting_imports

if TYPE_CHECKING:
    from unet.workflows.load import load
    from unet.workflows.train import train

__all__ = ["load", "train"]


def __getattr__(name: str) -> Any:
    """Imports torch only on first use, which keeps `--help` and `check` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'unet' has no attribute {name!r}")
    with lasting_imports(own_process=False):
        return getattr(import_module(f"unet.workflows.{name}"), name)
