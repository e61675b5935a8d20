"""Tells the user how training goes: the log, the progress bar and TensorBoard."""

import logging
import sys
import time
from collections.abc import Sequence
from statistics import fmean

import torch
from tqdm import tqdm

from unet.evaluation.evaluator import Evaluation
from unet.reporting.board import Board
from unet.training.guard import ReviewedStep
from unet.training.history import Entry
from unet.training.run_plan import Schedule

logger = logging.getLogger(__name__)
Terms = dict[str, float]  # of the loss

_SECONDS_BETWEEN_PICTURES = 20  # drawing competes with a fast GPU's Python thread


def format_metrics(entry: Entry) -> str:
    hidden = ("round", "epoch", "train_loss")
    return ", ".join(f"{name} {value:.4f}" for name, value in entry.items() if name not in hidden)


def peak_memory_gib(device: torch.device) -> float:
    """The most that tensors have held on a GPU; elsewhere, the most that this process has."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    if sys.platform == "win32":
        return 0.0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


class TrainingProgress:
    def __init__(self, board: Board | None, schedule: Schedule, first_step: int, images_per_step: int) -> None:
        """Only the leading rank has a board."""
        self.board, self.schedule, self.images_per_step = board, schedule, images_per_step
        total = schedule.epochs * schedule.steps_per_epoch
        self.bar = tqdm(total=total, initial=first_step, unit="step", leave=False, disable=None if board else True)
        self.speeds: list[float] = []
        self._undrawn: tuple[Evaluation, int] | None = None
        self._drawn_at = time.monotonic()
        self._skips = 0

    def steps(self, steps: Sequence[ReviewedStep], rate: float, skipped: int) -> None:
        for index, ids, report in steps if logger.isEnabledFor(logging.DEBUG) else ():
            outcome = "" if report.applied else f", skipped at loss scale {report.loss_scale:g}"
            logger.debug("Step %d: loss %s%s; %s", index + 1, _format_terms(report.terms), outcome, ", ".join(ids))
        self._skips += sum(not report.applied for _, _, report in steps)
        if self.board is None or not steps:
            return
        index, _, last = steps[-1]
        values = {
            "train/learning_rate": rate,
            "precision/loss_scale": last.loss_scale,
            "precision/skipped_steps": skipped,
        }
        if applied := [report for _, _, report in steps if report.applied]:
            values |= _loss_scalars("train", mean_terms([report.terms for report in applied]))
            values["precision/gradient_norm"] = fmean(report.gradient_norm for report in applied)
            self.bar.set_postfix_str(f"loss {values['train/loss']:.4f}", refresh=False)
        self.board.scalars(values, index + 1)

    def epoch(self, epoch: int, terms: Terms, steps: int, seconds: float, device: torch.device) -> None:
        self.speeds.append(steps * self.images_per_step / seconds)
        loss = _format_terms(terms) if terms else "unknown"
        skips = f", {self._skips} of {steps} steps skipped" if self._skips else ""
        logger.info("Epoch %d/%d: loss %s, %.1f images/s%s", epoch, self.schedule.epochs, loss, self.speeds[-1], skips)
        self._skips = 0
        if self.board:
            values = {"speed/images_per_second": self.speeds[-1], "speed/peak_memory_gib": peak_memory_gib(device)}
            self.board.scalars(values, epoch * self.schedule.steps_per_epoch)

    def validation(
        self, entry: Entry, evaluation: Evaluation, improved: bool, stale: int, behind: bool = False
    ) -> None:
        """`behind`: best.pt holds a better model, from an earlier round."""
        verdict = "better model found" if improved else f"patience left: {self.schedule.patience - stale}"
        verdict = "the best of this round" if improved and behind else verdict
        logger.info("  %s; %s", format_metrics(entry), verdict)
        if self.board:
            step = int(entry["epoch"]) * self.schedule.steps_per_epoch
            overall = {"metrics/score": entry["score"]} if "score" in entry else {}
            self.board.scalars(_loss_scalars("valid", evaluation.losses) | overall, step)
            self.board.scores(evaluation.scores, step)
            if improved:
                self._undrawn = evaluation, step
            is_last = entry["epoch"] == self.schedule.epochs  # its pictures are drawn while the checkpoints are written
            if is_last or time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PICTURES:
                self._draw()

    def close(self) -> None:
        self.bar.close()
        self._draw()

    def _draw(self) -> None:
        if self.board and self._undrawn:
            evaluation, step = self._undrawn
            self.board.pictures(evaluation.scores, evaluation.examples, step)
            self._undrawn, self._drawn_at = None, time.monotonic()


def mean_terms(rows: Sequence[Terms]) -> Terms:
    return {name: fmean(row[name] for row in rows) for name in rows[-1]} if rows else {}


def _format_terms(terms: Terms) -> str:
    named = ", ".join(f"{name} {value:.4f}" for name, value in terms.items() if value)
    return f"{sum(terms.values()):.4f} ({named})"


def _loss_scalars(split: str, terms: Terms) -> dict[str, float]:
    named = {f"{split}/{name}_loss": value for name, value in terms.items() if value}
    return named | {f"{split}/loss": sum(terms.values())}
