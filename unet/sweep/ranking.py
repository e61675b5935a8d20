"""Puts the trials in order, and in a table for the terminal."""

from collections.abc import Sequence

from unet.reporting.tables import Table
from unet.sweep.space import Dimension
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Outcome, Trial

STATES = ("complete", "recovered", "pruned", "failed", "running", "interrupted")
MOST_ROWS = 40
NO_OUTCOME = Outcome("failed")
_MEASURES = {
    "precision": ("ran as", ""),
    "images_per_second": ("images/s", ".1f"),
    "peak_memory_gib": ("GiB", ".2f"),
    "skipped_steps": ("skipped steps", ".0f"),
}


def ranked(trials: Sequence[Trial], sign: int) -> list[Trial]:
    """By state and then by value, so that only a trial that ran as asked, and to its end, can come first."""

    def place(trial: Trial) -> tuple[int, bool, float]:
        value = (trial.outcome or NO_OUTCOME).value
        return STATES.index(trial.state), value is None, -sign * (value or 0)

    return sorted((trial for trial in trials if trial.values), key=place)


def winner(trials: Sequence[Trial], sign: int) -> Trial | None:
    """A recovered trial wins only when none is complete."""
    return next((trial for trial in ranked(trials, sign) if trial.state in ("complete", "recovered")), None)


def shown(dimension: Dimension, text: str) -> str:
    return f"{float(text):.4g}" if dimension.kind in ("linear", "log") else text


def table(brief: SweepPlan, trials: Sequence[Trial]) -> str:
    trials = ranked(trials, brief.sign)
    endings = [name.rpartition(".")[2] for name in brief.space]
    names = endings if len(set(endings)) == len(endings) else brief.space
    rows = [["rank", "trial", "state", brief.monitor, *names, *(title for title, _ in _MEASURES.values())]]
    rows += [_row(brief, rank, trial) for rank, trial in enumerate(trials[:MOST_ROWS], 1)]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    header, *body = zip(*columns, strict=True) if columns else [()]
    lines = Table(header, body).as_text().splitlines()
    if len(trials) > MOST_ROWS:
        lines.append(f"... and {len(trials) - MOST_ROWS} more in trials.csv")
    for trial in trials[:MOST_ROWS]:
        if trial.outcome and trial.outcome.reason and trial.state != "pruned":
            lines.append(f"Trial {trial.number}: {trial.outcome.reason}")
    counts = {state: sum(trial.state == state for trial in trials) for state in STATES}
    return "\n".join([*lines, "Trials: " + ", ".join(f"{count} {state}" for state, count in counts.items() if count)])


def _row(plan: SweepPlan, rank: int, trial: Trial) -> list[str]:
    outcome = trial.outcome or NO_OUTCOME
    measures = dict(outcome.measures)
    if measures.get("side_by_side") != 1:  # it would measure the neighbours
        measures.pop("images_per_second", None)
    return [
        str(rank) if trial.state == "complete" else "",
        str(trial.number),
        trial.state,
        "" if outcome.value is None else f"{outcome.value:.4f}",
        *(shown(dimension, trial.values[name]) for name, dimension in plan.space.items()),
        *(format(measures[name], form) if name in measures else "" for name, (_, form) in _MEASURES.items()),
    ]
