"""Matching images with the labels that name them, although the labels' paths may come from another machine."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

Likeness = tuple[int, ...]  # the greater, the better two paths agree


def fold(name: str) -> str:
    """A name as Windows and macOS compare it: without case, and in one Unicode form."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many leading parts two paths have in common."""
    differences = (index for index, (ours, theirs) in enumerate(zip(first, second, strict=False)) if ours != theirs)
    return next(differences, min(len(first), len(second)))


def best_matches[Item](candidates: Sequence[Item], likeness: Callable[[Item], Likeness]) -> list[Item]:
    """All the candidates that share the greatest likeness."""
    scores = [likeness(candidate) for candidate in candidates]
    top = max(scores, default=None)
    return [candidate for candidate, score in zip(candidates, scores, strict=True) if score == top]


class NameMatcher[Item]:
    """A label is a candidate for the images of its name, or else of that stem. `likeness` decides among them."""

    def __init__(
        self, labels: Iterable[tuple[str, Item]], images: Iterable[Path], likeness: Callable[[Path, Item], Likeness]
    ) -> None:
        self._likeness, self.closest = likeness, cache(self._closest)
        self._labels: dict[str, list[Item]] = defaultdict(list)
        for name, label in labels:
            self._labels[fold(name)].append(label)
        self._images: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._images[self._name_of(image)].append(image)

    def rivals(self, image: Path) -> list[Path]:
        """The other images with the same candidates."""
        return [other for other in self._images.get(self._name_of(image), []) if other != image]

    def lead(self, image: Path, label: Item, rivals: Iterable[Path]) -> int:
        """1 if the label is more like the image than like any rival, 0 for a tie, and -1 if it is less."""
        own, theirs = self._likeness(image, label), max((self._likeness(each, label) for each in rivals), default=())
        return 0 if own == theirs else 1 if own > theirs else -1

    def _closest(self, image: Path) -> list[Item]:
        return best_matches(self._labels.get(self._name_of(image), []), lambda label: self._likeness(image, label))

    def _name_of(self, image: Path) -> str:
        return fold(image.name if fold(image.name) in self._labels else image.stem)
