"""The tables of scores that the terminal and the HTML report share."""

import math
from typing import Any

from unet.reporting.tables import Table
from unet.structures.scores import Scores


def overall_table(scores: Scores) -> Table:
    intervals = {name: f"{low:.4f} to {high:.4f}" for name, (low, high) in scores.intervals.items()}
    rows = [(name, value, intervals.get(name, "-"), scores.meanings[name]) for name, value in scores.metrics.items()]
    return Table(("Metric", "Value", "95% interval", "Meaning"), rows)


def class_tables(scores: Scores) -> list[Table]:
    tables = []
    for title in dict.fromkeys(totals.title for totals in scores.totals.values()):
        columns = {name: scores.per_class[name] for name, totals in scores.totals.items() if totals.title == title}
        totals = scores.totals[next(iter(columns))]
        values = {name: [column.get(name, math.nan) for column in columns.values()] for name in totals.counts}
        rows: list[Any] = [(name, count, *values[name]) for name, count in totals.counts.items()]
        tables.append(Table((title, totals.unit, *columns), rows))
    if scores.fields:
        header, tallies = ("Field class", "fields", "precision", "recall", "f1"), scores.fields.items()
        tables.append(Table(header, [(name, tally.true, *tally.scores().values()) for name, tally in tallies]))
    return tables
