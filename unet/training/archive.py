"""Writes a run's checkpoints and metrics.json."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from unet.devices import dtype_name
from unet.evaluation.calibration import calibrate
from unet.model.checkpoints import FOUNDATION, FOUNDATION_FILE, Checkpoint, write_checkpoint
from unet.structures.prediction import CONFIDENT_SCORE
from unet.structures.scores import Scores
from unet.training.guard import Guard
from unet.training.history import Entry, History, is_better
from unet.training.run_folder import RunFolder


class Archive:
    """Every rank keeps the same account; only the leader writes.

    best.pt holds the frozen weights too, so it is written by another thread while training goes on.
    """

    def __init__(
        self, folder: RunFolder, description: Checkpoint, best: Checkpoint | None, monitor: str, writes: bool
    ) -> None:
        self.folder, self.description, self.monitor, self.writes = folder, description, monitor, writes
        self.saved_at, self._wrote_foundation = time.monotonic(), False
        # After a kill, best.pt can be newer than last.pt. It gives way only to a better model.
        self.best = best
        # A resumed run that has no steps left measures no speed, and keeps the earlier figures.
        self._earlier_metrics = folder.read_metrics()
        self._writer = ThreadPoolExecutor(1, "best.pt")
        self._writing: Future[None] | None = None

    def offer_best(self, guard: Guard, entry: Entry, scores: Scores) -> None:
        if is_better(entry, self.best and self.best["metrics"], self.monitor):
            threshold = CONFIDENT_SCORE if scores.score_threshold is None else scores.score_threshold
            learnt = {"model": guard.step.average_state(), "metrics": entry, "score_threshold": threshold}
            calibration = calibrate(scores.documents.values())
            self.best = self.description | learnt | {"calibration": calibration and asdict(calibration)}
            if self.writes:
                self.flush()
                self._writing = self._writer.submit(self._write_best, self.best)

    def flush(self) -> None:
        """Waits for best.pt, and raises if it could not be written."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._writer.shutdown()
        self.flush()

    def save_last(self, guard: Guard, history: History) -> None:
        if self.writes and guard.step.weights.finite():
            snapshot = self._snapshot(guard, history)
            snapshot.pop(FOUNDATION, None)
            self.flush()  # a resumed run would not write best.pt for a validation that last.pt has behind it
            self._write_foundation_once()
            write_checkpoint(self.folder.last, snapshot)
        self.saved_at = time.monotonic()

    def save_crash(self, guard: Guard, history: History, error: Exception) -> None:
        """What `unet replay` needs. Each rank writes its own, since the fault may lie with one alone."""
        crash = {
            "error": f"{type(error).__name__}: {error}",
            "steps": guard.unreviewed,
            "dtype": dtype_name(guard.step.precision.dtype),
            "rank": guard.parts.ranks.rank,
            "ranks": guard.parts.ranks.size,
            "adjustments": asdict(guard.adjustments),
        }
        try:
            state = self._snapshot(guard, history)
        except Exception:  # after an illegal access the GPU cannot be read; replay then starts from last.pt
            state = self.description | {"model": None}
        write_checkpoint(self.folder.crash(guard.parts.ranks.rank), state | {"crash": crash})

    def write_metrics(self, guard: Guard, history: History, measured: dict[str, float]) -> dict[str, Any]:
        metrics = self._earlier_metrics | {
            "best": self.best and self.best["metrics"],
            "history": history.entries,
            "precision": str(guard.step.precision),
            "steps": history.step,
            "skipped_steps": history.skipped_steps,
            "recoveries": guard.adjustments.recoveries,
            **measured,
        }
        if self.writes:
            self.folder.write_json("metrics.json", metrics)
        return metrics

    def _write_best(self, best: Checkpoint) -> None:
        write_checkpoint(self.folder.best, best)
        self._write_foundation_once()  # now, while nothing waits for it

    def _write_foundation_once(self) -> None:
        if (frozen := self.description.get(FOUNDATION)) and not self._wrote_foundation:
            write_checkpoint(self.folder.path / FOUNDATION_FILE, frozen)
            self._wrote_foundation = True

    def _snapshot(self, guard: Guard, history: History) -> Checkpoint:
        return self.description | {
            "model": guard.step.average_state(),
            "score_threshold": self.best["score_threshold"] if self.best else CONFIDENT_SCORE,
            "calibration": self.best and self.best.get("calibration"),
            "training": guard.step.state_dict(),
            "history": asdict(history),
            "adjustments": asdict(guard.adjustments),
            "device": guard.step.device.type,
        }
