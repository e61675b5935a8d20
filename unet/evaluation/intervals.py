"""95% intervals for metrics and their differences, from a bootstrap over groups of images.

The bootstrap gives the standard error and the bias. Its percentiles would be too narrow on a few dozen images,
lie off centre for AP, and shrink to nothing around a perfect score.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.structures.statistics import Scale, Statistic, Statistics, Weights

RESAMPLES = 200  # the error of a standard error is then 5%
LEAST_CHANGED = 6  # with fewer groups, even all of them changing one way happens by chance over 5% of the time
# AP flatters on few images, by an amount that falls about as 1 / sqrt(n). A resample, which acts like half as many
# images, shows only sqrt(2) - 1 of such a bias.
_BIAS_SHOWN = math.sqrt(2) - 1
_WEIGHTS_AT_ONCE = 2**15

Interval = tuple[float, float]


class Part(NamedTuple):
    """A document, which is usually one image."""

    group: str
    statistics: Statistics


@dataclass(frozen=True)
class Estimate:
    value: float
    resampled: NDArray[np.float64]
    groups: frozenset[str]  # those that have labels for it
    scale: Scale
    sources: tuple[str, ...]  # the metrics that it is made of

    @classmethod
    def mean(cls, parts: Sequence["Estimate"]) -> "Estimate":
        return cls(
            math.fsum(part.value for part in parts) / len(parts),
            np.mean([part.resampled for part in parts], 0),
            frozenset().union(*(part.groups for part in parts)),
            "share" if all(part.scale == "share" for part in parts) else "any",
            tuple(name for part in parts for name in part.sources),
        )

    def interval(self) -> Interval | None:
        """Wilson's interval, for the number of independent trials that would give this error. None: it has no ends."""
        value, count = self.value, len(self.groups)
        if count < 2:
            return (0.0, 1.0) if self.scale == "share" else None
        margin = _margin(self.resampled, count)
        if self.scale == "any":
            return value - margin, value + margin
        # The ends x solve (x - value)^2 = k * x * (1 - x), without the last factor for a count.
        bend = float(self.scale == "share")
        variance = value * (1 - bend * value)
        # At an end of the scale no resample differs, so each group counts as one trial.
        k = margin**2 / variance if variance > 1e-12 else _quantile(count) ** 2 / count
        centre, half = value + k / 2, math.sqrt(k * max(variance, 0) + k * k / 4)
        low, high = (centre - half) / (1 + bend * k), (centre + half) / (1 + bend * k)
        bias = (float(np.nanmean(self.resampled)) - value) / _BIAS_SHOWN
        low, high = low - max(bias, 0), high - min(bias, 0)
        return min(max(low, 0.0), value), max(min(high, 1.0) if bend else high, value)


class Difference(NamedTuple):
    value: float
    interval: Interval | None
    beyond_noise: bool
    changed_groups: int


@dataclass(frozen=True)
class Resampled:
    """A model's metrics. Those of the same documents are resampled alike, and so can be compared in pairs."""

    parts: Mapping[str, Part]  # by document
    estimates: dict[str, Estimate]

    @classmethod
    def of(cls, parts: Mapping[str, Part], metrics: Mapping[str, float]) -> "Resampled":
        ordered = [parts[name] for name in sorted(parts)]
        numbers = {group: number for number, group in enumerate(dict.fromkeys(part.group for part in ordered))}
        draws = _draw(len(numbers))
        estimates = {}
        for name, value in metrics.items():
            own = [(part.group, part.statistics[name]) for part in ordered if name in part.statistics]
            if own:
                resampled = _resample([each for _, each in own], draws, [numbers[group] for group, _ in own])
                groups = frozenset(group for group, each in own if each.is_measured)
                estimates[name] = Estimate(value, resampled, groups, own[0][1].scale, (name,))
        return cls(parts, estimates)

    def with_mean(self, name: str, sources: Sequence[str]) -> "Resampled":
        parts = [self.estimates[source] for source in sources if source in self.estimates]
        others = {other: estimate for other, estimate in self.estimates.items() if other != name}
        return Resampled(self.parts, others | ({name: Estimate.mean(parts)} if parts else {}))

    def intervals(self) -> dict[str, Interval]:
        return {name: interval for name, each in self.estimates.items() if (interval := each.interval())}

    def difference(self, base: "Resampled", name: str) -> Difference:
        own, theirs = self.estimates[name], base.estimates[name]
        value, count = own.value - theirs.value, len(own.groups | theirs.groups)
        changed = {
            part.group
            for document, part in self.parts.items()
            for source in own.sources
            if _differ(part.statistics.get(source), base.parts[document].statistics.get(source))
        }
        if count < 2:
            return Difference(value, None, False, len(changed))
        margin = _margin(own.resampled - theirs.resampled, count)
        beyond_noise = abs(value) > margin + 1e-9 and min(len(changed), count) >= LEAST_CHANGED
        return Difference(value, (value - margin, value + margin), beyond_noise, len(changed))


def _draw(count: int) -> NDArray[np.uint8]:
    """Resamples x groups: how often each is drawn. The same every time."""
    generator, draws = np.random.default_rng(0), np.empty((RESAMPLES, count), np.uint8)
    for row in draws:
        row[:] = np.bincount(generator.integers(0, count, count), minlength=count)
    return draws


def _resample(parts: Sequence[Statistic], draws: NDArray[np.uint8], columns: Sequence[int]) -> NDArray[np.float64]:
    resample, step = parts[0].resampler(parts), max(_WEIGHTS_AT_ONCE // len(parts), 1)
    groups = np.array(columns)

    def weights(start: int) -> Weights:
        return draws[start : start + step].take(groups, 1).astype(np.int32)

    return np.concatenate([resample(weights(start)) for start in range(0, len(draws), step)])


def _differ(first: Statistic | None, second: Statistic | None) -> bool:
    return not first.is_same(second) if first and second else first is not second


def _margin(resampled: NDArray[np.float64], groups: int) -> float:
    """Half the width of Student's interval. A bootstrap's variance is too small by (n - 1) / n."""
    return _quantile(groups) * float(np.nanstd(resampled, ddof=1)) * math.sqrt(groups / (groups - 1))


def _quantile(groups: int) -> float:
    """Student's t at 97.5%, to 1%, by its series in 1 / degrees. Importing SciPy's takes longer than the bootstrap."""
    degrees = groups - 1
    series = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534)
    return 12.7062 if degrees == 1 else sum(term / degrees**power for power, term in enumerate(series))
