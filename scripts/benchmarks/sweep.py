"""Times a sweep of short trials against unet train on each trial's config.gin, one after another.

Nothing is pruned. The sweep runs first, so it is the one that meets cold caches.
"""

import csv
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from scripts.benchmarks import commands

SWEEP_CONFIG = Path(__file__).parents[2] / "config" / "sweep.gin"


def time_sweep(folder: Path, data: str | None, params: list[str]) -> float:
    options = commands.gin_options(*params) + (["--data", data] if data else [])
    try:
        return commands.run_unet("sweep", "--config-file", SWEEP_CONFIG, "--run-dir", folder, *options).seconds
    finally:  # the folder is about to go
        for log in sorted(folder.glob("trials/*.log"))[:1]:
            click.echo(f"The first trial's output:\n{log.read_text(errors='replace')}", err=True)


def time_in_turn(rows: list[dict[str, str]], scratch: Path) -> float:
    total = 0.0
    for row in sorted(rows, key=lambda row: int(row["trial"])):
        run, config = scratch / row["trial"], Path(row["folder"], "config.gin")
        seconds = commands.run_unet("train", "--config-file", config, "--run-dir", run, quiet=True).seconds
        total += seconds
        score = json.loads((run / "metrics.json").read_bytes())["best"]["score"]
        scores = f"score {score:.4f} ({float(row['score']):.4f} in the sweep)"
        click.echo(f"unet train for trial {row['trial']}: {seconds:.1f} s, {scores}")
    return total


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, resolve_path=True), help="Default: the demo.")
@click.option("--gin-param", "params", multiple=True, help="For the sweep, and so for both sides.")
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
    click.echo(f"{trials} trials of {epochs} epochs: sweep {swept:.1f} s, unet train in turn {in_turn:.1f} s")
    click.echo(f"The sweep is {in_turn / swept:.2f} times as fast.")


if __name__ == "__main__":
    main()
