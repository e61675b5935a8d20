"""What each image adds to an overall metric, in a form that gives the metric for any resample of the images."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Scale = Literal["share", "count", "any"]  # from 0 to 1; from 0 up; unknown
Weights = NDArray[np.int32]  # resamples x parts: how often each part was drawn
Resampler = Callable[[Weights], NDArray[np.float64]]  # a value for each resample; NaN where it lacks the labels


class Statistic(ABC):
    """One metric's counts, of any set of images. Its attributes are arrays or plain values."""

    scale: Scale = "share"

    @property
    @abstractmethod
    def is_measured(self) -> bool:
        """Whether these images alone give the metric a value."""

    @classmethod
    @abstractmethod
    def resampler(cls, parts: Sequence[Self]) -> Resampler: ...

    def value(self) -> float:
        return float(self.resampler([self])(np.ones((1, 1), np.int32))[0])

    def is_same(self, other: "Statistic") -> bool:
        return all(np.array_equal(own, getattr(other, name)) for name, own in vars(self).items())


Statistics = dict[str, Statistic]  # by metric


@dataclass(eq=False)
class Ratio(Statistic):
    """Sum over sum. With counts by class, it is the mean of the ratios of the classes that the truth has."""

    numerator: ArrayLike
    denominator: ArrayLike
    true: ArrayLike  # how much of it the labels hold
    scale: Scale = "share"

    @classmethod
    def of(cls, part: ArrayLike, whole: ArrayLike, scale: Scale = "share") -> "Ratio":
        return cls(part, whole, whole, scale)

    @property
    def is_measured(self) -> bool:
        return bool(np.any(self.true))

    @classmethod
    def resampler(cls, parts: Sequence["Ratio"]) -> Resampler:
        counts = np.array([(part.numerator, part.denominator, part.true) for part in parts], np.float64)

        def resample(weights: Weights) -> NDArray[np.float64]:
            # Each is resamples x classes.
            numerators, denominators, true = np.tensordot(weights, counts.reshape(len(parts), 3, -1), 1).swapaxes(0, 1)
            return mean_over_classes(numerators / denominators.clip(min=1), true > 0)

        return resample


def mean_over_classes(values: NDArray[np.float64], present: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Of resamples x classes. NaN where none is present."""
    with np.errstate(invalid="ignore"):
        return (values * present).sum(1) / present.sum(1)


def values_of(statistics: Mapping[str, Statistic]) -> dict[str, float]:
    return {name: each.value() for name, each in statistics.items() if each.is_measured}
