"""What passes between the sweep, its trials' processes and the study."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from unet.data.splits import StoredSplit
from unet.settings import Precision
from unet.sweep.space import Values

FORMAT_VERSION = 1  # of the study's attributes, sweep.json and trial.json
STORAGE_VARIABLE = "UNET_SWEEP_STORAGE"
IMAGE_TABLE = "images.csv"  # of a cross-validation, and of each fold

State = Literal["complete", "recovered", "pruned", "failed"]
Curve = list[tuple[float, float]]  # the share of the schedule done, and the best value so far


@dataclass(frozen=True)
class Outcome:
    state: State
    reason: str = ""
    value: float | None = None  # of the ranking metric, for the trial's best model
    metrics: dict[str, int | float] = field(default_factory=dict)
    measures: dict[str, int | float | str] = field(default_factory=dict)  # precision, speed, memory and the like
    curve: Curve = field(default_factory=list)
    config: str = ""  # gin text that repeats the trial outside the sweep
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Owner:
    """The `unet sweep` process that has, or last had, a trial."""

    worker: str
    host: str
    folder: str
    released: bool = False


@dataclass(frozen=True)
class Trial:
    number: int
    owner: Owner
    spans: list[tuple[float, float]]  # the times when it was being run; the last end is its heartbeat
    values: Values = field(default_factory=dict)
    outcome: Outcome | None = None

    @property
    def state(self) -> str:
        return self.outcome.state if self.outcome else "interrupted" if self.owner.released else "running"


@dataclass(frozen=True)
class Slot:
    """One trial's share of the machine."""

    device: str
    neighbours: int  # trials that may run on the device at once, this one included
    on_machine: int  # and on the machine
    cores: int


@dataclass(frozen=True)
class Requirements:
    """What the trials will ask of this machine, which only torch can judge."""

    device: str | None
    monitor: str
    precisions: set[Precision]
    encoders: set[tuple[str | None, bool | str]]  # each with its UNet.pretrained
    earlier_runs: set[str]  # to fine-tune from


@dataclass(frozen=True)
class Job:
    text: str  # the sweep's gin text
    values: Values
    directory: Path  # where relative paths among the values start
    folder: Path
    slot: Slot
    cache: str | None
    demo: Path
    split: StoredSplit
    log_level: int
    is_fold: bool = False  # it ends with a report on its validation images


@dataclass(frozen=True)
class Validation:
    """A trial sends this after each validation. The answer True prunes it."""

    epoch: int
    epochs: int
    best: float


class DataChanged:
    """A trial sends this when it finds other images or labels than the study's."""
