"""The mean and the spread of one figure over repeated runs."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple


class Spread(NamedTuple):
    mean: float
    std: float | None  # the sample standard deviation, which takes two trials
    min: float
    max: float
    trials: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, min(values), max(values), len(values))

    def cells(self) -> tuple[str | float, ...]:
        return tuple("-" if value is None else value for value in self)
