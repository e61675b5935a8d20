"""Trains us or one peer once, and writes the figures to a JSON file, anew after each validation.

    python -m scripts.benchmarks.trial detr --data data/carparts --learning-rate 1e-4 --json detr.json

`scripts.benchmarks.quality` starts these. Experiment.seed draws the split, whatever --seed is.
"""

import json
import logging
import statistics
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import torch

from scripts.benchmarks import commands
from scripts.peers import PEERS
from scripts.peers.training import train_peer
from unet.cli.common import Command, config_options
from unet.config import load_config
from unet.data.dataset import load_dataset
from unet.data.splits import StoredSplit
from unet.devices import pick_device
from unet.evaluation.classes import align_classes
from unet.files import write_text
from unet.settings import Config
from unet.structures.records import Record
from unet.training.distributed import Ranks
from unet.training.run_folder import RunFolder
from unet.workflows.run_builder import TRAINING_SPLITS, RunParts, build_run

logger = logging.getLogger("unet.peers")

OURS = "ours"
SHORT_SHARE = 0.1  # of our steps, to try a rate
Figures = dict[str, Any]


def reseeded(config: Config, seed: int) -> tuple[Config, StoredSplit | None]:
    """With the split of its own seed, if that is another."""
    if seed == config.experiment.seed:
        return config, None
    split = StoredSplit.of(load_dataset(config.data, config.experiment.seed, TRAINING_SPLITS))
    return replace(config, experiment=replace(config.experiment, seed=seed)), split


def ours(config: Config, split: StoredSplit | None, run_dir: Path, options: list[str]) -> Figures:
    """Through the commands, as a user would. They take no split, so a run with another seed's is not timed whole."""
    if split is None:
        timed = {"command_seconds": commands.run_unet("train", "--run-dir", run_dir, *options).seconds}
    else:
        from unet.workflows.train import run_experiment

        run_experiment(config, run_dir, split=split)
        timed = {}
    scores = json.loads(commands.run_unet("evaluate", run_dir, "--split", "test", "--json").output)
    run = json.loads((run_dir / "metrics.json").read_bytes())
    return timed | {
        "steps": run["steps"],
        "images_per_second": run["images_per_second"],
        "share_outside_steps": 1 - run["seconds_in_steps"] / run["seconds"],
        "valid": run["best"],
        "history": run["history"],
        "test": {name: value for name, value in scores.items() if isinstance(value, float)},
    }


def peer(
    name: str, run: RunParts, device: torch.device, rate: float, steps: int | None, short: bool
) -> Iterator[Figures]:
    """The figures so far. A `short` run is validated once, and never reads the test split."""
    if run.spec.preprocessing.tiled:
        raise click.UsageError("The peers take whole images. Set Data.crops = False.")
    if not set(PEERS[name].heads) & set(run.spec.heads):
        raise click.UsageError(f"The data has no labels that {name} learns from.")
    test, schedule = [] if short else _test_records(run), run.schedule
    steps = steps or max(round(schedule.epochs * schedule.steps_per_epoch * (SHORT_SHARE if short else 1)), 1)
    validations = 1 if short else sum(map(schedule.validates, range(1, schedule.epochs + 1)))
    torch.manual_seed(run.config.experiment.seed)
    model, history = PEERS[name](run, device), []
    for entry in train_peer(model, rate, steps, validations):
        logger.info("%s at %g: %s", name, rate, ", ".join(f"{key} {value:.4g}" for key, value in entry.items()))
        history.append(entry)
        best = max(history, key=lambda each: each["score"])
        if best is entry:
            weights = [tensor.clone() for tensor in model.average]
        speed = statistics.median(each["images_per_second"] for each in history)
        figures = {"learning_rate": rate, "mirror": run.plan.augmentation.mirror, "steps": steps}
        figures |= {"images_per_second": speed, "valid": best, "history": history}
        yield figures
    if test:
        yield figures | {"test": model.score(weights, model.held_out(test))}


def _test_records(run: RunParts) -> list[Record]:
    held_out = load_dataset(run.config.data, run.config.experiment.seed, ["test"])
    if not held_out.splits.get("test"):
        raise click.UsageError("The data has no test split. Name one with Data.test_path.")
    return align_classes(held_out, held_out.splits["test"], run.spec).records


@click.command(cls=Command, help=__doc__)
@config_options
@click.argument("trainer", type=click.Choice([OURS, *PEERS]))
@click.option("--data", required=True)
@click.option("--json", "json_path", required=True, type=click.Path(path_type=Path), help="Our run goes beside it.")
@click.option("--seed", type=click.IntRange(0), help="Of the weights and batches. Default: Experiment.seed.")
@click.option("--learning-rate", type=click.FloatRange(0), help="A peer's. Default: the middle one of its three.")
@click.option("--steps", type=click.IntRange(1), help="A peer's. Default: ours, or a tenth of them with --short.")
@click.option("--short", is_flag=True, help="Try a peer's rate: one validation, and no test.")
@click.option("--mirror", is_flag=True, help="Mirror for a peer as for us. Not where left and right are classes.")
def main(
    config_files: tuple[str, ...],
    gin_params: tuple[str, ...],
    trainer: str,
    data: str,
    json_path: Path,
    seed: int | None,
    learning_rate: float | None,
    steps: int | None,
    short: bool,
    mirror: bool,
) -> None:
    unmirrored = [] if mirror or trainer == OURS else ["Augmentation.mirror = 'none'"]
    config = load_config(config_files, [*gin_params, *unmirrored], data)
    config, split = reseeded(config, config.experiment.seed if seed is None else seed)
    json_path.parent.mkdir(parents=True, exist_ok=True)

    def write(figures: Figures) -> None:
        named = {"data": data, "trainer": trainer, "seed": config.experiment.seed}
        write_text(json_path, json.dumps(named | figures, indent=1))

    if trainer == OURS:
        options = [f"--data={data}", *(f"--config-file={file}" for file in config_files)]
        write(ours(config, split, json_path.with_suffix(""), options + commands.gin_options(*gin_params)))
        return
    device = pick_device(config.experiment.device)
    with TemporaryDirectory() as scratch:
        run = build_run(config, RunFolder(Path(scratch)), Ranks(device), split)
        with closing(run.cache):
            for figures in peer(trainer, run, device, learning_rate or PEERS[trainer].recipe.rates[1], steps, short):
                write(figures)


if __name__ == "__main__":
    main()
