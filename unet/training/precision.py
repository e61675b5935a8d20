"""Apex's opt levels on native torch: what each means, which suits a device, and the loss scale."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from unet.devices import dtype_name, native_half_types
from unet.errors import InputError
from unet.settings import Precision

MIN_SCALE, FIRST_SCALE, MAX_SCALE = 1.0, 2.0**14, 2.0**24
GROWTH_INTERVAL = 500


@dataclass(frozen=True)
class PrecisionPlan:
    opt_level: str = "O0"
    dtype: torch.dtype = torch.float32
    keep_batchnorm_fp32: bool = True
    master_weights: bool = False
    loss_scale: float | Literal["dynamic"] = 1.0
    note: str = ""

    @property
    def half_weights(self) -> bool:
        return self.opt_level in ("O2", "O3")

    def autocast(self, device: torch.device) -> torch.autocast:
        enabled = self.opt_level == "O1"
        # The cache of cast weights would go stale inside a CUDA graph.
        return torch.autocast(device.type, self.dtype if enabled else torch.float16, enabled, cache_enabled=False)

    def __str__(self) -> str:
        return f"{self.opt_level} {dtype_name(self.dtype)}"


def plan_precision(options: Precision, device: torch.device) -> PrecisionPlan:
    _refuse_contradictions(options)
    level, native = options.opt_level, native_half_types(device)
    if level == "O0":
        return PrecisionPlan(loss_scale=options.loss_scale or 1.0)
    if options.dtype is None and not native:
        note = f"this {device.type} device has no fast half precision, so {level} runs in float32"
        return PrecisionPlan(loss_scale=options.loss_scale or 1.0, note=note)
    dtype = getattr(torch, options.dtype) if options.dtype else native[0]
    if dtype == torch.bfloat16 and device.type == "cuda" and dtype not in native:
        raise InputError("This GPU has no bfloat16, which needs compute capability 8. Set Precision.dtype = None.")
    return PrecisionPlan(
        level,
        dtype,
        keep_batchnorm_fp32=level != "O3" if options.keep_batchnorm_fp32 is None else options.keep_batchnorm_fp32,
        master_weights=level == "O2" if options.master_weights is None else options.master_weights,
        # bfloat16 has the range of float32, so nothing underflows and there is nothing to scale.
        loss_scale=options.loss_scale or ("dynamic" if dtype == torch.float16 and level != "O3" else 1.0),
        note="" if dtype in native else "emulated here and slow: Precision.dtype = None picks the fastest",
    )


def safer_precision(plan: PrecisionPlan, device: torch.device) -> Precision | None:
    """The next setting to try after non-finite values; None if `plan` is already the safest."""
    if plan.dtype == torch.float16 and torch.bfloat16 in native_half_types(device):
        return Precision("O1", "bfloat16")
    return None if plan.dtype == torch.float32 and plan.loss_scale == 1 else Precision("O0")


def _refuse_contradictions(options: Precision) -> None:
    for name, in_fp32 in (("keep_batchnorm_fp32", True), ("master_weights", False)):
        value = getattr(options, name)
        if value is not None and (options.opt_level == "O1" or (options.opt_level == "O0" and value != in_fp32)):
            raise InputError(
                f"Precision.{name} = {value} cannot apply at {options.opt_level}, where all weights stay float32. "
                "Leave it at None, or set Precision.opt_level to 'O2' or 'O3'."
            )
    if isinstance(options.loss_scale, float) and not MIN_SCALE <= options.loss_scale <= MAX_SCALE:
        raise InputError(f"Precision.loss_scale must be 'dynamic' or lie between {MIN_SCALE:.0f} and {MAX_SCALE:.0f}.")


class LossScale:
    """Lives on the device, has a floor and a ceiling, and does not sink when the forward pass is at fault."""

    def __init__(self, setting: float | str, device: torch.device) -> None:
        self.dynamic = setting == "dynamic"
        self.value = torch.tensor(FIRST_SCALE if self.dynamic else float(setting), device=device)
        self.good_steps = torch.zeros((), device=device)

    def update(self, applied: Tensor, overflowed: Tensor) -> None:
        if self.dynamic:
            good_steps = self.good_steps + applied
            grow = good_steps >= GROWTH_INTERVAL
            self.value.mul_(1 + grow - 0.5 * overflowed).clamp_(MIN_SCALE, MAX_SCALE)
            self.good_steps.copy_(good_steps * ~(grow | overflowed))

    def state_dict(self) -> list[float] | None:
        return [self.value.item(), self.good_steps.item()] if self.dynamic else None

    def load_state_dict(self, state: list[float] | None) -> None:
        if self.dynamic and state:
            self.value.fill_(state[0])
            self.good_steps.fill_(state[1])
