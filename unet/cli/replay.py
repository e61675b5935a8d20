import os
from pathlib import Path

import click

from unet.cli.common import Command
from unet.process import lasting_imports


@click.command(cls=Command)
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--device", default="cpu", show_default=True, help="With cuda, each launch waits for its kernel.")
def replay(run: Path, device: str) -> None:
    """Run a crashed step again, eagerly and with anomaly detection, so that the true error shows."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # read once, when CUDA starts
    with lasting_imports():
        from unet.workflows.replay import replay_crash

    replay_crash(run, device)
