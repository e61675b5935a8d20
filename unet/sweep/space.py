"""The search space: which settings vary, and over what."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from unet.errors import InputError
from unet.stored_settings import original_name

Values = dict[str, str]  # one trial's settings, as gin text by name

MAX_CHOICES = 200
_RANGES = ("int", "linear", "log")
_FORMS = "Write a list of choices, or {'int': (low, high)}, {'linear': (low, high)} or {'log': (low, high)}."


@dataclass(frozen=True)
class Dimension:
    kind: str  # 'choice' or one of _RANGES
    points: tuple[Any, ...]  # the choices as gin text, or a range's two ends

    def __str__(self) -> str:
        return f"[{', '.join(self.points)}]" if self.kind == "choice" else f"{self.kind} {self.points}"

    @property
    def size(self) -> float:
        if self.kind == "int":
            return self.points[1] - self.points[0] + 1
        return len(self.points) if self.kind == "choice" else math.inf

    def at(self, index: int) -> str:
        return self.points[index] if self.kind == "choice" else str(self.points[0] + index)

    def to_check(self) -> list[str]:
        """Every value, or the ends of a range that has too many."""
        return [*map(self.at, range(int(self.size)))] if self.size <= MAX_CHOICES else [*map(repr, self.points)]

    def distribution(self) -> BaseDistribution:
        if self.kind == "choice":
            return CategoricalDistribution(self.points)
        low, high = self.points
        return IntDistribution(low, high) if self.kind == "int" else FloatDistribution(low, high, self.kind == "log")

    def param(self, text: str) -> str | float:
        """A value as Optuna holds it. `str` turns it back."""
        return text if self.kind == "choice" else int(text) if self.kind == "int" else float(text)


Space = dict[str, Dimension]


def parse_space(written: Mapping[str, object]) -> Space:
    space: Space = {}
    for key in sorted(written, key=original_name):  # a grid's cells keep their numbers when a setting is renamed
        name = key.strip().removeprefix("%").removeprefix("unet.")
        if name in space or not all(part.isidentifier() for part in name.replace("/", ".").split(".")):
            problem = "is there twice" if name in space else "is no name like 'Optimizer.learning_rate'"
            raise InputError(f"Sweep.space: {key!r} {problem}. Correct or remove it.")
        space[name] = _dimension(f"Sweep.space[{key!r}] = {written[key]!r}", written[key])
    return space


def cell_count(space: Space) -> float:
    return math.prod(dimension.size for dimension in space.values())


def cell(space: Space, index: int) -> Values:
    """A finite space's cell of that number. The last setting changes fastest."""
    values = {}
    for name, dimension in reversed(space.items()):
        index, place = divmod(index, int(dimension.size))
        values[name] = dimension.at(place)
    return dict(reversed(values.items()))


def values_to_check(space: Space) -> Iterator[Values]:
    """Each value of each setting, with the others at their first."""
    first = {name: dimension.to_check()[0] for name, dimension in space.items()}
    yield first
    for name, dimension in space.items():
        yield from (first | {name: value} for value in dimension.to_check()[1:])


def _dimension(line: str, written: object) -> Dimension:
    if isinstance(written, list):
        choices = tuple(map(repr, written))
        if not 0 < len(set(choices)) == len(choices) <= MAX_CHOICES:
            raise InputError(f"{line}: list from 1 to {MAX_CHOICES} choices, each once.")
        return Dimension("choice", choices)
    # A bare tuple is refused, because it could mean two choices or a range.
    if not (isinstance(written, dict) and len(written) == 1 and next(iter(written)) in _RANGES):
        raise InputError(f"{line} is not understood. {_FORMS}")
    ((kind, ends),) = written.items()
    return Dimension(kind, _ends(line, kind, ends))


def _ends(line: str, kind: str, ends: object) -> tuple[float, float]:
    types, what = ((int,), "whole numbers") if kind == "int" else ((int, float), "numbers")
    if not (isinstance(ends, Sequence) and len(ends) == 2 and all(type(end) in types for end in ends)):
        raise InputError(f"{line}: give the range as (low, high), in {what}.")
    low, high = ends if kind == "int" else map(float, ends)
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{line}: low must be less than high, and both finite.")
    if kind == "log" and low <= 0:
        raise InputError(f"{line}: a log range starts above 0. Raise low, or use 'linear'.")
    return low, high
