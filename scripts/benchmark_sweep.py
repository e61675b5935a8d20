"""Times a sweep of short trials against the same trainings as train.py commands, one after another.

Nothing is pruned. The sweep runs first, so it is the one that meets cold caches.
"""

import csv
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click

ROOT = Path(__file__).resolve().parent.parent


def seconds_of(command: Sequence[object], params: Sequence[str], quiet: bool) -> float:
    options = [word for param in params for word in ("--gin-param", param)]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command), *options], capture_output=quiet, text=True, cwd=ROOT)
    if done.returncode:
        raise click.ClickException(f"{command[0]} ended with status {done.returncode}.\n{done.stderr or ''}")
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, resolve_path=True), help="Default: the demo.")
@click.option("--gin-param", "params", multiple=True, help="For both sides, except Sweep settings. Use absolute paths.")
@click.option("--trials", default=12, show_default=True)
@click.option("--epochs", default=5, show_default=True)
def main(data: str | None, params: tuple[str, ...], trials: int, epochs: int) -> None:
    dataset = ["--data", data] if data else []
    shared = [f"Trainer.epochs = {epochs}", *(param for param in params if not param.startswith("Sweep."))]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "sweep")
        command = ["-m", "unet", "sweep", "--config-file", "config/sweep.gin", "--run-dir", folder, *dataset]
        budget = [f"Sweep.trials = {trials}", "Sweep.prune = False", "Sweep.sampler = 'random'"]
        swept = seconds_of(command, [*budget, *shared, *params], quiet=False)
        click.echo(f"The sweep took {swept:.1f} s.")
        with (folder / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        if [row["state"] for row in rows] != ["complete"] * trials:
            raise click.ClickException("Not every trial was complete, so the times would not compare.")
        in_turn = 0.0
        for number, row in enumerate(rows, 1):
            values = [f"{name} = {value}" for name, value in row.items() if "." in name]
            command = ["train.py", "--run-dir", Path(scratch, str(number)), *dataset]
            seconds = seconds_of(command, [*shared, *values], quiet=True)
            in_turn += seconds
            click.echo(f"train.py {number}/{trials}: {seconds:.1f} s")
    click.echo(f"{trials} trials of {epochs} epochs: sweep {swept:.1f} s, train.py in turn {in_turn:.1f} s")
    click.echo(f"The sweep is {in_turn / swept:.2f} times as fast.")


if __name__ == "__main__":
    main()
