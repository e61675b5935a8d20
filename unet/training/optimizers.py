"""The optimizer, updating only on a good step, and the learning rate schedule."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from unet import settings
from unet.errors import InputError
from unet.model.fusion import fused

_FINAL_RATE = 0.01


def rate_factor(options: settings.Optimizer, step: int, steps_per_epoch: int, epochs: int) -> float:
    """The share of the full learning rate at `step`, counted from 0."""
    total = steps_per_epoch * epochs
    warmup = int(options.warmup_fraction * total)
    if step < warmup:
        return (step + 1) / warmup
    if options.schedule == "step":
        return options.decay_factor ** (step // steps_per_epoch // options.decay_every)
    remaining = (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
    return _FINAL_RATE + (1 - _FINAL_RATE) * remaining


class GuardedOptimizer:
    """Fused optimizers skip a bad step on the device. Any other needs the host to look first."""

    def __init__(self, masters: dict[str, nn.Parameter], gradients: Tensor, options: settings.Optimizer) -> None:
        device = gradients.device
        groups = _parameter_groups(masters, options)
        self.on_device = options.factory is None and device.type in ("cuda", "cpu")
        self._gradients = gradients
        self._full_rates = torch.tensor([group["lr"] for group in groups], device=device if self.on_device else "cpu")
        self._rates = self._full_rates.clone()
        self._optimizer = _create(groups, options, self.on_device, device)
        self._link_rates()
        self._is_adamw = type(self._optimizer) is torch.optim.AdamW
        self._fused: Any = None
        if self.on_device:
            # A skipped step allocates the state. Fused SGD leaves it uninitialised, so zero it.
            self.step(torch.tensor(False, device=device), torch.ones((), device=device))
            for tensor in tree_leaves(list(self._optimizer.state.values())):
                tensor.zero_()

    def set_rate(self, factor: float) -> None:
        torch.mul(self._full_rates, factor, out=self._rates)
        if not self.on_device:
            self._link_rates()

    def step(self, good: Tensor, divisor: Tensor) -> None:
        """Update with the gradients over `divisor`; change nothing unless `good`."""
        if self.on_device and self._is_adamw and fused():
            from unet.training.fused_adamw import FusedAdamW

            self._fused = self._fused or FusedAdamW(self._optimizer, self._gradients, self._rates)
            self._fused.step(good, divisor)
        elif self.on_device:
            self._optimizer.found_inf, self._optimizer.grad_scale = (~good).float(), divisor
            self._optimizer.step()
        elif good:
            self._gradients.div_(divisor)
            self._optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        # Rates and flags come from today's settings and device; only what was learnt carries over.
        self._optimizer.load_state_dict(self.state_dict() | {"state": saved["state"]})
        self._fused = None
        self._link_rates()

    def _link_rates(self) -> None:
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate if self.on_device else rate.item()


def _parameter_groups(masters: dict[str, nn.Parameter], options: settings.Optimizer) -> list[dict[str, Any]]:
    """The pretrained parts have their own rates. Biases and norm layers do not decay."""
    rates = {"encoder": options.encoder_learning_rate, "language_model": options.text_learning_rate, "": None}
    members = defaultdict(list)
    for name, parameter in masters.items():
        part = "encoder" if name.startswith("encoder.") else "language_model" if ".language_model." in name else ""
        members[part, parameter.ndim > 1].append(parameter)
    return [
        {
            "params": parameters,
            "lr": rates[part] or options.learning_rate,
            "weight_decay": options.weight_decay if decays else 0.0,
        }
        for (part, decays), parameters in members.items()
    ]


def _create(groups: list[dict[str, Any]], options: settings.Optimizer, fused: bool, device: torch.device) -> Any:
    if options.factory is not None:
        try:
            optimizer = options.factory(groups)
        except Exception as error:  # the user's code
            raise InputError(f"Optimizer.factory failed: {type(error).__name__}: {error}") from error
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError("Optimizer.factory must take parameter groups and return a torch.optim.Optimizer.")
        return optimizer
    if options.name == "sgd":
        return torch.optim.SGD(groups, momentum=options.momentum, fused=fused)
    adam = torch.optim.AdamW if options.name == "adamw" else torch.optim.Adam
    return adam(groups, betas=(options.momentum, 0.99), fused=fused, capturable=device.type == "cuda")
