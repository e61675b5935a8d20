"""Writes what a sweep has found so far: trials.csv, best.gin and the rows of the HParams tab."""

import ast
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from unet.files import atomic_file, write_text
from unet.reporting.board import Board
from unet.reporting.spreadsheet import as_text
from unet.sweep.brief import Brief
from unet.sweep.folder import SweepFolder
from unet.sweep.outcomes import MEASURES, drop_checkpoints, metric_name
from unet.sweep.ranking import NO_OUTCOME, ranked, winner
from unet.sweep.records import Trial

# TensorBoard takes a run's hparams from its first file, and this name sorts before the trial's own.
_FIRST_EVENTS = "events.out.tfevents.0.sweep"


def write_report(brief: Brief, folder: SweepFolder, trials: Sequence[Trial]) -> None:
    trials = ranked(trials, brief.sign)
    with folder.writing():
        for trial in [trial for trial in trials if trial.outcome][brief.sweep.keep_checkpoints or len(trials) :]:
            drop_checkpoints(folder.trial(trial.number))  # first, as the disk may be full
        with atomic_file(folder.path / "trials.csv") as file:
            file.write(_csv(brief, folder, trials))
        if (best := winner(trials, brief.sign)) and best.outcome:
            note = "# It did not run as asked: see its reason in trials.csv.\n" * (best.state == "recovered")
            heading = f"# Trial {best.number}, the best of this sweep: {brief.monitor} {best.outcome.value:.4f}\n"
            write_text(folder.path / "best.gin", f"{heading}{note}\n{best.outcome.config}")
        for trial in trials:
            events = folder.trial(trial.number) / "tensorboard" / _FIRST_EVENTS
            if trial.outcome and not events.exists():
                _write_hparams(trial, brief.monitor, events)


def _settings(trial: Trial) -> dict[str, object]:
    def plain(text: str) -> object:
        try:
            return ast.literal_eval(text)
        except SyntaxError:  # an @reference
            return text

    return {name: plain(text) for name, text in trial.values.items()}


def _csv(brief: Brief, folder: SweepFolder, trials: Sequence[Trial]) -> bytes:
    metrics = [name for trial in trials for name in (trial.outcome or NO_OUTCOME).metrics]
    results = dict.fromkeys([metric_name(brief.monitor), *metrics, *MEASURES, "side_by_side"])
    text = io.StringIO()
    writer = csv.DictWriter(text, ["rank", "trial", "state", *brief.space, *results, "reason", "host", "folder"])
    writer.writeheader()
    for rank, trial in enumerate(trials, 1):
        outcome = trial.outcome or NO_OUTCOME
        row = {
            "rank": rank if trial.state == "complete" else "",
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
    """The sweep's folder may have moved since the trial ran."""
    here = folder.trial(trial.number).resolve()
    return here if (here / "trial.json").exists() else SweepFolder(Path(trial.owner.folder)).trial(trial.number)


def _write_hparams(trial: Trial, monitor: str, events: Path) -> None:
    """Also for a trial that failed early or ran on another machine, and so has no events here."""
    outcome = trial.outcome or NO_OUTCOME
    events.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        with Board(Path(scratch)) as board:
            board.hparams({"state": trial.state, **_settings(trial)}, outcome.metrics)
            if outcome.value is not None:
                board.scalars({f"best {monitor}": outcome.value}, 0)  # sorts into the first column of metrics
        with atomic_file(events) as file:
            file.writelines(written.read_bytes() for written in Path(scratch).iterdir())
