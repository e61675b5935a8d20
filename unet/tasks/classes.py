"""What the heads that predict classes share: class weights, a user's own loss, and fine-tuning by class name."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unet.errors import InputError
from unet.structures.batch import Tensors

SURE = 0.9  # a class of this probability disputes a label


def class_weights(counts: NDArray[np.int64], constant: float) -> Tensor:
    """1 / ln(constant + share), after ENet (Paszke et al., 2016). It lifts rare classes, within bounds."""
    return torch.tensor(1 / np.log(constant + counts / max(int(counts.sum()), 1)), dtype=torch.float32)


def describe_weights(kind: str, classes: Sequence[str], weights: Tensor) -> list[str]:
    named = ", ".join(f"{name} {weight:.2f}" for name, weight in zip(classes, weights.tolist(), strict=True))
    return [f"{kind} class weights: {named}"]


def one_loss_each(setting: str, losses: Tensor, targets: Tensor, thing: str) -> Tensor:
    if losses.shape != targets.shape[:1]:
        raise InputError(
            f"Criterion.{setting} must return one value per {thing} ({len(targets)} here), "
            f"but returned shape {tuple(losses.shape)}. Leave the reduction to the criterion."
        )
    return losses


def inherit_classes(predict: nn.Module, saved: Tensors, old: Sequence[str], new: Sequence[str]) -> Tensors:
    """`saved` with the layer `predict` in the order of the `new` classes. Those that `old` lacks start afresh."""
    inherited = dict(saved)
    for name, fresh in predict.named_parameters("predict"):
        own, theirs = fresh.chunk(len(new)), dict(zip(old, saved[name].chunk(len(old)), strict=True))
        inherited[name] = torch.cat([theirs.get(label, rows) for label, rows in zip(new, own, strict=True)])
    return inherited
