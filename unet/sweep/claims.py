"""Decides which trial this worker runs next: one that was abandoned, or a new one within the budget."""

import math
import socket
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, replace

from filelock import BaseFileLock

from unet.sweep.brief import Brief
from unet.sweep.folder import SweepFolder
from unet.sweep.records import Outcome, Owner, Trial
from unet.sweep.sampling import propose
from unet.sweep.study import Study, hours_spent

HEARTBEAT_SECONDS = 15
SILENCE_SECONDS = 120  # after which a worker elsewhere counts as dead


@dataclass
class Claim:
    trial: Trial
    lock: BaseFileLock


class Claims:
    """The storage has no locks. Numbers keep new trials apart, and of two workers that take one over, the last wins."""

    def __init__(self, brief: Brief, study: Study, folder: SweepFolder) -> None:
        self._brief, self._study, self._folder = brief, study, folder
        self._owner = Owner(uuid.uuid4().hex, socket.gethostname(), str(folder.path.resolve()))
        self._heard: dict[int, tuple[object, float]] = {}
        self.trials: list[Trial] = []  # as last read

    def refresh(self) -> None:
        heard, self._heard = self._heard, {}  # after an outage, everyone has the full time to speak again
        self.trials = self._study.trials()
        # Silence is timed on this machine's clock, so the machines' clocks need not agree.
        for trial in self.unfinished():
            sign = trial.owner, trial.spans
            previous = heard.get(trial.number)
            self._heard[trial.number] = previous if previous and previous[0] == sign else (sign, time.monotonic())

    def unfinished(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.outcome and trial.number < self._brief.max_trials]

    def within_budget(self) -> bool:
        hours = self._brief.sweep.hours or math.inf
        return len(self.trials) < self._brief.max_trials and hours_spent(self.trials) < hours

    def take(self, running: Collection[int]) -> Claim | None:
        for number in [trial.number for trial in self.unfinished()]:  # a failed attempt reads the trials again
            if number not in running and self._may_be_abandoned(number) and (claim := self._take(number)):
                return claim
        if not self.within_budget():
            return None
        number = self._study.add(self._owner)
        if number < self._brief.max_trials:
            return self._take(number)
        # Another worker took the last place. This one waits, without values, for a larger budget.
        self._study.set_owner(number, replace(self._owner, released=True))
        self.refresh()
        return None

    def still_owns(self, claim: Claim) -> bool:
        trial = self.trials[claim.trial.number]
        return trial.owner == self._owner and not trial.outcome

    def beat(self, claim: Claim, now: bool = False) -> None:
        *earlier, (start, end) = claim.trial.spans
        if now or abs(time.time() - end) >= HEARTBEAT_SECONDS:
            claim.trial = replace(claim.trial, spans=[*earlier, (start, time.time())])
            self._study.set_spans(claim.trial.number, claim.trial.spans)

    def settle(self, claim: Claim, outcome: Outcome | None) -> None:
        """Without an outcome, the trial is left for whoever comes next."""
        self.beat(claim, now=True)
        if outcome:
            self._study.finish(claim.trial, outcome)
        else:
            self._study.set_owner(claim.trial.number, replace(self._owner, released=True))
        claim.lock.release()

    def _may_be_abandoned(self, number: int) -> bool:
        trial = self.trials[number]
        if number not in self._heard:  # it has ended, or the last reading failed
            return False
        if trial.owner.released or (trial.owner.host, trial.owner.folder) == (self._owner.host, self._owner.folder):
            return True  # its lock will tell
        return time.monotonic() - self._heard[number][1] > SILENCE_SECONDS

    def _take(self, number: int) -> Claim | None:
        lock = self._folder.hold(number)
        if lock is None:
            return None
        try:
            self._study.set_owner(number, self._owner)
            self.refresh()
            trial = self.trials[number]
            if trial.outcome:  # it ended since the last look
                lock.release()
                return None
            values = trial.values or propose(self._brief, number, self.trials)
            trial = replace(trial, values=values, spans=[*trial.spans, (time.time(), time.time())])
            self._study.set_values(number, values)
            self._study.set_spans(number, trial.spans)
        except BaseException:
            lock.release()
            raise
        self.trials[number] = trial
        return Claim(trial, lock)
