"""The sweep's loop: it keeps every slot busy, answers the trials, and records how they end."""

import logging
import math
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from unet.errors import InputError, RunError, StoppedError
from unet.sweep.child_process import ChildProcess
from unet.sweep.leases import Lease, Leases
from unet.sweep.outcomes import read_outcome, summarise_trial, write_outcome
from unet.sweep.sampling import should_prune
from unet.sweep.storage import StorageError
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.sweep_progress import SweepProgress
from unet.sweep.trial_records import DataChanged, Outcome, Slot, Trial, Validation
from unet.training.run_folder import RunFolder
from unet.training.signals import StopRequest

logger = logging.getLogger(__name__)

POLL_SECONDS = 2  # between readings of the study, when nothing has happened here
SAVING_SECONDS = 15  # for trials to save when the sweep is stopped
OUTAGE_SECONDS = 1800
MAX_SAME_FAILURES = 30  # more than chance gives in a night, even where half the space fails


@dataclass
class _Running:
    lease: Lease
    slot: Slot
    child: ChildProcess
    started: float = field(default_factory=time.monotonic)
    latest: Validation | None = None
    killed_because: str = ""


@dataclass
class Scheduler:
    plan: SweepPlan
    folder: SweepFolder
    leases: Leases
    free_slots: list[Slot]
    launch: Callable[[Trial, Slot], ChildProcess]
    progress: SweepProgress
    on_change: Callable[[Sequence[Trial]], None]
    _running: dict[int, _Running] = field(default_factory=dict)
    _stop: StopRequest = field(default_factory=StopRequest)
    _failures: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_SAME_FAILURES))
    _outage_began: float | None = None

    def run(self) -> None:
        """Returns when the budget is spent and no worker has a trial left, as one that dies leaves work behind."""
        with self._stop:
            try:
                while not self._stop.signal_number and self._poll():
                    self._listen(POLL_SECONDS)
            finally:
                self._stop_trials()
        if number := self._stop.signal_number:
            raise StoppedError(f"Stopped by {signal.Signals(number).name}.", number)

    def _poll(self) -> bool:
        """Records ended trials, starts new ones and returns whether there is more to do. Trials outlast an outage."""
        try:
            self.leases.refresh()
            ended = self._check_running()
            started = self._fill_slots()
        except StorageError as error:
            if self._outage_began is None:
                self._outage_began = time.monotonic()
                logger.warning("%s. Trials go on, and it is tried for %d minutes.", error, OUTAGE_SECONDS // 60)
            if time.monotonic() - self._outage_began > OUTAGE_SECONDS:
                raise
            time.sleep(0.5)  # an ended trial cuts every wait short
            return True
        self._outage_began = None
        self.progress.show(self.leases.trials, {number: each.latest for number, each in self._running.items()})
        if ended or started:
            self.on_change(self.leases.trials)
        return bool(self._running or self.leases.unfinished() or self.leases.within_budget())

    def _check_running(self) -> bool:
        count, limit = len(self._running), self.plan.sweep.trial_hours or math.inf
        for number, running in list(self._running.items()):
            if not self.leases.still_owns(running.lease):
                logger.warning("Another worker has taken trial %d over, so it stops here.", number)
                running.lease.lock.release()
                self._forget(number)
                continue
            if not running.child.ended and time.monotonic() - running.started > 3600 * limit:
                running.killed_because = f"It ran for longer than Sweep.trial_hours = {limit:g}."
                running.child.kill()
            if running.child.ended and not self._stop.signal_number:  # one signal may have reached every process
                self._conclude(running)
            else:
                self.leases.heartbeat(running.lease)
        if ended := len(self._running) < count:
            self.leases.refresh()
        return ended

    def _fill_slots(self) -> bool:
        count = len(self._running)
        while self.free_slots and not self._stop.signal_number and (lease := self.leases.acquire(self._running)):
            if outcome := read_outcome(self.folder.trial(lease.trial.number)):  # it ended just before a kill
                self._record(lease, outcome)
                self.leases.refresh()
            else:
                self._start(lease)
        return len(self._running) > count

    def _start(self, lease: Lease) -> None:
        slot = self.free_slots.pop(0)
        try:
            self.folder.require_disk_space(slot.on_machine)
        except RunError:
            self.leases.release(lease, None)
            raise
        self.progress.started(lease.trial, slot)
        self._running[lease.trial.number] = _Running(lease, slot, self.launch(lease.trial, slot))

    def _listen(self, seconds: float) -> None:
        """Answers the trials until one ends, a signal comes or the time is up."""
        deadline = time.monotonic() + seconds
        while not self._stop.signal_number and time.monotonic() < deadline:
            ChildProcess.wait_for_any([running.child for running in self._running.values()], 0.2)
            for running in self._running.values():
                self._answer(running)
            if any(running.child.ended for running in self._running.values()):
                return

    def _answer(self, running: _Running) -> None:
        for message in running.child.messages():
            if isinstance(message, DataChanged):
                raise InputError(
                    "The images or labels have changed since the sweep began, so later trials could not be compared "
                    "with earlier ones. Put the data back and add --resume, or start a new sweep."
                )
            running.latest = message
            running.child.answer(should_prune(self.plan, message, self.leases.trials))

    def _conclude(self, running: _Running) -> None:
        self._answer(running)
        number = running.lease.trial.number
        folder = self.folder.trial(number)
        cause = running.killed_because or running.child.cause_of_end()
        if (outcome := read_outcome(folder)) is None:
            outcome = summarise_trial(RunFolder(folder).read_metrics(), self.plan.monitor, "failed", cause)
            write_outcome(folder, outcome)
        self._record(running.lease, outcome)
        self._forget(number)
        self._failures.append(outcome.reason.replace(str(folder), "...") if outcome.state == "failed" else "")
        # A fault that no value causes, such as lost data, would use up the night. A grid's cells fail in rows.
        alike = self._failures.count(self._failures[0]) == MAX_SAME_FAILURES
        if alike and self._failures[0] and self.plan.sweep.sampler != "grid":
            raise RunError(f"{MAX_SAME_FAILURES} trials in a row failed alike, so the sweep stops: {outcome.reason}")

    def _record(self, lease: Lease, outcome: Outcome) -> None:
        self.leases.release(lease, outcome)
        self.progress.ended(lease.trial, outcome, self.leases.trials)

    def _forget(self, number: int) -> None:
        running = self._running.pop(number)
        running.child.kill()
        self.free_slots.append(running.slot)

    def _stop_trials(self) -> None:
        children = [running.child for running in self._running.values()]
        try:
            for child in children:
                child.ask_to_stop()
            deadline = time.monotonic() + SAVING_SECONDS
            while (alive := [child for child in children if not child.ended]) and time.monotonic() < deadline:
                ChildProcess.wait_for_any(alive, 0.2)
        finally:
            for child in children:
                child.kill()
        with suppress(StorageError):  # the trials' folders tell the next start the same
            for number, running in self._running.items():
                self.leases.release(running.lease, read_outcome(self.folder.trial(number)))
            self.leases.refresh()
