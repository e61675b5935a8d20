"""What a user asks of a prediction."""

from dataclasses import dataclass
from numbers import Real

from unet.errors import InputError
from unet.structures.prediction import MaskDetail


@dataclass(frozen=True)
class Options:
    threshold: float | None = None  # None: the one that was best on validation
    probabilities: bool = False
    min_confidence: float = 0.0
    min_area: int = 0

    def __post_init__(self) -> None:
        for name, value in {"threshold": self.threshold, "min_confidence": self.min_confidence}.items():
            if not isinstance(value or 0, Real) or not 0 <= (value or 0) <= 1:
                raise InputError(f"`{name}` is {value!r}, but must be a probability, from 0 to 1.")
        if not isinstance(self.min_area, Real):
            raise InputError(f"`min_area` is {self.min_area!r}, but must be a number of pixels.")

    @property
    def detail(self) -> MaskDetail:
        if self.probabilities:
            return MaskDetail.PROBABILITIES
        return MaskDetail.CONFIDENCE if self.min_confidence else MaskDetail.CLASSES
