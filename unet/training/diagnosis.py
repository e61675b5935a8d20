"""Looking inside a step by running its forward pass again, eagerly and with hooks. Nothing is learnt from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torchvision.ops import RoIPool

from unet.devices import dtype_name
from unet.structures.batch import Batch
from unet.training.step import TrainingStep

Hook = Callable[[str, nn.Module, tuple[Any, ...], Any], None]


@dataclass(frozen=True)
class NonFiniteOrigin:
    samples: tuple[str, ...]
    terms: tuple[str, ...]
    layer: str | None  # None: every layer is finite, so the loss itself is at fault

    def __str__(self) -> str:
        origin = f"first in layer {self.layer}" if self.layer else "in the loss itself, after finite layers"
        return f"{origin}; loss terms: {', '.join(self.terms) or 'none yet'}; samples: {', '.join(self.samples)}"


def find_fault(
    step: TrainingStep, ids: Sequence[str], batch: Batch, index: int, micro_batch: int
) -> NonFiniteOrigin | None:
    """Where the forward pass of step `index` turns non-finite, if it does."""
    faults: list[tuple[str, Tensor]] = []

    def look(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if faults or not isinstance(output, Tensor):
            return
        statistics = module.buffers() if isinstance(module, _BatchNorm) else ()
        if not all(tensor.isfinite().all() for tensor in (output, *statistics)):
            faults.append((name, ~output.isfinite().flatten(1).all(1)))

    with _observing(step, look):
        for row, part in step.seeded_parts(batch, index, micro_batch):
            finite_terms = step.losses(part).isfinite().tolist()
            if all(finite_terms) and not faults:
                continue
            layer, bad_rows = faults[0] if faults else (None, torch.zeros(0))
            samples = tuple(ids[row : row + len(part.images)])
            # BatchNorm spreads a fault over the batch, so only the first layer can tell the samples apart.
            if len(bad_rows) == len(samples) and bad_rows.any():
                samples = tuple(sample for sample, bad in zip(samples, bad_rows.tolist(), strict=True) if bad)
            terms = zip(step.parts.criterion.names, finite_terms, strict=True)
            return NonFiniteOrigin(samples, tuple(name for name, finite in terms if not finite), layer)
    return None


def precision_report(step: TrainingStep, batch: Batch, micro_batch: int) -> list[str]:
    """The dtypes that a real forward pass shows."""
    activations: dict[str, set[torch.dtype]] = defaultdict(set)
    pooled: set[torch.dtype] = set()

    def look(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear):
            activations[name.removeprefix("heads.").partition(".")[0]].add(output.dtype)
        elif isinstance(module, RoIPool):
            pooled.update(tensor.dtype for tensor in inputs)

    with _observing(step, look):
        loss = step.losses(next(step.seeded_parts(batch, 0, micro_batch))[1])

    def weights(kind: Any) -> str:
        modules = [module for module in step.weights.model.modules() if isinstance(module, kind)]
        return _names({parameter.dtype for module in modules for parameter in module.parameters()})

    masters = _names({master.dtype for master in step.weights.masters.values()})
    scale = f"{'dynamic, now' if step.scale.dynamic else 'static'} {step.scale.value.item():g}"
    return [
        f"Precision: {step.precision}" + (f" ({step.precision.note})" if step.precision.note else ""),
        f"  weights {weights(nn.Conv2d | nn.Linear)}, BatchNorm {weights(_BatchNorm)}, "
        f"master weights {masters if step.precision.master_weights else 'none'}",
        "  activations: " + ", ".join(f"{part} {_names(dtypes)}" for part, dtypes in activations.items()),
        f"  pooling inputs {_names(pooled)}, loss {dtype_name(loss.dtype)}, loss scale {scale}",
    ]


def _names(dtypes: set[torch.dtype]) -> str:
    return " and ".join(sorted(map(dtype_name, dtypes))) or "none"


@contextmanager
def _observing(step: TrainingStep, hook: Hook) -> Iterator[None]:
    handles = [module.register_forward_hook(partial(hook, name)) for name, module in step.weights.model.named_modules()]
    try:
        with torch.no_grad():
            yield
    finally:
        for handle in handles:
            handle.remove()
        step.discard()
