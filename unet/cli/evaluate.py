"""`unet evaluate`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from unet.cli.common import Command, Probability, config_options, device_options, object_options, print_result
from unet.errors import InputError
from unet.files.guard import replacing_files
from unet.process import lasting_imports

if TYPE_CHECKING:
    from unet.workflows.evaluate import Assessment

_FILES = REPORT, TABLE, COCO_RESULTS = "report.html", "images.csv", "coco_results.json"
_SPLITS = {"test": "test", "valid": "valid", "val": "valid", "validation": "valid", "train": "train", "all": "all"}


@click.command(cls=Command)
@click.argument("run")
@click.option("--data", multiple=True, metavar="PATH", help="A dataset. Default: the run's own.")
@click.option(
    "--split",
    type=click.Choice(list(_SPLITS), case_sensitive=False),
    metavar="test|valid|train|all",
    help="Default: test, else valid.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help=f"Write {REPORT}, {TABLE} and {COCO_RESULTS} there."
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier report in DIR.")
@object_options
@click.option("--target-recall", type=Probability(0, 1, min_open=True), help="Choose the threshold on validation.")
@click.option(
    "--recall-of", type=click.Choice(["objects", "images"]), help="What that recall counts. Default: objects."
)
@device_options
@config_options
def evaluate(
    run: str,
    data: tuple[str, ...],
    split: str | None,
    as_json: bool,
    out: Path | None,
    overwrite: bool,
    threshold: float | None,
    min_confidence: float,
    min_area: int,
    target_recall: float | None,
    recall_of: Literal["objects", "images"] | None,
    device: str | None,
    batch_size: int | None,
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
) -> None:
    """Score RUN's model on labelled images, overall and by class."""
    if threshold is not None and target_recall:
        raise InputError("--target-recall chooses the threshold. Pass it or --threshold.")
    if recall_of and not target_recall:
        raise InputError("--recall-of says what --target-recall counts. Pass that too, or neither.")
    out = out and out.expanduser()
    with replacing_files(out, "evaluate", _FILES, overwrite) if out else nullcontext() as draft:
        with lasting_imports():
            from unet.inference.options import Options
            from unet.workflows.evaluate import RecallTarget, assess, write_report

        split = split and _SPLITS[split]
        options = Options(threshold, min_confidence=min_confidence, min_area=min_area)
        target = RecallTarget(target_recall, recall_of or "objects") if target_recall else None
        result = assess(
            run,
            data,
            split,
            config_files,
            gin_params,
            device,
            batch_size,
            bool(out),
            options,
            target,
            draft and draft / COCO_RESULTS,
        )
        if draft:
            write_report(result, f"Evaluation of {run}", draft / REPORT, draft / TABLE)
    print_result(_as_json(result) if as_json else _as_text(result))
    if out:
        click.echo(f"\nWrote {', '.join(str(out / name) for name in _FILES if (out / name).exists())}.", err=True)


def _as_json(result: "Assessment") -> str:
    from unet.reporting.document_tables import review_figures

    details: dict[str, Any] = {"per_class": result.scores.per_class, "unknown_classes": result.unknown_classes}
    if len(result.objects):
        details["threshold"] = result.objects.threshold
    details["seen_in_training"] = result.seen_in_training
    details["intervals"] = result.scores.intervals
    if result.scores.fields:
        details["fields"] = {name: tally._asdict() | tally.scores() for name, tally in result.scores.fields.items()}
        details |= review_figures(result.scores, result.calibration)
    if result.field_caveats:
        details["field_caveats"] = result.field_caveats
    return json.dumps({"split": result.split, "images": result.images, **result.scores.metrics, **details}, indent=2)


def _as_text(result: "Assessment") -> str:
    from unet.reporting.document_tables import review_tables
    from unet.reporting.report_tables import class_tables, overall_table

    tables = [
        *class_tables(result.scores),
        *review_tables(result.scores, result.calibration),
        overall_table(result.scores),
    ]
    return "\n\n".join([result.notes[0], *(table.as_text() for table in tables)])
