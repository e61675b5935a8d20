"""The network and its decoding, as fast as the device allows: in half precision and as CUDA graphs on a GPU."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from unet.devices import is_out_of_memory, native_half_types
from unet.errors import brief_reason
from unet.model.cuda_graphs import CudaGraphs
from unet.model.deployed import deployed
from unet.model.network import JointUNet, Outputs
from unet.model.task import Decoding
from unet.structures.batch import Batch, Tensors

logger = logging.getLogger(__name__)

_PLAIN_RUNS = 2  # of a kind of batch, before it is worth a graph
_MOST_GRAPHS, _MOST_KINDS = 24, 4096
_FIRST_ROWS = 32
_MOST_ROW_PAIRS = 2**17  # in a batch. Suppression in a graph compares a hundred pairs of cells for each


class Decoded(NamedTuple):
    tensors: Tensors
    finite: bool
    batch: Batch | None = None  # these two on the device, unless a graph ran
    outputs: Outputs | None = None


class _Replayed(NamedTuple):
    tensors: Tensors
    verdicts: Tensor  # whether all is finite, then `Decoding.overflows`


class Runner:
    """For a model that no longer changes. It is fp32, in eval mode, on `device`. One thread may call it at a time."""

    def __init__(self, model: JointUNet, device: torch.device, graphs: bool = False) -> None:
        self.model, self.device = model, device
        self._dtype = torch.float16 if torch.float16 in native_half_types(device) else torch.float32
        self._is_graphed = graphs and device.type == "cuda"
        self._runs, self._replays = Counter[Hashable](), dict[Hashable, Callable[..., _Replayed]]()
        self._rows = _FIRST_ROWS

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh. Graphs cannot be copied, and the folded weights would double its size."""
        return Runner, (self.model, self.device, self._is_graphed)

    @torch.inference_mode()
    def __call__(self, batch: Batch, limits: Tensor, threshold: float) -> Decoded:
        """`Decoding` explains the arguments, which may lie on the CPU."""
        with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
            decoded = self._replayed(batch, limits, threshold) or self._run_fast(batch, limits, threshold)
            if not decoded.finite and self._dtype != torch.float32:
                return self._run(self.model, batch, limits, threshold)
        return decoded

    @cached_property
    def _fast(self) -> JointUNet:
        return deployed(self.model, self._dtype)

    @cached_property
    def _graphs(self) -> CudaGraphs:
        return CudaGraphs(alone=False)

    def _run_fast(self, batch: Batch, limits: Tensor, threshold: float) -> Decoded:
        try:
            return self._run(self._fast, batch, limits, threshold)
        except RuntimeError as error:  # some layer of some encoder, or some GPU, lacks a kernel
            if is_out_of_memory(error) or self._dtype == torch.float32:
                raise
            logger.warning("Prediction goes on in float32, as float16 failed: %s", brief_reason(error))
        self._fast, self._dtype, self._is_graphed = self.model, torch.float32, False
        return self._run(self.model, batch, limits, threshold)

    def _run(self, model: JointUNet, batch: Batch, limits: Tensor, threshold: float) -> Decoded:
        batch = batch.map(lambda tensor: tensor.to(self.device, non_blocking=True))
        outputs = model(batch)
        tensors = model.decode(outputs, limits.to(self.device), threshold)
        found = tensors["found_scores"].shape[1] if "found_scores" in tensors else 0
        while self._rows < 1.5 * found:
            self._rows *= 2
        return Decoded(tensors, bool(_is_finite(outputs, tensors)), batch, outputs)

    def _replayed(self, batch: Batch, limits: Tensor, threshold: float) -> Decoded | None:
        """None where no graph gives the whole answer."""
        if not self._is_graphed or len(limits) * self._rows**2 > _MOST_ROW_PAIRS:
            return None
        inputs = batch.tensors() | {"limits": limits}
        kind = threshold, self._rows, *((each.shape, each.dtype) for each in inputs.values())
        if kind not in self._replays and len(self._replays) < _MOST_GRAPHS and len(self._runs) < _MOST_KINDS:
            self._runs[kind] += 1
            if self._runs[kind] > _PLAIN_RUNS:
                self._capture(kind, partial(self._in_fixed_shapes, threshold), inputs)
        if kind not in self._replays:
            return None
        tensors, verdicts = self._replays[kind](**inputs)
        tensors = {name: each.clone() for name, each in tensors.items()}
        finite, *overflows = verdicts.tolist()
        return None if any(overflows) else Decoded(tensors, finite)

    def _capture(self, kind: Hashable, function: Callable[..., _Replayed], inputs: Tensors) -> None:
        try:
            examples = {name: each.to(self.device) for name, each in inputs.items()}
            self._replays[kind] = self._graphs.capture(function, examples)
        except RuntimeError as error:
            self._is_graphed = False
            self._replays.clear()
            if not is_out_of_memory(error):
                logger.warning("Prediction runs eagerly, as capturing its CUDA graph failed: %s", brief_reason(error))

    def _in_fixed_shapes(self, threshold: float, limits: Tensor, **tensors: Tensor) -> _Replayed:
        outputs = self._fast(Batch.of(tensors))
        decoding = Decoding(outputs.features, limits, threshold, {}, self._rows)
        decoded = self._fast.decode_into(outputs, decoding)
        return _Replayed(decoded, torch.stack([_is_finite(outputs, decoded), *decoding.overflows]))


def _is_finite(outputs: Outputs, decoded: Tensors) -> Tensor:
    """The features and raw outputs are checked too, because roi_pool and decoding hide NaN."""
    tensors = {id(tensor): tensor for tensor in tree_leaves((outputs, decoded))}.values()
    return torch.stack([tensor.sum(dtype=torch.float32) for tensor in tensors]).isfinite().all()
