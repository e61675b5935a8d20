"""A run's model, with the heads that it names."""

from pathlib import Path

from unet import tasks
from unet.devices import pick_device
from unet.inference.predictor import Predictor
from unet.model.checkpoints import Trained, load_trained


def open_run(run: str | Path) -> Trained:
    return load_trained(run, tasks.TASKS)


def load(run: str | Path, device: str | None = None) -> Predictor:
    """`run` is a run folder or a checkpoint file. Without a `device`: CUDA, then MPS, then the CPU."""
    chosen, trained = pick_device(device), open_run(run)
    return Predictor(trained.model, trained.score_threshold, chosen, trained.data, trained.calibration)
