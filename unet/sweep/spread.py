"""The mean and the spread of trials that differ only in their seed or their fold."""

from collections.abc import Sequence
from typing import Any

from unet.reporting.spread import Spread
from unet.reporting.tables import Table
from unet.sweep.outcomes import metric_name
from unet.sweep.ranking import NO_OUTCOME, repeats_of, shown
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Trial

_NO_METRICS = ("round", "epoch", "train_loss")


def spreads(trials: Sequence[Trial]) -> dict[str, Spread]:
    """By metric, over the trials that have it."""
    values: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in (trial.outcome or NO_OUTCOME).metrics.items():
            values.setdefault(name, []).append(float(value))
    return {name: Spread.of(each) for name, each in values.items() if name not in _NO_METRICS}


def spread_figures(plan: SweepPlan, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """For spread.json: an entry for each set of the other settings, the best first."""
    return [
        {
            "settings": {name: value for name, value in group[0].values.items() if name != plan.repeated},
            "trials": [trial.number for trial in group],
            "metrics": {name: spread._asdict() for name, spread in spreads(group).items()},
        }
        for group in repeats_of(trials, plan.sign, plan.repeated)
    ]


def spread_table(plan: SweepPlan, trials: Sequence[Trial]) -> str:
    """Every metric, or where other settings are swept too, the monitored one for each set of them."""
    groups = repeats_of(trials, plan.sign, plan.repeated)
    if not groups:
        return ""
    others = [name for name in plan.space if name != plan.repeated]
    columns = ("std", "min", "max", "folds" if plan.folds else "seeds")
    if not others:
        rows = [(name, *spread.cells()) for name, spread in spreads(groups[0]).items()]
        return Table(("Metric", "mean", *columns), rows).as_text()
    rows = [
        (
            *(shown(plan.space[name], group[0].values[name]) for name in others),
            *spreads(group)[metric_name(plan.monitor)].cells(),
        )
        for group in groups
    ]
    return Table((*others, f"mean {plan.monitor}", *columns), rows).as_text()
