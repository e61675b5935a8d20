"""What speaks for an extracted value, and how extracted documents compare with the truth."""

from dataclasses import dataclass
from typing import NamedTuple


class Evidence(NamedTuple):
    """The first three are probabilities, before calibration."""

    label: float = 1.0  # that the words have this class
    ocr: float = 1.0  # that they were read right
    grouping: float = 1.0  # that they are the whole field
    familiar: bool = False  # a training document had this value


class Outcome(NamedTuple):
    """One value, line item or field. A side that lacks it has ''."""

    label: str  # its class, or its table
    expected: str
    extracted: str
    right: bool


class Claim(NamedTuple):
    """One extracted text whose truth is known."""

    label: str
    evidence: Evidence
    right: bool


@dataclass(frozen=True)
class Verdict:
    """On one document."""

    outcomes: list[Outcome]
    claims: list[Claim]
    unchecked: list[tuple[str, Evidence]]  # extracted texts of unknown truth, which can still flag it
    faulty: bool  # it needs review however sure its values are

    @property
    def errors(self) -> int:
        return sum(not outcome.right for outcome in self.outcomes)
