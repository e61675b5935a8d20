import click

from unet.cli.common import Command, config_options, training_options


@click.command(cls=Command)
@config_options
@training_options
def train(
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
    data: tuple[str, ...],
    run_dir: str | None,
    resume: bool,
    log_level: str,
) -> None:
    """Train a model. Without data, it trains on generated invoices."""
    from unet.workflows.train import train as run_training

    run_training(config_files, gin_params, data=data, run_dir=run_dir, resume=resume, log_level=log_level)
