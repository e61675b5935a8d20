import logging

import click

from unet.cli.common import Command, config_options, training_options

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
    from unet.logs import shell_path
    from unet.sweep.search import run_sweep

    result = run_sweep(config_files, gin_params, data, run_dir, resume)
    click.echo(result.table)
    logger.info("Files: %s (trials.csv, scores.png, a run folder for each trial in trials/)", result.folder)
    logger.info("Compare the trials with: tensorboard --logdir %s", shell_path(result.folder))
    if result.error:
        raise result.error
    logger.info("Train the best again with: unet train --config-file %s", shell_path(result.folder / "best.gin"))
