"""`unet check`: reads a dataset as training does, and says what it found."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from unet.cli.common import Command, config_options, print_result
from unet.files.guard import replacing_files

if TYPE_CHECKING:
    from unet.loading.data_plan import DataPlan
    from unet.settings import Config
    from unet.structures.records import Dataset

logger = logging.getLogger(__name__)

PICTURES = ("contact_sheet.png", "box_classes.png", "box_sizes.png", "mask_classes.png")


@click.command(cls=Command)
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Draw samples and plots in this folder.")
@click.option("--overwrite", is_flag=True, help="Replace the earlier pictures in that folder.")
@config_options
def check(
    paths: tuple[str, ...],
    as_json: bool,
    out: Path | None,
    overwrite: bool,
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
) -> None:
    """Check a dataset: its format, splits, classes, problems and plan.

    PATH is a folder or an annotation file. Without it, Data.path is checked.
    The exit status is 0 only if `unet train` would start.
    """
    from unet.config import load_config
    from unet.data.link_labels import count_links
    from unet.data.problems import DatasetError
    from unet.reporting.data_report import report_lines, summary
    from unet.structures.records import Problem
    from unet.workflows.check import examine

    config = load_config(config_files, gin_params, paths or None)
    dataset, plans, error, unlabelled = examine(config)
    described = {device: plan.describe() for device, plan in plans.items()}
    if as_json:
        faults = [Problem(str(config.data.path), str(error))] if error else []
        faults = error.problems if isinstance(error, DatasetError) else faults
        more = (
            {"unlabelled": {"images": len(unlabelled.records), "left_out": unlabelled.left_out}} if unlabelled else {}
        )
        links = count_links(record for records in dataset.splits.values() for record in records)
        print_result(json.dumps(summary(dataset, faults, described) | links | more, indent=2))
    elif dataset.splits or dataset.problems:
        print_result("\n".join(report_lines(dataset, described, unlabelled)))
    if error:
        raise error
    if out:
        _draw(out.expanduser(), overwrite, dataset, plans["gpu"], config)


def _draw(out: Path, overwrite: bool, dataset: "Dataset", plan: "DataPlan", config: "Config") -> None:
    from unet.reporting.contact_sheet import write_pictures

    with replacing_files(out, "check", PICTURES, overwrite) as draft:
        paths = write_pictures(draft, dataset, plan, config)
    for path in paths:
        logger.info("Wrote %s", out / path.name)
