"""Decides which trial this worker runs next: one that was abandoned, or a new one within the budget."""

import math
import socket
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, replace

from filelock import BaseFileLock

from unet.sweep.sampling import propose
from unet.sweep.study import Study, hours_spent
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Outcome, Owner, Trial

HEARTBEAT_SECONDS = 15
EXPIRY_SECONDS = 120  # after which a worker elsewhere counts as dead


@dataclass
class Lease:
    trial: Trial
    lock: BaseFileLock


class Leases:
    """Leases trials to this worker. A lease ends after `EXPIRY_SECONDS` without a heartbeat.

    The storage has no locks. It gives each new trial its own number, and of two workers that take one over, the last
    wins.
    """

    def __init__(self, plan: SweepPlan, study: Study, folder: SweepFolder) -> None:
        self._plan, self._study, self._folder = plan, study, folder
        self._owner = Owner(uuid.uuid4().hex, socket.gethostname(), str(folder.path.resolve()))
        self._last_seen: dict[int, tuple[object, float]] = {}
        self.trials: list[Trial] = []  # as last read

    def refresh(self) -> None:
        """Reads the trials again, and notes when each one's heartbeat last changed."""
        last_seen, self._last_seen = self._last_seen, {}  # after an outage, every lease gets its full time again
        self.trials = self._study.trials()
        # Leases are timed on this machine's clock, so the machines' clocks need not agree.
        for trial in self.unfinished():
            heartbeat = trial.owner, trial.spans
            previous, since = last_seen.get(trial.number, (None, 0.0))
            self._last_seen[trial.number] = heartbeat, since if heartbeat == previous else time.monotonic()

    def unfinished(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.outcome and trial.number < self._plan.max_trials]

    def within_budget(self) -> bool:
        hours = self._plan.sweep.hours or math.inf
        return len(self.trials) < self._plan.max_trials and hours_spent(self.trials) < hours

    def acquire(self, running: Collection[int]) -> Lease | None:
        for number in [trial.number for trial in self.unfinished()]:  # a failed attempt reads the trials again
            if number not in running and self._may_be_abandoned(number) and (lease := self._acquire(number)):
                return lease
        if not self.within_budget():
            return None
        number = self._study.add(self._owner)
        if number < self._plan.max_trials:
            return self._acquire(number)
        # Another worker took the last place. This one waits, without values, for a larger budget.
        self._study.set_owner(number, replace(self._owner, released=True))
        self.refresh()
        return None

    def still_owns(self, lease: Lease) -> bool:
        trial = self.trials[lease.trial.number]
        return trial.owner == self._owner and not trial.outcome

    def heartbeat(self, lease: Lease, now: bool = False) -> None:
        *earlier, (start, end) = lease.trial.spans
        if now or abs(time.time() - end) >= HEARTBEAT_SECONDS:
            lease.trial = replace(lease.trial, spans=[*earlier, (start, time.time())])
            self._study.set_spans(lease.trial.number, lease.trial.spans)

    def release(self, lease: Lease, outcome: Outcome | None) -> None:
        """Records the outcome. Without one, the trial is left for the next worker."""
        self.heartbeat(lease, now=True)
        if outcome:
            self._study.finish(lease.trial, outcome)
        else:
            self._study.set_owner(lease.trial.number, replace(self._owner, released=True))
        lease.lock.release()

    def _may_be_abandoned(self, number: int) -> bool:
        trial = self.trials[number]
        if number not in self._last_seen:  # it has ended, or the last reading failed
            return False
        if trial.owner.released or (trial.owner.host, trial.owner.folder) == (self._owner.host, self._owner.folder):
            return True  # its lock will tell
        return time.monotonic() - self._last_seen[number][1] > EXPIRY_SECONDS

    def _acquire(self, number: int) -> Lease | None:
        lock = self._folder.lock_trial(number)
        if lock is None:
            return None
        try:
            self._study.set_owner(number, self._owner)
            self.refresh()
            trial = self.trials[number]
            if trial.outcome:  # it ended since the last reading
                lock.release()
                return None
            values = trial.values or propose(self._plan, number, self.trials)
            trial = replace(trial, values=values, spans=[*trial.spans, (time.time(), time.time())])
            self._study.set_values(number, values)
            self._study.set_spans(number, trial.spans)
        except BaseException:
            lock.release()
            raise
        self.trials[number] = trial
        return Lease(trial, lock)
