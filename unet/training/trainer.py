"""The epoch loop."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from torch import Tensor

from unet.errors import RunError, StoppedError, UnetError
from unet.evaluation.evaluator import Evaluation
from unet.logs import shell_path
from unet.settings import Config
from unet.training.archive import Archive
from unet.training.guard import REVIEW_INTERVAL, Guard, NonFiniteError
from unet.training.history import Entry, History, scored
from unet.training.optimizers import rate_factor
from unet.training.progress import TrainingProgress, mean_terms, peak_memory_gib
from unet.training.run_plan import Schedule
from unet.training.signals import StopRequest

logger = logging.getLogger(__name__)

_MAX_BAD_VALIDATIONS = 3


@dataclass(frozen=True)
class TrainingResult:
    model_state: dict[str, Tensor] = field(repr=False)  # of the best model
    optimizer_state: dict[str, Any] = field(repr=False)  # after the last step
    metrics: dict[str, Any]  # as in metrics.json
    run_dir: Path


@dataclass
class Trainer:
    config: Config
    schedule: Schedule
    guard: Guard
    evaluate: Callable[[], Evaluation]
    score_parts: tuple[str, ...]
    history: History
    archive: Archive
    progress: TrainingProgress
    on_validation: Callable[[Entry], None] = lambda entry: None
    _stop: StopRequest = field(default_factory=StopRequest)
    _bad_validations: int = 0
    _started: float = field(default_factory=time.monotonic)
    _step_seconds: float = 0.0

    def train(self) -> TrainingResult:
        with self._stop, self._metrics_kept():
            for epoch in range(self.history.step // self.schedule.steps_per_epoch + 1, self.schedule.epochs + 1):
                if epoch > self.schedule.patience_from and self.history.stale >= self.schedule.patience:
                    logger.info("Stopping early: Trainer.patience ran out at %d validations.", self.history.stale)
                    break
                with self._crash_kept():
                    terms = self._train_epoch(epoch)
                if self.schedule.validates(epoch) and terms:
                    self._validate(epoch, sum(terms.values()))
                overdue = time.monotonic() - self.archive.saved_at >= self.config.trainer.save_every_seconds
                if overdue and epoch < self.schedule.epochs and not self._bad_validations:
                    self.archive.save_last(self.guard, self.history)
            self.archive.save_last(self.guard, self.history)
            if self.archive.folder.parent:  # more rounds follow, so a signal in the last step still counts
                self._stop_if_asked()
            if self.archive.best is None:
                raise RunError(
                    f"{self.archive.folder.best} is missing; the final model is in last.pt."
                    if self.history.best
                    else "No epoch gave a finite model. Lower Optimizer.learning_rate, and see the warnings above."
                )
        optimizer_state = self.guard.step.state_dict()["optimizer"]
        return TrainingResult(
            self.archive.best["model"], optimizer_state, self._write_metrics(), self.archive.folder.path
        )

    def _train_epoch(self, epoch: int) -> dict[str, float]:
        """Returns the mean of each loss term."""
        history, started = self.history, time.monotonic()
        steps = range(history.step, epoch * self.schedule.steps_per_epoch)
        for step in steps:
            self._stop_if_asked()
            self.guard.run(step, self._rate_factor(step))
            history.step += 1
            self.progress.bar.update()
            if history.step % REVIEW_INTERVAL == 0 or history.step == steps.stop:
                self._review()
        terms, history.epoch_losses = mean_terms(history.epoch_losses), []
        seconds = time.monotonic() - started
        self._step_seconds += seconds
        self.progress.epoch(epoch, terms, len(steps), seconds, self.guard.step.device)
        return terms

    def _review(self) -> None:
        steps = self.guard.review()
        self.history.epoch_losses += [report.terms for _, _, report in steps if report.applied]
        self.history.skipped_steps += sum(not report.applied for _, _, report in steps)
        rate = (self.config.optimizer.learning_rate or 0) * self._rate_factor(self.history.step - 1)
        self.progress.steps(steps, rate, self.history.skipped_steps)

    def _validate(self, epoch: int, train_loss: float) -> None:
        evaluation = self.evaluate()
        if not evaluation.finite:
            self._note_bad_validation(epoch)
            return
        self._bad_validations = 0
        scores = evaluation.scores
        entry = {"epoch": epoch, "train_loss": train_loss, "valid_loss": sum(evaluation.losses.values())}
        entry = scored(entry | scores.metrics, self.score_parts)
        self.history.add(entry, self.config.trainer.monitor, epoch >= self.schedule.patience_from)
        self.archive.offer_best(self.guard, entry, scores)
        self._write_metrics()
        behind = self.archive.best is not None and "round" in self.archive.best["metrics"]
        self.progress.validation(entry, evaluation, self.history.best is entry, self.history.stale, behind)
        self.on_validation(entry)

    def _note_bad_validation(self, epoch: int) -> None:
        self._bad_validations += 1
        logger.warning("Validation after epoch %d gave non-finite values. It counts for nothing.", epoch)
        if self._bad_validations == _MAX_BAD_VALIDATIONS:
            raise RunError(
                f"{_MAX_BAD_VALIDATIONS} validations in a row gave non-finite values. The last good checkpoints are "
                "intact. Lower Optimizer.learning_rate, and check any loss of your own."
            )

    def _stop_if_asked(self) -> None:
        ranks = self.guard.parts.ranks
        # Asking other ranks means waiting for them, so several ranks stop only after a review.
        if ranks.size > 1 and self.guard.unreviewed:
            return
        if number := max(ranks.gather([self._stop.signal_number]) if ranks.size > 1 else [self._stop.signal_number]):
            self._review()
            self.archive.save_last(self.guard, self.history)
            ranks.gather([])  # torchrun ends every rank once one has exited, so wait for the leader's writing
            raise StoppedError(
                f"Stopped by {signal.Signals(number).name} after step {self.history.step}. Continue with: "
                f"unet train --run-dir {shell_path(self.archive.folder.whole.path)} --resume",
                number,
            )

    def _rate_factor(self, step: int) -> float:
        return rate_factor(self.config.optimizer, step, self.schedule.steps_per_epoch, self.schedule.epochs)

    def _write_metrics(self) -> dict[str, Any]:
        measured = (
            {
                "images_per_second": median(self.progress.speeds),
                "peak_memory_gib": peak_memory_gib(self.guard.step.device),
                "seconds": time.monotonic() - self._started,
                "seconds_in_steps": self._step_seconds,
            }
            if self.progress.speeds
            else {}
        )
        return self.archive.write_metrics(self.guard, self.history, measured)

    @contextmanager
    def _metrics_kept(self) -> Iterator[None]:
        """A run that fails still leaves its history and recoveries on record."""
        try:
            yield
        except Exception:
            with suppress(Exception):
                self._write_metrics()
            raise

    @contextmanager
    def _crash_kept(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            explained = isinstance(error, UnetError)
            if (explained and not isinstance(error, NonFiniteError)) or not self.guard.unreviewed:
                raise
            self.archive.save_crash(self.guard, self.history, error)
            logger.info("The error in full:", exc_info=True, extra={"file_only": True})
            step, ids = max(self.guard.unreviewed.items())
            summary = f"Step {step + 1} failed on {', '.join(ids)}: {type(error).__name__}: {error}"
            raise RunError(
                f"{error if explained else summary}\nCheckpoints written so far are intact. "
                f"To see the cause, run: unet replay {shell_path(self.archive.folder.path)}"
            ) from error
