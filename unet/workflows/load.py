"""A run's model, with the heads that it names."""

from pathlib import Path

from unet import tasks
from unet.devices import pick_device
from unet.imaging.fingerprint import stack
from unet.inference.predictor import Predictor
from unet.model.checkpoints import Trained, load_trained
from unet.structures.preprocessing import Size


def open_run(run: str | Path) -> Trained:
    return load_trained(run, tasks.TASKS)


def load(run: str | Path, device: str | None = None) -> Predictor:
    """`run` is a run folder or a checkpoint file. Without a `device`: CUDA, then MPS, then the CPU."""
    chosen, trained = pick_device(device), open_run(run)
    return Predictor(trained.model, trained.score_threshold, chosen, trained.data, trained.calibration, _sizes(trained))


def _sizes(trained: Trained) -> list[Size]:
    """Of the images that it learned from. A checkpoint without fingerprints does not know them."""
    seen = trained.description.get("seen")
    return stack(map(bytes, seen["fingerprints"].numpy()))["size"].tolist() if seen else []
