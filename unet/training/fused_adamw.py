"""AdamW over flat buffers as one Triton kernel. torch's takes tensor by tensor, in blocks too large to fill a GPU."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

from unet.model.fusion.launching import launch
from unet.training.weights import ALIGNMENT

_RUN, _RUNS = tl.constexpr(ALIGNMENT), tl.constexpr(16)  # a run of elements lies in one parameter; a program has some


class FusedAdamW:
    """Takes the steps of a torch optimizer, whose state it moves to buffers laid out as `gradients` is."""

    def __init__(self, optimizer: Any, gradients: Tensor, rates: Tensor) -> None:
        groups, options = optimizer.param_groups, optimizer.defaults
        parameters = [each for group in groups for each in group["params"]]
        self._gradients, self._values = gradients, parameters[0].detach().as_strided(gradients.shape, (1,), 0)
        self._moments = {name: torch.zeros_like(gradients) for name in ("exp_avg", "exp_avg_sq")}
        self._steps = torch.stack([optimizer.state[each]["step"] for each in parameters])
        for parameter, step in zip(parameters, self._steps, strict=True):
            state, place = optimizer.state[parameter], (parameter.shape, parameter.stride(), parameter.storage_offset())
            state.update({name: flat.as_strided(*place).copy_(state[name]) for name, flat in self._moments.items()})
            state["step"] = step
        group_of_run = torch.zeros(len(gradients) // ALIGNMENT, dtype=torch.int8)
        for number, group in enumerate(groups):
            for each in group["params"]:
                group_of_run[each.storage_offset() // ALIGNMENT :][: triton.cdiv(each.numel(), ALIGNMENT)] = number
        decays = rates.new_tensor([group["weight_decay"] for group in groups])
        self._options = group_of_run.to(rates.device), rates, decays, *map(float, options["betas"]), options["eps"]

    def step(self, good: Tensor, divisor: Tensor) -> None:
        runs, buffers = len(self._values) // ALIGNMENT, (self._values, self._gradients, *self._moments.values())
        self._steps.add_(good)
        launch(_step, (triton.cdiv(runs, _RUNS.value),), *buffers, runs, self._steps, good, divisor, *self._options)


@triton.jit(do_not_specialize=["runs"])
def _step(
    values: Value,
    gradients: Value,
    means: Value,
    squares: Value,
    runs: Value,
    steps: Value,
    good: Value,
    divisor: Value,
    group_of_run: Value,
    rates: Value,
    decays: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
) -> None:
    if tl.load(good):
        run = tl.program_id(0).to(tl.int64) * _RUNS + tl.arange(0, _RUNS)[:, None]
        at, inside, step = run * _RUN + tl.arange(0, _RUN)[None, :], run < runs, tl.load(steps)
        group = tl.load(group_of_run + run, inside, 0).to(tl.int32)
        rate, gradient = tl.load(rates + group), tl.load(gradients + at, inside, 0.0) / tl.load(divisor)
        mean = beta1 * tl.load(means + at, inside, 0.0) + (1 - beta1) * gradient
        square = beta2 * tl.load(squares + at, inside, 0.0) + (1 - beta2) * gradient * gradient
        deviation = tl.sqrt(square / (1 - tl.exp(step * tl.log(beta2)))) + epsilon
        value = tl.load(values + at, inside, 0.0)
        change = tl.load(decays + group) * value + mean / (1 - tl.exp(step * tl.log(beta1))) / deviation
        tl.store(values + at, value - rate * change, inside)
        tl.store(means + at, mean, inside)
        tl.store(squares + at, square, inside)
