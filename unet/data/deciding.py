"""The test split has no say in how a dataset is read, so that a run is the same with and without it."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

type SplitOf[Item] = Callable[[Item], str | None]

_OF_ITS_ENTRY = attrgetter("entry.split")


def untested[Item](items: Iterable[Item], split_of: SplitOf[Item] = _OF_ITS_ENTRY) -> list[Item]:
    return [item for item in items if split_of(item) != "test"]


def deciding[Item](items: Sequence[Item], split_of: SplitOf[Item] = _OF_ITS_ENTRY) -> Sequence[Item]:
    """For a question that needs an answer: a test split that is read alone gives its own."""
    return untested(items, split_of) or items
