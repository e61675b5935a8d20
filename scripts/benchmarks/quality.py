"""Trains us or the peers on one dataset, chooses the weights on its validation split, and scores its test split.

    python -m scripts.benchmarks.quality --data data/carparts --run-dir runs/carparts [--trainer detr]... [--seeds 3]

It takes the config options of train.py. A peer gets our split, batches, colour jitter, steps, weight average and
number of validations, and the best of three learning rates on a short schedule. Every training is a process of its
own (`scripts.benchmarks.trial`), and leaves a JSON file in --run-dir.
"""

import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from scripts.benchmarks import commands
from scripts.benchmarks.trial import OURS, Figures
from scripts.peers import PEERS
from unet.cli.common import Command, config_options
from unet.config import load_config
from unet.reporting.spread import Spread
from unet.reporting.tables import Table

_TIMINGS = ("steps", "command_seconds", "images_per_second", "share_outside_steps")


def run_trial(arguments: list[str]) -> bool:
    return subprocess.run([sys.executable, "-m", "scripts.benchmarks.trial", *arguments]).returncode == 0


@dataclass(frozen=True)
class Trials:
    """Of one trainer."""

    trainer: str
    folder: Path
    options: list[str]
    at_once: int

    def run(self, cases: dict[str, list[str]]) -> list[Figures]:
        """Each named case with its own options. One that fails, as a rate that is too high may, is left out."""

        def figures(name: str) -> Figures | None:
            path = self.folder / f"{self.trainer}-{name}.json"
            if run_trial([self.trainer, f"--json={path}", *self.options, *cases[name]]):
                return json.loads(path.read_bytes())
            click.echo(f"{self.trainer}, {name}: failed", err=True)
            return None

        with ThreadPoolExecutor(self.at_once) as pool:
            finished = list(filter(None, pool.map(figures, cases)))
        if not finished:
            raise click.ClickException(f"Every run of {self.trainer} failed.")
        return finished

    def best_rate(self, rates: tuple[float, ...], steps: int | None) -> float:
        tried = self.run({f"rate-{rate:g}": ["--short", *_given(learning_rate=rate, steps=steps)] for rate in rates})
        scores = {each["learning_rate"]: each["valid"]["score"] for each in tried}
        best = max(scores, key=scores.__getitem__)
        listed = ", ".join(f"{score:.4f} at {rate:g}" for rate, score in scores.items())
        click.echo(f"{self.trainer} validates after {tried[0]['steps']} steps with {listed}. It gets {best:g}.")
        return best


def spread_table(trainer: str, runs: list[Figures]) -> str:
    values = defaultdict(list)
    for run in runs:
        for name, value in (run["test"] | {name: run[name] for name in _TIMINGS if name in run}).items():
            values[name].append(float(value))
    rows = [(name, *Spread.of(each).cells()) for name, each in values.items()]
    return Table((trainer, "mean", "std", "min", "max", "seeds"), rows).as_text()


def _given(**options: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]


@click.command(cls=Command, help=__doc__)
@config_options
@click.option("--data", required=True)
@click.option("--run-dir", type=click.Path(path_type=Path), default="runs/quality", show_default=True)
@click.option(
    "--trainer", "trainers", multiple=True, type=click.Choice([OURS, *PEERS]), default=[OURS, "u-net", "faster-rcnn"]
)
@click.option("--seeds", default=1, type=click.IntRange(0), help="Runs on one split. 0 only tries the peers' rates.")
@click.option("--learning-rate", "rates", multiple=True, type=float, help="For the peers. Several are tried.")
@click.option("--steps", type=click.IntRange(1), help="Of a peer. Default: ours.")
@click.option("--trial-steps", type=click.IntRange(1), help="To try a rate. Default: a tenth of ours.")
@click.option("--mirror", is_flag=True, help="Mirror for the peers as for us. Not where left and right are classes.")
@click.option("--at-once", default=1, type=click.IntRange(1), help="Processes. More than one spoils the timings.")
def main(
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
    data: str,
    run_dir: Path,
    trainers: tuple[str, ...],
    seeds: int,
    rates: tuple[float, ...],
    steps: int | None,
    trial_steps: int | None,
    mirror: bool,
    at_once: int,
) -> None:
    first_seed = load_config(config_files, gin_params, data).experiment.seed
    options = [f"--data={data}", *(f"--config-file={file}" for file in config_files), *["--mirror"] * mirror]
    for trainer in trainers:
        trials, own = Trials(trainer, run_dir, options + commands.gin_options(*gin_params), at_once), []
        if trainer != OURS:
            rate = rates[0] if len(rates) == 1 else trials.best_rate(rates or PEERS[trainer].recipe.rates, trial_steps)
            own = _given(learning_rate=rate, steps=steps)
        if cases := {f"seed-{seed}": [*own, f"--seed={seed}"] for seed in range(first_seed, first_seed + seeds)}:
            runs = trials.run(cases)
            click.echo(spread_table(trainer, runs))
            if len(runs) < seeds:
                raise click.ClickException(f"Only {len(runs)} of {seeds} runs of {trainer} finished.")


if __name__ == "__main__":
    main()
