"""What is wrong with a dataset: notes on what was repaired or left out, and faults that stop a training."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from unet.errors import InputError, counted
from unet.structures.records import Problem

FILES_PER_KIND = 10  # a repair that many files need is listed for this many, and counted for the rest
MAX_FAULTS_IN_MESSAGE = 500


@dataclass(frozen=True)
class Fault:
    problem: Problem
    split: str | None
    skippable: bool  # it spoils one sample only


class DatasetError(InputError):
    def __init__(self, faults: Sequence[Fault]) -> None:
        self.problems = [fault.problem for fault in faults]
        lines = [f"  {problem.file}: {problem.message}" for problem in self.problems[:MAX_FAULTS_IN_MESSAGE]]
        if len(faults) > len(lines):
            lines.append(f"  and {len(faults) - len(lines)} more, which `unet check --json` lists.")
        if all(fault.skippable for fault in faults):
            lines.append("To leave these samples out instead, set Data.skip_bad_samples = True.")
        super().__init__("\n".join([f"The dataset has {counted(len(faults), 'fault')}:", *lines]))


@dataclass
class Report:
    faults: list[Fault] = field(default_factory=list)
    _warnings: list[Problem] = field(default_factory=list)
    _counts: dict[str, dict[Path, int]] = field(default_factory=lambda: defaultdict(dict))

    def warn(self, file: Path | str, message: str) -> None:
        self._warnings.append(Problem(str(file), message))

    def count(self, file: Path, kind: str, number: int = 1) -> None:
        """Adds to a tally such as 'Boxes clipped to the image'."""
        self._counts[kind][file] = self._counts[kind].get(file, 0) + number

    def fault(self, file: Path | str, message: str, split: str | None = None, skippable: bool = True) -> None:
        self.faults.append(Fault(Problem(str(file), message.removeprefix(f"{file}: ")), split, skippable))

    @contextmanager
    def catching(self, file: Path, split: str | None = None, skippable: bool = True) -> Iterator[None]:
        """Records an error as a fault of `file`, so that the other files are still checked."""
        try:
            yield
        except READING_ERRORS as error:
            self.fault(file, describe(error), split, skippable)

    def notes(self) -> list[Problem]:
        notes = list(dict.fromkeys(self._warnings))
        for kind, files in self._counts.items():
            tallies = list(files.items())
            notes += [Problem(str(file), f"{kind}: {number}.") for file, number in tallies[:FILES_PER_KIND]]
            if rest := tallies[FILES_PER_KIND:]:
                total = sum(number for _, number in rest)
                notes.append(Problem(str(rest[0][0].parent), f"{kind}: {total} more, in {counted(len(rest), 'file')}."))
        return notes


# Ours, and what walking a parsed document raises when a field is missing or has the wrong type.
READING_ERRORS = (InputError, KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


def describe(error: Exception) -> str:
    """What is wrong with a file, to follow its name."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyError):
        return f"lacks the field {error}. Add it, or export the labels again."
    return f"holds a value that its format does not allow ({str(error)[:200]}). Fix it, or export the labels again."
