import logging
from typing import TYPE_CHECKING

import click

from unet.cli.common import Command, config_options, training_options

if TYPE_CHECKING:
    from unet.sweep.search import SweepResult

logger = logging.getLogger(__name__)


@click.command(cls=Command)
@config_options
@training_options
def sweep(
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
    data: tuple[str, ...],
    run_dir: str | None,
    resume: bool,
    log_level: str,
) -> None:
    """Search for the best settings. config/sweep.gin shows how to write the space."""
    from unet.sweep.search import run_sweep

    report_sweep(run_sweep(config_files, gin_params, data, run_dir, resume))


def report_sweep(result: "SweepResult") -> None:
    from unet.logs import shell_path

    click.echo(result.table)
    logger.info("Files: %s (trials.csv, scores.png, a run folder for each trial in trials/)", result.folder)
    logger.info("Compare the trials with: tensorboard --logdir %s", shell_path(result.folder))
    if result.error:
        raise result.error
    if (best := result.folder / "best.gin").exists():
        logger.info("Train with the best settings: unet train --config-file %s", shell_path(best))
