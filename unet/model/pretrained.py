"""Builds timm models with their pretrained weights, from a file, the local cache or the hub."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from unet.errors import some
from unet.process import without_telemetry

with without_telemetry():
    import timm
    from huggingface_hub import try_to_load_from_cache


def create_model(name: str, pretrained: bool | str, **options: Any) -> Any:
    """`pretrained` may name a file. Weights that are in the cache are read without asking the hub."""
    file = pretrained if isinstance(pretrained, str) else _cached(name) if pretrained else None
    overlay = {"file": file} if file else None
    build = partial(timm.create_model, name, bool(pretrained), pretrained_cfg_overlay=overlay, **options)
    model = build()
    if isinstance(pretrained, str):
        _require_every_weight(model, build)
    return model


def is_model(name: str) -> bool:
    return timm.is_model(name)


def _cached(name: str) -> str | None:
    repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    path = repository and try_to_load_from_cache(repository, "model.safetensors")
    return path if isinstance(path, str) else None


def _require_every_weight(model: nn.Module, build: Callable[[], nn.Module]) -> None:
    """For some families timm leaves random what the file lacks. Those weights differ when it is built again."""
    with torch.random.fork_rng(devices=[]):
        again = dict(build().named_parameters())
    if lacking := [name for name, weight in model.named_parameters() if not torch.equal(weight, again[name])]:
        raise ValueError(f"the file has no {some(lacking, 2)}")
