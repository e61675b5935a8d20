"""Puts the trials in order, and in a table for the terminal."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from unet.data.splits import natural_order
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


def ranked(trials: Sequence[Trial], sign: int, repeated: str | None = None) -> list[Trial]:
    """By state and then by value, so that only a trial that ran as asked, and to its end, can come first.

    Trials that differ only in `repeated` stay together, and are placed by their mean.
    """

    def place(trial: Trial) -> tuple[int, bool, float]:
        value = (trial.outcome or NO_OUTCOME).value
        return STATES.index(trial.state), value is None, -sign * (value or 0)

    averaged = {trial.number: trial for group in repeats_of(trials, sign, repeated) for trial in group}
    return [*averaged.values(), *sorted((t for t in trials if t.values and t.number not in averaged), key=place)]


def repeats_of(trials: Sequence[Trial], sign: int, repeated: str | None) -> list[list[Trial]]:
    """The trials that ran to their end, in groups that differ only in `repeated`. The best mean comes first."""
    if repeated is None:
        return []
    groups = defaultdict(list)
    for trial in sorted(filter(_has_ended, trials), key=lambda trial: natural_order(trial.values[repeated])):
        groups[frozenset((trial.values | {repeated: ""}).items())].append(trial)

    def place(group: list[Trial]) -> tuple[bool, float]:
        mean = fmean((trial.outcome or NO_OUTCOME).value or 0 for trial in group)
        return all(trial.state == "recovered" for trial in group), -sign * mean

    return sorted(groups.values(), key=place)


def ranks(plan: SweepPlan, trials: Sequence[Trial]) -> dict[int, int]:
    """By the trials' numbers. Repeats share a rank, and where nothing else varies there is none."""
    if plan.repeated is None:
        groups = [[trial] for trial in ranked(trials, plan.sign)]
    else:
        groups = repeats_of(trials, plan.sign, plan.repeated) if len(plan.space) > 1 else []
    return {t.number: rank for rank, group in enumerate(groups, 1) for t in group if t.state == "complete"}


def winner(trials: Sequence[Trial], sign: int, repeated: str | None = None) -> Trial | None:
    """A recovered trial wins only when none is complete. Among repeats it is the lowest seed, whatever its luck."""
    return next(filter(_has_ended, ranked(trials, sign, repeated)), None)


def _has_ended(trial: Trial) -> bool:
    return trial.state in ("complete", "recovered")


def shown(dimension: Dimension, text: str) -> str:
    return f"{float(text):.4g}" if dimension.kind in ("linear", "log") else text


def table(brief: SweepPlan, trials: Sequence[Trial]) -> str:
    trials, places = ranked(trials, brief.sign, brief.repeated), ranks(brief, trials)
    endings = [name.rpartition(".")[2] for name in brief.space]
    names = endings if len(set(endings)) == len(endings) else brief.space
    rows = [["rank", "trial", "state", brief.monitor, *names, *(title for title, _ in _MEASURES.values())]]
    rows += [_row(brief, places.get(trial.number), trial) for trial in trials[:MOST_ROWS]]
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


def _row(plan: SweepPlan, rank: int | None, trial: Trial) -> list[str]:
    outcome = trial.outcome or NO_OUTCOME
    measures = dict(outcome.measures)
    if measures.get("side_by_side") != 1:  # it would measure the neighbours
        measures.pop("images_per_second", None)
    return [
        str(rank or ""),
        str(trial.number),
        trial.state,
        "" if outcome.value is None else f"{outcome.value:.4f}",
        *(shown(dimension, trial.values[name]) for name, dimension in plan.space.items()),
        *(format(measures[name], form) if name in measures else "" for name, (_, form) in _MEASURES.items()),
    ]
