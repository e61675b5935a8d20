"""Times a sweep of short trials against train.py on each trial's config.gin, one after another.

Nothing is pruned. The sweep runs first, so it is the one that meets cold caches.
"""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

ROOT = Path(__file__).resolve().parent.parent


def seconds_of(*command: object, quiet: bool) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=quiet, text=True, cwd=ROOT)
    if done.returncode:
        raise click.ClickException(f"{command[0]} ended with status {done.returncode}.\n{done.stderr or ''}")
    return time.perf_counter() - started


def time_sweep(folder: Path, data: str | None, params: list[str]) -> float:
    options = [word for param in params for word in ("--gin-param", param)] + (["--data", data] if data else [])
    try:
        command = ["-m", "unet", "sweep", "--config-file", "config/sweep.gin", "--run-dir", folder, *options]
        return seconds_of(*command, quiet=False)
    finally:  # the folder is about to go
        for log in sorted(folder.glob("trials/*.log"))[:1]:
            click.echo(f"The first trial's output:\n{log.read_text(errors='replace')}", err=True)


def time_in_turn(rows: list[dict[str, str]], scratch: Path) -> float:
    total = 0.0
    for row in sorted(rows, key=lambda row: int(row["trial"])):
        run, config = scratch / row["trial"], Path(row["folder"], "config.gin")
        seconds = seconds_of("train.py", "--config-file", config, "--run-dir", run, quiet=True)
        total += seconds
        score = json.loads((run / "metrics.json").read_bytes())["best"]["score"]
        scores = f"score {score:.4f} ({float(row['score']):.4f} in the sweep)"
        click.echo(f"train.py for trial {row['trial']}: {seconds:.1f} s, {scores}")
    return total


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, resolve_path=True), help="Default: the demo.")
@click.option("--gin-param", "params", multiple=True, help="For the sweep, and so for both sides. Use absolute paths.")
@click.option("--trials", default=12, show_default=True)
@click.option("--epochs", default=5, show_default=True)
def main(data: str | None, params: tuple[str, ...], trials: int, epochs: int) -> None:
    os.environ.pop("UNET_SWEEP_STORAGE", None)  # these trials must not enter a real study
    plan = [f"Sweep.trials = {trials}", "Sweep.prune = False", "Sweep.sampler = 'random'", f"Trainer.epochs = {epochs}"]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "sweep")
        swept = time_sweep(folder, data, [*plan, *params])
        click.echo(f"The sweep took {swept:.1f} s.")
        with (folder / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        if [row["state"] for row in rows] != ["complete"] * trials:
            raise click.ClickException("Not every trial was complete, so the times would not compare.")
        in_turn = time_in_turn(rows, Path(scratch))
    click.echo(f"{trials} trials of {epochs} epochs: sweep {swept:.1f} s, train.py in turn {in_turn:.1f} s")
    click.echo(f"The sweep is {in_turn / swept:.2f} times as fast.")


if __name__ == "__main__":
    main()
