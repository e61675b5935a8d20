"""`unet compare`."""

import json
from typing import TYPE_CHECKING

import click

from unet.cli.common import Command, config_options, device_options, print_result
from unet.errors import InputError, counted
from unet.process import lasting_imports

if TYPE_CHECKING:
    from unet.evaluation.intervals import Difference
    from unet.workflows.compare import Comparison, Contrast

_LOWER_IS_BETTER = ("count_error", "false_alarm_rate")


@click.command(cls=Command)
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@click.option("--data", multiple=True, metavar="PATH", help="A dataset. Default: the first run's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@device_options
@config_options
def compare(
    runs: tuple[str, ...],
    data: tuple[str, ...],
    as_json: bool,
    device: str | None,
    batch_size: int | None,
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
) -> None:
    """Say whether each RUN is better than the first, beyond noise."""
    if len(runs) < 2:
        raise InputError("Name two runs or more to compare. `unet evaluate` scores one.")
    with lasting_imports():
        from unet.workflows.compare import compare_runs

    result = compare_runs(runs, data, config_files, gin_params, device, batch_size)
    print_result(_as_json(result) if as_json else _as_text(result))


def _verdict(name: str, difference: "Difference") -> str:
    if difference.beyond_noise:
        return "better" if (difference.value < 0) == (name in _LOWER_IS_BETTER) else "worse"
    if not difference.changed_groups:
        return "same"
    low, high = difference.interval or (1, 1)
    return "within noise" if low - 1e-9 <= 0 <= high + 1e-9 else "too few images"


def _as_json(result: "Comparison") -> str:
    runs = zip(result.runs, result.assessments, result.training_images, result.same_training_images, strict=True)
    content = {
        "split": result.split,
        "images": result.assessments[0].images,
        "seen_in_training": result.seen_in_training,
        "runs": [
            {
                "run": run,
                "metrics": each.scores.metrics,
                "intervals": each.scores.intervals,
                "training_images": trained,
                "same_training_images": same,
            }
            for run, each, trained, same in runs
        ],
        "comparisons": [
            {
                "baseline": result.runs[0],
                "run": contrast.run,
                "metrics": {
                    name: {
                        "before": contrast.before[name],
                        "after": contrast.after[name],
                        "difference": each.value,
                        "interval": each.interval,
                        "beyond_noise": each.beyond_noise,
                        "verdict": _verdict(name, each),
                    }
                    for name, each in contrast.differences.items()
                },
                "changed_images": [image._asdict() for image in contrast.changed_images],
            }
            for contrast in result.contrasts
        ],
        "settings": result.settings,
        "notes": result.notes,
    }
    return json.dumps(content, indent=2)


def _as_text(result: "Comparison") -> str:
    from unet.reporting.tables import Table

    images = counted(result.assessments[0].images, "image")
    blocks = [f"{images} of {result.source}, split '{result.split}', that none of the runs trained on."]
    rows = [(name, *map(repr, values)) for name, values in result.settings.items()]
    if len({*result.training_images, *result.same_training_images}) > 1:
        rows.append(("training images", *map("{:,}".format, result.training_images)))
        rows.append(("of those, as in the first run", *map("{:,}".format, result.same_training_images)))
    blocks.append(Table(("What differs", *result.runs), rows).as_text() if rows else "No setting differs.")
    for contrast in result.contrasts:
        blocks += _contrast_tables(result.runs[0], contrast)
    return "\n\n".join(blocks)


def _contrast_tables(first: str, contrast: "Contrast") -> list[str]:
    from unet.reporting.tables import Table

    metrics = [
        (
            name,
            contrast.before[name],
            contrast.after[name],
            f"{each.value:+.4f}",
            "{:+.4f} to {:+.4f}".format(*each.interval) if each.interval else "-",
            _verdict(name, each),
        )
        for name, each in contrast.differences.items()
    ]
    images = [(*each, f"{each.after - each.before:+.4f}") for each in contrast.changed_images]
    tables = [
        Table(("Metric", first, contrast.run, "difference", "95% interval", "verdict"), metrics),
        Table(("Changed most", first, contrast.run, "difference"), images),
    ]
    return [table.as_text() for table in tables if table.rows]
