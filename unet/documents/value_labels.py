"""From the places of a document's values to labels for its words, which claim no more than is known."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.documents.fields import other_label
from unet.documents.occurrences import Words
from unet.documents.placement import Placed
from unet.structures.boxes import Boxes
from unet.structures.links import CHOICE, FIELD, NONE, POSSIBLE, ROW, UNKNOWN


def label_pages(
    pages: Sequence[Boxes],
    placed: Sequence[Placed],
    classes: Sequence[str],
    unknown: Collection[str],
    repeated: Collection[str],
    columns: Collection[str],
) -> list[Boxes]:
    """Any word may be of an `unknown` class. `repeated` ones are printed on several pages, and `columns` in rows."""
    labels = _Labels([len(page) for page in pages], classes)
    for value, places, is_complete in _settle(placed):
        labels.allow(value.label, [*value.rivals, *(places or value.places)])
        by_page = labels.by_page(places)
        if is_complete and (len(by_page) == 1 or value.label in repeated):
            for choices in by_page:
                labels.add(value, choices)
    return [
        replace(page, labels=page_labels, extras={**page.extras, **extras})
        for page, (page_labels, extras) in zip(pages, labels.finish(unknown, columns), strict=True)
    ]


def _settle(placed: Sequence[Placed]) -> Iterator[tuple[Placed, list[Words], bool]]:
    """Gives each word to one value. Yields a value, its places, and whether the one that is meant must be among them.

    A value with one place has it for sure, and a line item has its words, so the other values must be elsewhere.
    Two values that could each be at either place cannot both be labelled. Which one is varies by document.
    """
    pending = [value for value in placed if value.places]
    salt = _digest("".join(value.text for value in pending)).hex()
    pending.sort(key=lambda value: (-max(map(len, value.places)), _digest(salt + value.label)))
    sure: set[int] = set()
    in_rows = {word for value in pending if value.row for words in value.places for word in words}

    def free(value: Placed) -> list[Words]:
        places = [words for words in value.places if sure.isdisjoint(words)]
        return places if value.row else [words for words in places if in_rows.isdisjoint(words)]

    while certain := [value for value in pending if len(free(value)) <= 1]:
        for value in certain:
            places = free(value)
            sure.update(*places)
            yield value, places, True
        settled = set(map(id, certain))
        pending = [value for value in pending if id(value) not in settled]
    taken: set[int] = set()
    for value in pending:
        places = free(value)
        words = {word for each in places for word in each}
        is_complete = taken.isdisjoint(words)
        taken |= words if is_complete else set()
        yield value, places, is_complete


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


class _Labels:
    def __init__(self, counts: Sequence[int], classes: Sequence[str]) -> None:
        self._starts, total = np.cumsum([0, *counts]), sum(counts)
        self._index = {name: index for index, name in enumerate(classes)}
        self._labels = np.full(total, other_label(classes))
        self._ids = {name: np.full(total, NONE) for name in (FIELD, CHOICE, ROW)}
        self._possible = np.zeros((total, len(classes)), bool)
        self._numbers = count(1)

    def by_page(self, places: Sequence[Words]) -> list[list[Words]]:
        pages: dict[int, list[Words]] = {}
        for words in places:
            pages.setdefault(int(self._starts.searchsorted(words[0], "right")), []).append(words)
        return list(pages.values())

    def allow(self, label: str, places: Sequence[Words]) -> None:
        self._possible[[word for words in places for word in words], self._index[label]] = True

    def add(self, value: Placed, places: Sequence[Words]) -> None:
        choice = next(self._numbers) if len(places) > 1 else NONE
        for words in map(list, places):
            self._labels[words] = self._index[value.label]
            for name, number in ((FIELD, next(self._numbers)), (CHOICE, choice), (ROW, value.row or NONE)):
                self._ids[name][words] = number

    def finish(
        self, unknown: Collection[str], columns: Collection[str]
    ) -> Iterator[tuple[NDArray[np.int64], dict[str, NDArray[Any]]]]:
        ids, possible = self._ids, self._possible
        is_free = ids[FIELD] == NONE
        possible[np.ix_(is_free | (ids[CHOICE] != NONE), [self._index[name] for name in unknown])] = True
        possible[np.arange(len(possible)), self._labels] = False
        ids[FIELD][is_free & possible.any(1)] = UNKNOWN
        ids[ROW][(ids[ROW] == NONE) & possible[:, [self._index[name] for name in columns]].any(1)] = UNKNOWN
        for page in (slice(*ends) for ends in pairwise(self._starts)):
            extras = {name: _from_one(each[page]) for name, each in ids.items() if columns or name != ROW}
            yield self._labels[page], extras | {POSSIBLE: possible[page]}


def _from_one(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """Ids count from 1 within a page."""
    return np.where(ids > 0, np.unique(ids[ids > 0]).searchsorted(ids) + 1, ids)
