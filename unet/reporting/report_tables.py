"""The tables of scores that the terminal and the HTML report share."""

from typing import Any

from unet.reporting.tables import Table
from unet.structures.scores import Scores


def overall_table(scores: Scores) -> Table:
    return Table(
        ("Metric", "Value", "Meaning"), [(name, value, scores.meanings[name]) for name, value in scores.metrics.items()]
    )


def class_tables(scores: Scores) -> list[Table]:
    tables = []
    for totals in {each.title: each for each in scores.totals.values()}.values():
        columns = {name: scores.per_class[name] for name, each in scores.totals.items() if each.title == totals.title}
        rows: list[Any] = [
            (name, count, *(each[name] for each in columns.values())) for name, count in totals.counts.items()
        ]
        tables.append(Table((totals.title, totals.unit, *columns), rows))
    if scores.fields:
        header, tallies = ("Field class", "fields", "precision", "recall", "f1"), scores.fields.items()
        tables.append(Table(header, [(name, tally.true, *tally.scores().values()) for name, tally in tallies]))
    return tables
