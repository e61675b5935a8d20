"""What is wrong with a dataset: notes on what was repaired or left out, and faults that stop a training."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from unet.errors import InputError, counted, some
from unet.structures.records import Problem

MAX_CAUSES_IN_MESSAGE = 30
_EXAMPLES = 5
# What differs between two messages of one cause: quoted names, paths and file names, and numbers.
_DETAIL = re.compile(r"(?<!\w)'[^']*'|\S*[/\\].*?(?=[.,:]?(?: [a-zA-Z]+ |$))|\S*\d\S*|\S+\.\w{3,4}\b")


@dataclass(frozen=True)
class Fault:
    problem: Problem
    split: str | None
    skippable: bool  # it spoils one sample only


class DatasetError(InputError):
    def __init__(self, faults: Sequence[Fault]) -> None:
        self.problems = list(dict.fromkeys(fault.problem for fault in faults))
        causes = by_cause(self.problems)
        lines = [f"  {problem.file}: {problem.message}" for problem in causes[:MAX_CAUSES_IN_MESSAGE]]
        if len(causes) > len(lines):
            lines.append(f"  and {counted(len(causes) - len(lines), 'more kind')} of fault.")
        if len(self.problems) > len(lines) + _EXAMPLES:
            lines.append("`unet check --json` lists them all.")
        if all(fault.skippable for fault in faults):
            lines.append("To leave these samples out instead, set Data.skip_bad_samples = True.")
        super().__init__("\n".join([f"The dataset has {counted(len(self.problems), 'fault')}:", *lines]))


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
            total, paths = sum(files.values()), list(files)
            if len(paths) == 1:
                notes.append(Problem(str(paths[0]), f"{kind}: {total:,}."))
            else:
                folder, names = _below_one_folder(list(map(str, paths)))
                notes.append(Problem(folder, f"{kind}: {total:,}, in {len(paths):,} files: {some(names, _EXAMPLES)}."))
        return notes


def by_cause(problems: Iterable[Problem]) -> list[Problem]:
    """One problem for each cause: the first in full, then how many there are, and a few more files."""
    causes: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        is_question = "Data.split_names" in problem.message  # whose answer is in the details
        causes[problem.message if is_question else _DETAIL.sub("", problem.message)].append(problem)
    return [_summary(first, others) if others else first for first, *others in causes.values()]


def _summary(first: Problem, others: list[Problem]) -> Problem:
    files = list(dict.fromkeys(each.file for each in others if each.file != first.file))
    quoted = [name for each in others[:_EXAMPLES] for name in re.findall(r"(?<!\w)'[^']*'", each.message)[:1]]
    examples = some(_below_one_folder([first.file, *files])[1][1:], _EXAMPLES) if files else ", ".join(quoted)
    return Problem(first.file, f"{first.message} Likewise {len(others):,} more{': ' if examples else ''}{examples}.")


def _below_one_folder(files: list[str]) -> tuple[str, list[str]]:
    start = os.path.commonprefix(files)  # noqa: RUF071  (commonpath is slow, and raises on several drives)
    folder = start[: start.rfind(os.sep) + 1]
    return folder.rstrip(os.sep) or folder, [file.removeprefix(folder) for file in files]


# Ours, and what walking a parsed document raises when a field is missing or has the wrong type.
READING_ERRORS = (InputError, KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


def describe(error: Exception) -> str:
    """What is wrong with a file, to follow its name."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyError):
        return f"lacks the field {error}. Add it, or export the labels again."
    return f"holds a value that its format does not allow ({str(error)[:200]}). Fix it, or export the labels again."
