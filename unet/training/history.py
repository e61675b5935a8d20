"""How far a run has come, and which of its models is best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

Entry = dict[str, float]  # one validation: the epoch, the losses and the metrics


def scored(entry: Entry, parts: Sequence[str]) -> Entry:
    """The entry with its `score`: the mean of the metrics `parts`."""
    values = [entry[name] for name in parts if name in entry]
    return entry | {"score": fmean(values)} if values else entry


def is_better(entry: Entry, other: Entry | None, monitor: str) -> bool:
    if other is None:
        return True
    return entry["valid_loss"] < other["valid_loss"] if monitor == "loss" else entry[monitor] > other[monitor]


@dataclass
class History:
    """Plain data, stored in last.pt."""

    steps_per_epoch: int
    step: int = 0  # steps done
    skipped_steps: int = 0
    epoch_losses: list[dict[str, float]] = field(default_factory=list)  # the terms of this epoch's applied steps
    entries: list[Entry] = field(default_factory=list)
    best: Entry | None = None
    stale: int = 0  # validations that have counted against patience

    def rescore(self, parts: Sequence[str], monitor: str) -> None:
        """A run may have been stored when `score` had other parts."""
        entries, self.entries, self.best = self.entries, [], None
        stale = self.stale
        for entry in entries:
            self.add(scored(entry, parts), monitor, counts_against_patience=False)
        self.stale = stale

    def add(self, entry: Entry, monitor: str, counts_against_patience: bool) -> None:
        self.entries.append(entry)
        if is_better(entry, self.best, monitor):
            self.best, self.stale = entry, 0
        elif counts_against_patience:
            self.stale += 1
