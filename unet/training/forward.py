"""The training forward pass, in parts that a GPU can run side by side."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from unet.model.criterion import JointCriterion, loss_terms
from unet.model.cuda_graphs import urgent_stream
from unet.model.fusion import fused
from unet.model.network import JointUNet, Stages
from unet.model.task import Features
from unet.structures.batch import Batch

_MOST_COMPILATIONS = 64  # of one function; all the heads share two, for each shape of batch


class _Scored(NamedTuple):
    loss: Tensor
    tokens: Tensor | None  # for a head that builds on this one


class ForwardPass:
    """The heads and their losses are hundreds of small kernels, each of which leaves most of a GPU idle.

    So a task can have a stream of its own. Autograd keeps its backward pass on that stream.
    """

    def __init__(
        self, model: JointUNet, criterion: JointCriterion, autocast: Callable[[], torch.autocast], compiled: bool
    ) -> None:
        self._model, self._criterion, self._autocast = model, criterion, autocast
        prepared = partial(torch.compile, dynamic=False, disable=not compiled)
        self._stage, self._loss = prepared(self._run_stage), prepared(self._run_head_and_loss)
        self._streams: dict[str, torch.cuda.Stream] = {}
        self._fully_fused = {task.name for task in model.tasks if task.is_fully_fused}
        self._built_on = tuple(task.builds_on for task in model.tasks)

    @torch._dynamo.config.patch(recompile_limit=_MOST_COMPILATIONS)
    def __call__(self, batch: Batch, totals: Tensor | None, side_by_side: bool) -> Tensor:
        """The criterion's terms. For a part of a batch, pass the whole batch's `totals`."""
        aside = [task for task in self._model.tasks if task.side_stream]
        if side_by_side and not self._streams:
            for task in aside:
                self._streams[task.name] = self._streams.get(task.builds_on or "") or urgent_stream(2)
        trunk = self._run_stage if self._model.encoder.is_fully_fused and fused() else self._stage
        streams, plain = self._streams if side_by_side else {}, self._model.stages()

        def prompt(name: str, batch: Batch) -> Any:
            with _branch(streams.get(name)):
                return self._stage(plain.prompts[name], batch)

        def loss(name: str, features: Any, prompt: Any) -> _Scored:
            with _branch(streams.get(name), tree_leaves(features)):
                run = self._run_head_and_loss if name in self._fully_fused and fused() else self._loss
                return run(name, plain.heads[name], features, prompt, batch)

        with _branch(next(reversed(streams.values()), None)):
            totals = self._criterion.totals(batch) if totals is None else totals
        # The side streams go first, or they would wait for the heads on the main one.
        losses = {name: partial(loss, name) for name in (*(task.name for task in aside), *plain.heads)}
        prompts = {name: partial(prompt, name) for name in plain.prompts}
        sums = self._model(batch, Stages(prompts, partial(trunk, plain.features), losses)).heads
        for stream in streams.values():
            torch.cuda.current_stream().wait_stream(stream)
        return loss_terms(torch.stack([sums[name].loss for name in plain.heads]), totals)

    def _run_stage(self, stage: Callable[..., Any], *inputs: Any) -> Any:
        with self._autocast():
            return stage(*inputs)

    def _run_head_and_loss(self, name: str, head: Any, features: Features, prompt: Any, batch: Batch) -> _Scored:
        """As one function, so that the compiler need not write out what the loss does not read."""
        with self._autocast():
            output = head(features, prompt)
        tokens = output.tokens if name in self._built_on else None
        return _Scored(self._criterion.weighted_sum(name, output, batch), tokens)


@contextmanager
def _branch(stream: torch.cuda.Stream | None, inputs: Iterable[Tensor] = ()) -> Iterator[None]:
    """Work inside runs on `stream`, after all that has been queued so far."""
    if stream is None:
        yield
        return
    stream.wait_stream(torch.cuda.current_stream())
    for tensor in inputs:
        tensor.record_stream(stream)  # or its memory could be reused while the branch's backward pass reads it
    with torch.cuda.stream(stream):
        yield
