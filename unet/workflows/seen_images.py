"""What a checkpoint records of its run's images: their split, and the fingerprints of all that the model has seen."""

import logging
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from unet.data.dataset import inspect_dataset
from unet.data.demo import write_demo
from unet.data.seen import Seen
from unet.data.splits import StoredSplit
from unet.errors import InputError, counted
from unet.imaging.fingerprint import FINGERPRINT
from unet.model.checkpoints import Checkpoint, read_checkpoint
from unet.settings import Data, Experiment
from unet.structures.records import Record

logger = logging.getLogger(__name__)


def describe_images(left_out: dict[str, str], seen: Seen) -> Checkpoint:
    rows = np.frombuffer(b"".join(sorted(seen.fingerprints)), np.uint8).reshape(-1, FINGERPRINT.itemsize)
    return {"left_out": left_out, "seen": {"fingerprints": torch.tensor(rows), "digests": sorted(seen.digests)}}


def stored_split(checkpoint: Checkpoint) -> StoredSplit:
    return StoredSplit(checkpoint["digests"], checkpoint.get("left_out", {}))


def seen_by(checkpoint: Checkpoint, moved: Data | None = None, younger: tuple[str, ...] = ()) -> Seen:
    """Also through the runs that it started from.

    Without fingerprints, they are taken from the run's dataset, or from `moved`, which may be that dataset elsewhere.
    """
    if stored := checkpoint.get("seen"):
        return Seen(frozenset(map(bytes, stored["fingerprints"].numpy())), frozenset(stored["digests"]))
    trained = checkpoint["digests"]["train"]
    found = {each.id: each for each in _read(Data(**checkpoint["data"]), checkpoint) if each.id in trained}
    if moved and not found:
        found = {each.id: each for each in _read(moved, checkpoint) if trained.get(each.id) == each.digest}
    if lost := frozenset(digest for name, digest in trained.items() if name not in found):
        logger.warning(
            "This checkpoint has no fingerprints, and %s that it was trained on cannot be found. "
            "A copy of one is noticed only if its pixels and labels are identical.",
            counted(len(lost), "image"),
        )
    seen = Seen.of(found.values()) | Seen(digests=lost)
    earlier = checkpoint["settings"].get("Experiment.init_from")
    if earlier and earlier not in younger:
        with suppress(InputError):  # it may be long gone
            seen |= seen_by(read_checkpoint(earlier), moved, (*younger, earlier))
    return seen


def seen_before(experiments: Iterable[Experiment], data: Data) -> Seen:
    """By the runs that these start from or are taught by, for a training on `data`."""
    seen = Seen()
    runs = {run: name for each in experiments for name in ("teacher", "init_from") if (run := getattr(each, name))}
    for run, name in runs.items():
        try:
            seen |= seen_by(read_checkpoint(run), data)
        except InputError as error:
            raise InputError(f"Experiment.{name}: {error}") from error
    return seen


def _read(data: Data, checkpoint: Checkpoint) -> list[Record]:
    with tempfile.TemporaryDirectory() as scratch, suppress(InputError):
        if data.path is None:
            write_demo(Path(scratch, "demo"))
            data = replace(data, path=str(Path(scratch, "demo")))
        dataset, _ = inspect_dataset(data, checkpoint["seed"], ["train", "valid"], stored=stored_split(checkpoint))
        return [record for records in dataset.splits.values() for record in records]
    return []
