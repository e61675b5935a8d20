"""Writes what a sweep has found so far: trials.csv, best.gin and the rows of the HParams tab."""

import ast
import csv
import io
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from unet.errors import RunError
from unet.files import atomic_file, write_text
from unet.reporting.board import Board
from unet.reporting.spreadsheet import as_text
from unet.sweep.folds import join_image_tables
from unet.sweep.outcomes import MEASURES, drop_checkpoints, metric_name
from unet.sweep.ranking import NO_OUTCOME, ranked, ranks, winner
from unet.sweep.spread import spread_figures
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import IMAGE_TABLE, Trial

logger = logging.getLogger(__name__)

# TensorBoard takes a run's hparams from its first file, and this name sorts before the trial's own.
_FIRST_EVENTS = "events.out.tfevents.0.sweep"


def write_results(plan: SweepPlan, folder: SweepFolder, trials: Sequence[Trial]) -> None:
    trials = ranked(trials, plan.sign, plan.repeated)
    finished = [trial for trial in trials if trial.outcome]
    with folder.writing():
        if keep := plan.sweep.keep_checkpoints:  # first, as the disk may be full
            for trial in finished[keep:]:
                drop_checkpoints(folder.trial(trial.number))
        _write_table(folder.path / "trials.csv", _csv(plan, folder, trials))
        if plan.repeated:
            write_text(folder.path / "spread.json", json.dumps(spread_figures(plan, trials), indent=1) + "\n")
        if not plan.folds and (best := winner(trials, plan.sign, plan.repeated)) and best.outcome:
            heading = f"# Trial {best.number}, the best of this sweep: {plan.monitor} {best.outcome.value:.4f}\n"
            if plan.repeated:
                heading = (
                    f"# Trial {best.number}: the settings with the best mean {plan.monitor}, and their lowest seed.\n"
                )
            if best.state == "recovered":
                heading += "# It did not run as asked: see its reason in trials.csv.\n"
            write_text(folder.path / "best.gin", f"{heading}\n{best.outcome.config}")
        for trial in finished:
            events = folder.trial(trial.number) / "tensorboard" / _FIRST_EVENTS
            if not events.exists():
                _write_hparams(trial, plan.monitor, events)


def write_image_table(folder: SweepFolder, trials: Sequence[Trial]) -> str:
    """Of a cross-validation. Returns a sentence about it."""
    content, sentence = join_image_tables(folder, trials)
    with folder.writing():
        _write_table(folder.path / IMAGE_TABLE, content)
    return sentence


def _write_table(path: Path, content: bytes) -> None:
    """Windows refuses to replace a file that a spreadsheet has open. The table then stays beside it."""
    newer = path.with_suffix(".new.csv")
    if _try_writing(path, content):
        with suppress(PermissionError):
            newer.unlink(missing_ok=True)
    elif _try_writing(newer, content):
        logger.warning("%s is open in another program, so the latest results are in %s.", path, newer.name)
    else:
        logger.warning("Close %s, or it cannot be brought up to date.", path)


def _try_writing(path: Path, content: bytes) -> bool:
    try:
        with atomic_file(path) as file:
            file.write(content)
    except RunError as error:
        if isinstance(error.__cause__, PermissionError):
            return False
        raise
    return True


def _settings(trial: Trial) -> dict[str, object]:
    def plain(text: str) -> object:
        try:
            return ast.literal_eval(text)
        except SyntaxError:  # an @reference
            return text

    return {name: plain(text) for name, text in trial.values.items()}


def _csv(plan: SweepPlan, folder: SweepFolder, trials: Sequence[Trial]) -> bytes:
    metrics = [name for trial in trials for name in (trial.outcome or NO_OUTCOME).metrics]
    results = dict.fromkeys([metric_name(plan.monitor), *metrics, *MEASURES, "side_by_side"])
    text = io.StringIO()
    writer = csv.DictWriter(text, ["rank", "trial", "state", *plan.space, *results, "reason", "host", "folder"])
    writer.writeheader()
    places = ranks(plan, trials)
    for trial in trials:
        outcome = trial.outcome or NO_OUTCOME
        row = {
            "rank": places.get(trial.number, ""),
            "trial": trial.number,
            "state": trial.state,
            **_settings(trial),
            **outcome.metrics,
            **{name: value for name, value in outcome.measures.items() if name in results},
            "reason": outcome.reason,
            "host": trial.owner.host,
            "folder": _run_folder(folder, trial),
        }
        writer.writerow({name: v if isinstance(v, int | float) else as_text(str(v)) for name, v in row.items()})
    return text.getvalue().encode("utf-8-sig", "replace")


def _run_folder(folder: SweepFolder, trial: Trial) -> Path:
    """The trial's folder here if it has one, as the sweep may have moved, or else where it ran."""
    here = folder.trial(trial.number).resolve()
    return here if (here / "trial.json").exists() else SweepFolder(Path(trial.owner.folder)).trial(trial.number)


def _write_hparams(trial: Trial, monitor: str, events: Path) -> None:
    """Writes a trial's row of the HParams tab, even if it failed early or ran on another machine."""
    outcome = trial.outcome or NO_OUTCOME
    events.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        with Board(Path(scratch)) as board:
            board.hparams({"state": trial.state, **_settings(trial)}, outcome.metrics)
            if outcome.value is not None:
                board.scalars({f"best {monitor}": outcome.value}, 0)  # sorts into the first column of metrics
        with atomic_file(events) as file:
            file.writelines(written.read_bytes() for written in Path(scratch).iterdir())
