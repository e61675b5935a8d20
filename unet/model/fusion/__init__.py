"""Fused GPU kernels for the layers that take most of an uncompiled training step. Plain torch is their reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import torch
from torch import nn

_functions: ContextVar[Any] = ContextVar("functions", default=None)


@contextmanager
def fusing(enabled: bool) -> Iterator[None]:
    """Inside, layers use the kernels. Hooks on the modules that those stand for see nothing."""
    token = _functions.set(import_module("unet.model.fusion.functions") if enabled else None)
    try:
        yield
    finally:
        _functions.reset(token)


def fused(*norms: nn.Module) -> Any:
    """The module `functions`, if they may be used now, and in place of these layers; else None."""
    if torch.compiler.is_compiling() or not all(type(norm) is nn.BatchNorm2d and norm.training for norm in norms):
        return None
    return _functions.get()
