"""One training step, for every opt level and device: accumulate gradients, then check and update.

Neither part waits for the device, and each replays as a CUDA graph where it can.
"""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from unet import settings
from unet.devices import is_out_of_memory
from unet.errors import InputError, UnetError, brief_reason
from unet.model.criterion import JointCriterion
from unet.model.cuda_graphs import CudaGraphs, urgent_stream
from unet.model.fusion import fusing
from unet.model.fusion.launching import rehearsing
from unet.model.network import JointUNet
from unet.structures.batch import Batch, Tensors
from unet.training.distributed import Ranks
from unet.training.forward import ForwardPass
from unet.training.optimizers import GuardedOptimizer
from unet.training.precision import LossScale, PrecisionPlan
from unet.training.weight_gradients import adding_weight_gradients, separate_weight_gradients
from unet.training.weights import Weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepParts:
    """What a step is built from, at any precision."""

    model: JointUNet  # fp32, copied and never changed
    criterion: JointCriterion
    optimizer: settings.Optimizer
    ranks: Ranks
    seed: int = 0
    average_decay: float = 0.998
    cuda_graph: bool = True
    compile: bool = False


class StepReport(NamedTuple):
    terms: dict[str, float]  # of the loss
    gradient_norm: float
    loss_scale: float
    forward_finite: bool
    applied: bool


class TrainingStep:
    def __init__(self, parts: StepParts, precision: PrecisionPlan) -> None:
        self.parts, self.precision, self.device = parts, precision, parts.ranks.device
        self.weights = Weights(parts.model, precision, self.device)
        self.optimizer = GuardedOptimizer(self.weights.masters, self.weights.gradients, parts.optimizer)
        self.scale = LossScale(precision.loss_scale, self.device)
        self.updates = torch.zeros((), device=self.device)
        self._criterion = parts.criterion.to(self.device)
        self._report = torch.zeros(len(parts.criterion.names) + 4, device=self.device)
        self.compiled, self.fused = parts.compile, parts.cuda_graph and self.device.type == "cuda"
        forward = partial(ForwardPass, self.weights.model, self._criterion, partial(precision.autocast, self.device))
        self._forwards = {compiled: forward(compiled) for compiled in {False, parts.compile}}
        self._graphs = CudaGraphs() if parts.cuda_graph and self.device.type == "cuda" else None
        self._side_streams = [urgent_stream(0), urgent_stream(0)] if self.graphed else []
        if self.graphed:
            separate_weight_gradients(self.weights.model, self.weights.totals, self.weights.rounded_copies())
        self._accumulators: dict[tuple[torch.Size, ...], Callable[..., None]] = {}
        self._updater: Callable[[], None] | None = None

    @property
    def graphed(self) -> bool:
        return self._graphs is not None

    def totals(self, batch: Batch) -> Tensor | None:
        """The loss denominators of the whole batch, over all ranks. A lone rank counts them as it accumulates."""
        if self.parts.ranks.size == 1:
            return None
        totals = self._criterion.totals(batch)
        self.parts.ranks.add_up(totals)
        return totals

    def accumulate(self, batch: Batch, totals: Tensor | None, step: int, micro_batch: int) -> None:
        if totals is None and micro_batch < len(batch.images):
            totals = self._criterion.totals(batch)
        shared = {} if totals is None else {"totals": totals}
        for row in range(0, len(batch.images), micro_batch):
            inputs = batch.rows(row, row + micro_batch).tensors() | shared
            if _shapes(inputs) not in self._accumulators:
                self._accumulators[_shapes(inputs)] = self._prepare(inputs)
        for _, part in self.seeded_parts(batch, step, micro_batch):
            inputs = part.tensors() | shared
            self._accumulators[_shapes(inputs)](**inputs)

    def update(self, rate_factor: float) -> Tensor:
        """Apply what has accumulated, if it is finite. The result is for `read_report`, whenever convenient."""
        self.parts.ranks.add_up(self.weights.pending)
        self.optimizer.set_rate(rate_factor)
        (self._updater or self._update)()
        return self._report.clone()

    def read_report(self, row: list[float]) -> StepReport:
        *values, gradient_norm, loss_scale, forward_finite, applied = row
        terms = dict(zip(self._criterion.names, values, strict=True))
        return StepReport(terms, gradient_norm, loss_scale, bool(forward_finite), bool(applied))

    def seeded_parts(self, batch: Batch, step: int, micro_batch: int) -> Iterator[tuple[int, Batch]]:
        """Each micro-batch and its first row, with the device's randomness set by (seed, step, rank, row)."""
        for row in range(0, len(batch.images), micro_batch):
            entropy = np.random.SeedSequence([self.parts.seed, step, self.parts.ranks.rank, row])
            _seed(self.device, int(entropy.generate_state(1)[0]))
            yield row, batch.rows(row, row + micro_batch)

    def losses(self, batch: Batch, totals: Tensor | None = None, fast: bool = False) -> Tensor:
        """The criterion's terms. Unless `fast`, they are computed plainly, so that hooks see every layer."""
        self.weights.round()
        with fusing(fast and self.fused):
            return self._forwards[fast and self.compiled](batch, totals, side_by_side=fast and self.graphed)

    def discard(self) -> None:
        """Forget every forward and backward pass since the last update."""
        self.weights.publish()

    def free_memory(self) -> None:
        """Drop the graphs and their memory. They are captured again when needed."""
        self._accumulators.clear()
        self._updater = None
        gc.collect()
        torch.cuda.empty_cache()
        if self._graphs:
            self._graphs.forget()

    def average_state(self) -> dict[str, Tensor]:
        return _on_cpu(dict(self.weights.average.state_dict()))

    def state_dict(self) -> dict[str, Any]:
        """All but the average, in fp32, so that it loads at any precision on any device."""
        state = {"weights": self.weights.named_values, "optimizer": self.optimizer.state_dict()}
        return _on_cpu(state) | {"loss_scale": self.scale.state_dict(), "updates": int(self.updates)}

    def load_state_dict(self, state: dict[str, Any], average: dict[str, Tensor]) -> None:
        self.free_memory()  # the graphs point at the optimizer state that loading replaces
        self.weights.load(state["weights"], average)
        self.optimizer.load_state_dict(state["optimizer"])
        self.scale.load_state_dict(state["loss_scale"])
        self.updates.fill_(state["updates"])

    def _accumulate(self, totals: Tensor | None = None, **tensors: Tensor) -> None:
        """A batch's tensors, with the `totals` of the larger one that it is a part of."""
        terms, parameters = self.losses(Batch.of(tensors), totals, fast=True), self.weights.parameters
        gradients: Sequence[Tensor | None] = [None] * len(parameters)
        with adding_weight_gradients(self._side_streams if self.graphed else []) as reached:
            if terms.requires_grad:
                scaled = terms.sum() * self.scale.value
                gradients = torch.autograd.grad(scaled, list(parameters.values()), allow_unused=True)
        reached.update(name for name, each in zip(parameters, gradients, strict=True) if each is not None)
        self._refuse_idle_heads(reached)
        self.weights.add(gradients, terms.detach())

    def _refuse_idle_heads(self, reached: Iterable[str]) -> None:
        learning = {name.split(".")[1] for name in reached if name.startswith("heads.")}
        for task in self.weights.model.tasks:
            if task.name not in learning:
                raise InputError(
                    f"The head '{task.title}' gets no gradient from the {task.loss_name} loss, so it cannot learn. "
                    "A loss of your own must be computed from the logits, without detach() or no_grad()."
                )

    @torch.no_grad()
    def _update(self) -> None:
        weights = self.weights
        norm = weights.gradients.dot(weights.gradients).sqrt() / self.scale.value
        forward_finite, good = self.check_finite(norm)
        self._report.copy_(torch.cat([weights.terms, torch.stack([norm, self.scale.value, forward_finite, good])]))

        clip = self.parts.optimizer.clip_norm
        with fusing(self.fused):
            self.optimizer.step(good, self.scale.value * (norm / clip).clamp(min=1) if clip else self.scale.value)
        weights.keep_statistics(good, self.parts.ranks.size)
        weights.publish()
        # The average starts short, so that it soon forgets the random weights.
        share = (9 / (self.updates + 10)).clamp(min=1 - self.parts.average_decay)
        weights.averaged.lerp_(weights.values, share * good)
        self.updates.add_(good)
        self.scale.update(applied=good, overflowed=forward_finite & ~good)

    def check_finite(self, norm: Tensor) -> tuple[Tensor, Tensor]:
        """Whether the forward pass was finite, and whether the gradients were too."""
        forward_finite = (self.weights.terms.sum() + self.weights.new_statistics.sum()).isfinite()
        return forward_finite, forward_finite & norm.isfinite()

    def _prepare(self, inputs: Tensors) -> Callable[..., None]:
        """Compile and capture for this shape, as far as that works, leaving all state as it was."""
        try:
            with self._graphs.own_stream() if self._graphs else nullcontext():
                if self.compiled:
                    self._try("compile", lambda: self._accumulate(**inputs))
                if self.fused and not self._accumulators:
                    self._try("fuse", lambda: self._try_kernels(inputs))
            replay = self._try("capture", lambda: self._capture(inputs)) if self.graphed else None
        finally:
            self.discard()
        return replay or self._accumulate

    def _try_kernels(self, inputs: Tensors) -> None:
        for context in (rehearsing, nullcontext):
            with context():
                self._accumulate(**inputs)
                if self.optimizer.on_device:
                    self._spoil()
                    self._update()

    def _spoil(self) -> None:
        """An update on a NaN loss runs every kernel and changes nothing."""
        self.weights.terms.fill_(torch.nan)

    def _capture(self, inputs: Tensors) -> Callable[..., None]:
        assert self._graphs is not None
        if self._updater is None and self.optimizer.on_device:
            self._updater = self._graphs.capture(self._update, {}, self._spoil)
        return self._graphs.capture(self._accumulate, inputs)

    def _try(self, action: str, attempt: Callable[[], Any]) -> Any:
        try:
            return attempt()
        except Exception as error:  # a fault in the step itself raises again when it runs plainly
            if is_out_of_memory(error) or isinstance(error, UnetError):
                raise
            reason = f"{type(error).__name__}: {brief_reason(error)}"
        if action == "compile":
            self.compiled = False
            logger.warning("The step runs uncompiled, because torch.compile failed: %s", reason)
        elif action == "fuse":
            self.fused = False
            logger.warning("The step is slower without its kernels, which need Triton and a C compiler: %s", reason)
        else:
            self._graphs = None
            logger.warning("The step runs eagerly, because capturing its CUDA graph failed: %s", reason)
        return None


def _shapes(tensors: Tensors) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in tensors.values())


def _seed(device: torch.device, seed: int) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def _on_cpu(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), tree)
