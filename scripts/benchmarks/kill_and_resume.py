"""Kills a CPU training with SIGKILL at random moments, resumes it each time, and compares it with an unbroken run.

python -m scripts.benchmarks.kill_and_resume [--kills 20] [--seed 0]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import torch

from scripts.benchmarks.commands import gin_options

SETTINGS = (
    "Experiment.device = 'cpu'",
    "Data.image_size = 96",
    "Data.batch_size = 8",
    "Trainer.save_every_seconds = 0",
)
SHARE_DURING_START = 0.2


def arguments(folder: Path, epochs: int, workers: int) -> list[str]:
    options = gin_options(*SETTINGS, f"Trainer.epochs = {epochs}", f"Data.workers = {workers}")
    return ["train", "--run-dir", str(folder), "--resume", *options]


def start(folder: Path, epochs: int, workers: int) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "unet", *arguments(folder, epochs, workers)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen[str]) -> None:
    log = process.communicate()[1]
    if process.returncode:
        raise click.ClickException(log)


def weights(folder: Path) -> list[dict[str, torch.Tensor]]:
    best, last = torch.load(folder / "best.pt"), torch.load(folder / "last.pt")
    return [best["model"], last["model"], last["training"]["weights"]]


@click.command(help=__doc__)
@click.option("--kills", default=20)
@click.option("--seed", default=0)
def main(kills: int, seed: int) -> None:
    chance, epochs = random.Random(seed), 2 * kills
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, killed = Path(scratch, "unbroken"), Path(scratch, "killed")
        started = time.monotonic()
        finish(start(unbroken, epochs, workers=0))
        epoch_seconds = (time.monotonic() - started) / epochs
        for number in range(1, kills + 1):
            workers = chance.randrange(3)
            with start(killed, epochs, workers) as process:
                if chance.random() < SHARE_DURING_START:
                    time.sleep(chance.uniform(0, 6))
                else:
                    next((line for line in process.stderr if line.startswith("Epoch")), None)
                    time.sleep(chance.uniform(0, 2 * epoch_seconds))
                if process.poll() is not None:
                    raise click.ClickException(f"The run ended before kill {number}.\n{process.stderr.read()}")
                process.kill()
            step = torch.load(killed / "last.pt")["history"]["step"] if (killed / "last.pt").exists() else "none"
            click.echo(f"Kill {number}, with {workers} workers: checkpoint at step {step}")
        finish(start(killed, epochs, workers=1))
        torch.testing.assert_close(weights(killed), weights(unbroken), rtol=0, atol=0)
    click.echo("The best, averaged and live weights are identical, bit for bit.")


if __name__ == "__main__":
    main()
