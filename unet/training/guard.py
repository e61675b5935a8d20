"""Runs steps and keeps the run alive: it answers non-finite values and lack of memory, or stops with the cause."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from unet import settings
from unet.devices import is_out_of_memory
from unet.errors import RunError
from unet.loading.loader import TrainingLoader
from unet.structures.batch import Batch
from unet.training.diagnosis import find_fault, precision_report
from unet.training.precision import MIN_SCALE, PrecisionPlan, plan_precision, safer_precision
from unet.training.step import StepParts, StepReport, TrainingStep

logger = logging.getLogger(__name__)
ReviewedStep = tuple[int, tuple[str, ...], StepReport]  # index, sample ids, outcome

REVIEW_INTERVAL = 16  # steps between looks at the device
# A dynamic scale needs 24 skips to fall from its ceiling to its floor, so more than that is no overflow.
MAX_SKIPS, RECENT_STEPS = 28, 48
_MOST_WARNINGS = 5  # after these, each epoch's line still counts the skips
_ADVICE = (
    "Lower Optimizer.learning_rate, keep Optimizer.clip_norm above 0, and check the samples named "
    "and any loss, transform or weights of your own."
)


class NonFiniteError(RunError):
    """Non-finite values that no precision cures."""


@dataclass
class Adjustments:
    """How the run differs from its settings, after recoveries."""

    micro_batch: int
    validation_batch: int
    precision: settings.Precision
    recoveries: list[dict[str, Any]] = field(default_factory=list)


class Guard:
    def __init__(self, parts: StepParts, loader: TrainingLoader, adjustments: Adjustments, recover: bool) -> None:
        self.parts, self.loader, self.adjustments, self.recover = parts, loader, adjustments, recover
        self.step = TrainingStep(parts, plan_precision(adjustments.precision, parts.ranks.device))
        self.unreviewed: dict[int, tuple[str, ...]] = {}  # sample ids by step: the suspects after a crash
        self._rows: list[Tensor] = []
        self._batches: Iterator[tuple[tuple[str, ...], Batch]] | None = None
        self._index = 0
        self._recent_skips: deque[bool] = deque(maxlen=RECENT_STEPS)
        self._new_recoveries: list[dict[str, Any]] = []
        self._reported = False
        self._warnings_left = _MOST_WARNINGS

    def run(self, index: int, rate_factor: float) -> None:
        """Start step `index`. It returns before the device has finished; `review` tells how it went."""
        self._index = index
        self.unreviewed[index], batch = self.within_memory("micro_batch", self._next_batch)
        if not self._reported:
            self._reported = True
            for line in self.within_memory("micro_batch", lambda size: precision_report(self.step, batch, size)):
                logger.info(line)
        totals = self.step.totals(batch)
        self.within_memory("micro_batch", lambda size: self.step.accumulate(batch, totals, index, size))
        self._rows.append(self.step.update(rate_factor))

    def review(self) -> list[ReviewedStep]:
        """Wait for the steps started since the last review, act on what went wrong, and report them."""
        reports = map(self.step.read_report, torch.stack(self._rows).tolist() if self._rows else [])
        steps = [(index, ids, report) for (index, ids), report in zip(self.unreviewed.items(), reports, strict=True)]
        self._recent_skips.extend(not report.applied for _, _, report in steps)
        faulty = [index for index, _, report in steps if not report.forward_finite]
        if faulty:
            self._answer_bad_forward(faulty[0])
        skipped = [step for step in steps if not step[2].applied]
        self._warn_of_bad_gradients(skipped)
        if skipped and sum(self._recent_skips) >= MAX_SKIPS:
            self._lower_precision(
                f"{sum(self._recent_skips)} of the last {len(self._recent_skips)} steps had non-finite gradients or "
                f"losses at {self.step.precision}; the last samples: {', '.join(skipped[-1][1])}"
            )
        self.share_recoveries()
        self.unreviewed, self._rows = {}, []
        return steps

    def within_memory[Result](self, size_name: str, work: Callable[[int], Result]) -> Result:
        """`work(size)`, with the size in `adjustments` of that name halved until it fits."""
        freed = False
        while True:
            size = getattr(self.adjustments, size_name)
            try:
                return work(size)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # Out here the traceback is gone, and with it the failed attempt's tensors.
            self.step.free_memory()
            self.step.discard()
            if size == 1 and freed:
                raise RunError(
                    "Out of memory with one image at a time. Lower Data.image_size, or choose a smaller UNet.encoder."
                )
            freed, half = True, (size + 1) // 2
            self._record(
                "out_of_memory",
                f"Out of memory in {'training' if size_name == 'micro_batch' else 'validation'} with {size} at a time",
                f"going on with {half} at a time, at the same effective batch size",
                "lower Data.batch_size or Data.image_size",
                {size_name: half},
            )
            setattr(self.adjustments, size_name, half)

    def share_recoveries(self) -> None:
        """Make every rank's recoveries everyone's."""
        for recovery in self.parts.ranks.gather(self._new_recoveries):
            if recovery not in self.adjustments.recoveries:
                self.adjustments.recoveries.append(recovery)
                logger.warning("%s; %s.", recovery["cause"], recovery["action"])
            for name in recovery.keys() & {"micro_batch", "validation_batch"}:
                if recovery[name] < getattr(self.adjustments, name):
                    setattr(self.adjustments, name, recovery[name])
                    self.step.free_memory()
        self._new_recoveries = []

    def _next_batch(self, _: int) -> tuple[tuple[str, ...], Batch]:
        # A stream that has raised is finished, so it is kept only once it has delivered.
        batches, self._batches = self._batches or self.loader.batches(self._index), None
        delivered = next(batches)
        self._batches = batches
        return delivered

    def _warn_of_bad_gradients(self, skipped: list[ReviewedStep]) -> None:
        """Overflow that a dynamic scale is about to cure is no news."""
        for index, ids, report in skipped:
            curable = self.step.scale.dynamic and report.loss_scale > MIN_SCALE
            if report.forward_finite and not curable and self._warnings_left:
                self._warnings_left -= 1
                logger.warning(
                    "Step %d was skipped: its loss is finite, but its gradients are not (scale %g). Samples: %s.",
                    *(index + 1, report.loss_scale, ", ".join(ids)),
                )

    def _answer_bad_forward(self, index: int) -> None:
        ids, batch = self.loader.batch_at(index)
        self.step.free_memory()

        def faults(step: TrainingStep) -> list[str]:
            fault = self.within_memory("micro_batch", lambda size: find_fault(step, ids, batch, index, size))
            return self.parts.ranks.gather([str(fault)] if fault else [])

        heading = f"Step {index + 1} is non-finite in the forward pass at {self.step.precision}"
        if not (found := faults(self.step)):
            logger.warning("%s, but not when run again. It changed nothing. Samples: %s.", heading, ", ".join(ids))
        elif self.step.precision.dtype == torch.float32:
            raise NonFiniteError(f"{heading}, {found[0]}.\n{_ADVICE}")
        elif faults(self._rebuilt(PrecisionPlan())):
            raise NonFiniteError(f"{heading}, {found[0]}. Float32 does not cure it.\n{_ADVICE}")
        else:
            self._lower_precision(f"{heading}, {found[0]}. It is finite in float32")

    def _lower_precision(self, cause: str) -> None:
        safer = safer_precision(self.step.precision, self.step.device)
        if safer is None:
            raise NonFiniteError(f"{cause}.\n{_ADVICE}")
        plan = plan_precision(safer, self.step.device)
        cure = f"set Precision.opt_level = {safer.opt_level!r} and Precision.dtype = {safer.dtype!r}"
        self._record("precision", cause, f"going on at {plan}", cure, {"precision": asdict(safer)})
        self.adjustments.precision, self.step = safer, self._rebuilt(plan)
        self._recent_skips.clear()
        self._reported = False

    def _rebuilt(self, precision: PrecisionPlan) -> TrainingStep:
        self.step.free_memory()
        step = TrainingStep(self.parts, precision)
        step.load_state_dict(self.step.state_dict(), self.step.average_state())
        return step

    def _record(self, kind: str, cause: str, action: str, cure: str, change: dict[str, Any]) -> None:
        if not self.recover:
            raise RunError(f"{cause}. Trainer.recover is False, so the run stops. To avoid it, {cure}.")
        self._new_recoveries.append({"kind": kind, "step": self._index + 1, "cause": cause, "action": action, **change})
