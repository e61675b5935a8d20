"""Trains us or the peers on one dataset, chooses the weights on its validation split, and scores its test split.

    python -m scripts.benchmarks.quality --data data/carparts --run-dir runs/carparts [--trainer faster-rcnn]...

It takes the config options of train.py. The peers get our batches, steps and starting weights, and a ResNet-18.
"""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch

from scripts.benchmarks import commands
from scripts.peers import PEERS
from scripts.peers.training import train_peers
from unet.cli.common import Command, config_options
from unet.config import load_config
from unet.data.dataset import load_dataset
from unet.devices import pick_device
from unet.evaluation.classes import align_classes
from unet.training.distributed import Ranks
from unet.training.run_folder import RunFolder
from unet.workflows.run_builder import build_run


def ours(data: str, run_dir: Path, files: tuple[str, ...], params: tuple[str, ...]) -> dict[str, object]:
    """Through the commands, as a user would."""
    options = [*(f"--config-file={file}" for file in files), *commands.gin_options(*params)]
    seconds = commands.run_unet("train", "--data", data, "--run-dir", run_dir, *options).seconds
    scores = json.loads(commands.run_unet("evaluate", run_dir, "--split", "test", "--json").output)
    run = json.loads((run_dir / "metrics.json").read_bytes())
    return {
        "steps": run["steps"],
        "command_seconds": seconds,
        "images_per_second": run["images_per_second"],
        "share_outside_steps": 1 - run["seconds_in_steps"] / run["seconds"],
        **{name: value for name, value in scores.items() if isinstance(value, float)},
    }


def peers(names: list[str], data: str, files: tuple[str, ...], params: tuple[str, ...]) -> list[dict[str, object]]:
    config = load_config(files, params, data)
    device, seed = pick_device(config.experiment.device), config.experiment.seed
    torch.manual_seed(seed)
    with TemporaryDirectory() as scratch:
        run = build_run(config, RunFolder(Path(scratch)), Ranks(device))
        trained = [PEERS[name](run, device) for name in names]
        held_out = load_dataset(replace(config.data, ignore_value=run.dataset.ignore_value), seed, ["test"])
        if not held_out.splits.get("test"):
            raise click.UsageError(f"{data} has no test split. Name one with Data.test_path.")
        speed = run.plan.batch_size * config.optimizer.accumulate / train_peers(trained, run)
    records = align_classes(held_out, held_out.splits["test"], run.spec).records
    steps = run.schedule.epochs * run.schedule.steps_per_epoch
    return [{"steps": steps, "images_per_second": speed, **peer.test(records)} for peer in trained]


@click.command(cls=Command, help=__doc__)
@config_options
@click.option("--data", required=True)
@click.option("--run-dir", type=click.Path(path_type=Path), default="runs/quality", show_default=True)
@click.option(
    "--trainer",
    "trainers",
    multiple=True,
    type=click.Choice(["ours", *PEERS]),
    default=["ours", "u-net", "faster-rcnn"],
)
def main(
    config_files: tuple[str, ...], gin_params: tuple[str, ...], data: str, run_dir: Path, trainers: tuple[str, ...]
) -> None:
    def report(trainer: str, row: dict[str, object]) -> None:
        click.echo(json.dumps({"data": data, "trainer": trainer} | {name: round(row[name], 4) for name in row}))

    if "ours" in trainers:
        report("ours", ours(data, run_dir, config_files, gin_params))
    if names := [name for name in PEERS if name in trainers]:
        for name, row in zip(names, peers(names, data, config_files, gin_params), strict=True):
            report(name, row)


if __name__ == "__main__":
    main()
