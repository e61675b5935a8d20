"""Tells the user how the sweep goes."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tqdm import tqdm

from unet.sweep.ranking import ranked, shown
from unet.sweep.study import hours_spent
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Outcome, Slot, Trial, Validation

logger = logging.getLogger(__name__)


class SweepProgress:
    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        self._total = None if plan.max_trials == math.inf else int(plan.max_trials)
        self._bar: tqdm | None = None
        self._waiting = False

    def started(self, trial: Trial, slot: Slot) -> None:
        values = ", ".join(f"{name} = {shown(self._plan.space[name], trial.values[name])}" for name in trial.values)
        verb = "continues" if len(trial.spans) > 1 else "starts"
        logger.info("Trial %d %s on %s: %s", trial.number, verb, slot.device, values)

    def ended(self, trial: Trial, outcome: Outcome, trials: Sequence[Trial]) -> None:
        trials = [replace(each, outcome=outcome) if each.number == trial.number else each for each in trials]
        done = str(sum(bool(each.outcome) for each in trials)) + (f"/{self._total}" if self._total else "")
        value = "" if outcome.value is None else f", {self._plan.monitor} {outcome.value:.4f}"
        best = ranked(trials, self._plan.sign)[0].number == trial.number and outcome.state == "complete"
        note = f"{', the best so far' if best and not self._plan.repeated else ''}. {outcome.reason}".strip()
        level = logging.WARNING if outcome.state in ("failed", "recovered") else logging.INFO
        logger.log(level, "[%s] Trial %d %s%s%s", done, trial.number, outcome.state, value, note)

    def show(self, trials: Sequence[Trial], running: Mapping[int, Validation | None]) -> None:
        done = sum(bool(trial.outcome) for trial in trials)
        if self._bar is None:
            self._bar = tqdm(total=self._total, initial=done, unit="trial", leave=False, disable=None, smoothing=0)
        notes = [f"{number}: epoch {at.epoch}/{at.epochs}" if at else f"{number}" for number, at in running.items()]
        hours = self._plan.sweep.hours
        self._bar.update(done - self._bar.n)
        self._bar.set_postfix_str(", ".join([f"{hours_spent(trials):.2f}/{hours:g} h", *notes] if hours else notes))
        waiting = not running and any(trial.state == "running" for trial in trials)
        if waiting and not self._waiting:
            logger.info("Waiting for other workers' trials, to take over any that are abandoned. Ctrl-C is safe.")
        self._waiting = waiting

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
