"""Checkpoints: plain data that loads with `weights_only=True`. docs/architecture.md lists the keys."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from pydantic import TypeAdapter
from torch.utils.serialization import config as serialization_config

from unet.documents.confidence import Calibration
from unet.errors import InputError
from unet.files import atomic_file
from unet.model.blank import blank_weights
from unet.model.migrations import FORMAT_VERSION, MIGRATIONS, Checkpoint, migrate
from unet.model.network import JointUNet
from unet.model.task import Task
from unet.model.text_encoder import TextEncoder
from unet.settings import Data
from unet.structures.spec import ModelSpec

FOUNDATION = "foundation"  # the key of the frozen weights
FOUNDATION_FILE = "foundation.pt"  # holds them once for last.pt, which is written far more often than best.pt
_ABOUT_IMAGES = ("data", "seed", "settings", "digests", "left_out", "seen")  # the last two may be absent

_kept: ContextVar[dict[object, Checkpoint]] = ContextVar("kept")


@dataclass(frozen=True)
class Trained:
    """A checkpoint, ready to use."""

    model: JointUNet
    score_threshold: float
    data: Data
    seed: int
    digests: dict[str, dict[str, str]]  # of the run's images: by split, then by id
    folder: Path
    description: Checkpoint  # the keys that tell which images it was trained on
    needs_reader: bool = False  # trained through Data.reader, which is code and so is not stored
    calibration: Calibration | None = None  # of fields' confidences, where validation had fields


def describe_run(spec: ModelSpec, data: Data, seed: int, digests: dict[str, dict[str, str]]) -> Checkpoint:
    """The part of a checkpoint that stays the same through a run. `digests` is by split, then by sample id."""
    return {
        "format_version": FORMAT_VERSION,
        "spec": asdict(spec),
        "data": {field.name: getattr(data, field.name) for field in fields(data) if field.name != "reader"},
        "needs_reader": data.reader is not None,
        "seed": seed,
        "digests": digests,
    }


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch's own writer reports a full disk as a corrupt archive.
    buffer = io.BytesIO()
    # With checksums, whatever the host program has set.
    with serialization_config.patch({"save.compute_crc32": True}):  # type: ignore[attr-defined]
        torch.save(checkpoint, buffer)
    with atomic_file(path) as file:
        file.write(buffer.getbuffer())


@contextmanager
def reading_once() -> Iterator[None]:
    """Meanwhile, all who ask for one version of a file share what was read from it."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.get().clear()  # threads that began meanwhile may have inherited it
        _kept.reset(token)


def read_checkpoint(run: str | Path) -> Checkpoint:
    """`run` is a checkpoint file, or a run folder, which stands for its best model."""
    path, kept = _checkpoint_path(run), _kept.get({})
    status = path.stat()
    version = path.resolve(), status.st_ino, status.st_mtime_ns
    if version not in kept:
        kept[version] = _read(path)
    return dict(kept[version])


def _read(path: Path) -> Checkpoint:
    checkpoint = _load(path)
    if not isinstance(checkpoint, dict) or not {"format_version", "spec", "model"} <= checkpoint.keys():
        raise InputError(f"{path} was not written by joint-unet. Use a run's best.pt or last.pt.")
    if checkpoint["format_version"] not in (*MIGRATIONS, FORMAT_VERSION):
        raise InputError(
            f"{path} has format {checkpoint['format_version']}, and this joint-unet reads formats {min(MIGRATIONS)} "
            f"to {FORMAT_VERSION}. Open it with the version that wrote it."
        )
    if checkpoint["spec"].get("foundation") and FOUNDATION not in checkpoint:
        if not (beside := path.with_name(FOUNDATION_FILE)).is_file():
            raise InputError(f"{path} needs its run's {FOUNDATION_FILE} beside it. Copy that too, or use best.pt.")
        checkpoint[FOUNDATION] = _load(beside)
    return migrate(checkpoint)


def spec_of(checkpoint: Checkpoint) -> ModelSpec:
    return TypeAdapter(ModelSpec).validate_python(checkpoint["spec"])


def text_encoder_of(checkpoint: Checkpoint) -> TextEncoder | None:
    return TextEncoder(checkpoint["text_encoder"]) if "text_encoder" in checkpoint else None


def load_trained(run: str | Path, tasks: Sequence[Task]) -> Trained:
    checkpoint = read_checkpoint(run)
    spec = spec_of(checkpoint)
    if unknown := set(spec.heads) - {task.name for task in tasks}:
        raise InputError(
            f"{run} has the head {min(unknown)!r}, which this joint-unet lacks. Use the one that wrote it."
        )
    with blank_weights():
        model = JointUNet(
            spec, tasks, text_encoder=text_encoder_of(checkpoint), foundation_weights=checkpoint.get(FOUNDATION)
        )
    model.load_state_dict(checkpoint["model"])
    return Trained(
        model=model.eval().requires_grad_(False),
        score_threshold=checkpoint["score_threshold"],
        data=Data(**checkpoint["data"]),
        seed=checkpoint["seed"],
        digests=checkpoint["digests"],
        folder=_checkpoint_path(run).parent,
        description={key: checkpoint[key] for key in _ABOUT_IMAGES if key in checkpoint},
        needs_reader=checkpoint["needs_reader"],
        calibration=TypeAdapter(Calibration | None).validate_python(checkpoint.get("calibration")),
    )


def _load(path: Path) -> Any:
    try:
        with ThreadPoolExecutor(1) as beside:
            verified = beside.submit(_verify_checksums, path)
            loaded = torch.load(path, map_location="cpu", weights_only=True)
            verified.result()
    except Exception as error:  # a damaged file fails in zip, pickle or torch, each in its own way
        raise InputError(f"{path} is damaged or is not a checkpoint. Use a run's best.pt or last.pt.") from error
    return loaded


def _verify_checksums(path: Path) -> None:
    """torch writes one for each member of its zip file, but does not compare them."""
    with ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise BadZipFile(f"{damaged} does not match its checksum")


def _checkpoint_path(run: str | Path) -> Path:
    path = Path(run).expanduser()
    for candidate in (path, path / "best.pt", path / "last.pt"):
        if candidate.is_file():
            return candidate
    raise InputError(f"There is no checkpoint at {path}. Name a run folder that holds best.pt, or a checkpoint file.")
