"""The plot of each trial's score against each swept setting."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from unet.files import atomic_file
from unet.reporting.captions import shortened
from unet.reporting.plots import as_written
from unet.sweep.ranking import NO_OUTCOME, ranked, ranks
from unet.sweep.space import Dimension
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Trial

_MARKS: dict[str, dict[str, Any]] = {
    "best": {"marker": "*", "color": "#d9480f", "markersize": 14, "zorder": 3},
    "complete": {"marker": "o", "color": "#2f6fc0", "alpha": 0.8},
    "recovered": {"marker": "D", "color": "#e0a100"},
    "pruned": {"marker": "o", "color": "0.55", "fillstyle": "none"},
    "failed": {"marker": "x", "color": "#c92a2a", "clip_on": False},
}


def write_plot(plan: SweepPlan, trials: Sequence[Trial], path: Path) -> None:
    trials, places = ranked(trials, plan.sign), ranks(plan, trials)
    groups = {state: [trial for trial in trials if trial.state == state] for state in _MARKS}
    groups["best"] = [trial for trial in trials if places.get(trial.number) == 1]
    columns = math.ceil(math.sqrt(len(plan.space)))
    rows = math.ceil(len(plan.space) / columns)
    figure = Figure(figsize=(max(6, 4 * columns), 0.6 + 3.2 * rows), dpi=100, layout="constrained")
    for index, (name, dimension) in enumerate(plan.space.items()):
        axes = figure.add_subplot(rows, columns, index + 1, ylabel="" if index % columns else plan.monitor)
        _label_axis(axes, name, dimension)
        for kind, members in groups.items():
            if members:
                _draw(axes, [_position(dimension, trial.values[name]) for trial in members], members, kind)
    if any(groups.values()):
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    with atomic_file(path) as file:
        figure.savefig(file, format="png")


def _position(dimension: Dimension, text: str) -> float:
    return dimension.points.index(text) if dimension.kind == "choice" else float(text)


def _draw(axes: Axes, positions: list[float], trials: Sequence[Trial], kind: str) -> None:
    style = {"linestyle": "", "label": kind, **_MARKS[kind]}
    if kind == "failed":  # they have no score, so they sit on the axis
        axes.plot(positions, [0] * len(positions), transform=axes.get_xaxis_transform(), **style)
    else:
        axes.plot(positions, [(trial.outcome or NO_OUTCOME).value or 0 for trial in trials], **style)


def _label_axis(axes: Axes, name: str, dimension: Dimension) -> None:
    axes.set_xlabel(name, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    if dimension.kind == "choice":
        texts = [shortened(text.strip("'")) for text in dimension.points]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, texts)) > 32 else {}
        labels = [as_written(text) for text in texts]
        axes.set_xticks(range(len(texts)), [label.pop("s") for label in labels], **slant)
        for tick, label in zip(axes.get_xticklabels(), labels, strict=True):
            tick.set(**label)
        axes.set_xlim(-0.5, len(texts) - 0.5)
        return
    low, high = dimension.points
    if dimension.kind == "log":
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low <= 50 else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=dimension.kind == "int"))
    axes.update_datalim([(low, 1), (high, 1)], updatey=False)  # the whole range, wherever the trials fell
