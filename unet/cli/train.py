from pathlib import Path

import click

from unet.cli.common import Command, config_options, training_options
from unet.process import lasting_imports


@click.command(cls=Command)
@config_options
@training_options
@click.option("--folds", type=click.IntRange(2, 100), metavar="K", help="Cross-validate: train once for each fold.")
def train(
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
    data: tuple[str, ...],
    run_dir: str | None,
    resume: bool,
    log_level: str,
    folds: int | None,
) -> None:
    """Train a model. Without data, it trains on generated invoices."""
    if folds or (resume and run_dir and (Path(run_dir).expanduser() / "folds.json").is_file()):
        from unet.cli.sweep import report_sweep
        from unet.sweep.search import run_sweep

        report_sweep(run_sweep(config_files, gin_params, data, run_dir, resume, folds or 0))
        return
    with lasting_imports():
        from unet.workflows.train import train as run_training

    run_training(config_files, gin_params, data=data, run_dir=run_dir, resume=resume, log_level=log_level)
