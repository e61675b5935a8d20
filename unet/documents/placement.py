"""Which occurrences of a document's values can be the ones that are meant. The cells of a line item lie together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from unet.documents.occurrences import DOUBTFUL, Occurrence, PrintedText, Words
from unet.structures.records import TrueValues

_REACH = 2.0  # rows of print between a cell and the rest of its line item
_SAME_ROW = 0.5


@dataclass
class Placed:
    """One value, and where it may be."""

    label: str
    text: str
    row: int | None  # its line item, counted from 1 through the document
    places: list[Words] = field(default_factory=list)  # one of them is meant
    rivals: list[Words] = field(default_factory=list)  # worse matches, which may still be the value


def place_values(values: TrueValues, printed: PrintedText) -> list[Placed]:
    """Every value that is not blank. One that was not found has no places."""
    single = [Placed(label, text, None) for label, text in values.values.items() if text]
    for value in single:
        found = [each for each in printed.find(value.text) if each.error != DOUBTFUL]
        value.places = [each.words for each in found if each.error == found[0].error]
        value.rivals = [each.words for each in found[len(value.places) :]]
    items = [item for table in values.rows.values() for item in table]
    rows = [[Placed(label, text, row) for label, text in item.items() if text] for row, item in enumerate(items, 1)]
    if any(rows) and printed.texts:
        _Table(printed).place([row for row in rows if row])
    return single + [cell for row in rows for cell in row]


class _Table:
    def __init__(self, printed: PrintedText) -> None:
        self._printed = printed
        corners = printed.corners.astype(np.float64)
        # Each word's middle in rows of print, with the pages far apart.
        middles = (corners[:, 1] + corners[:, 3]) / 2 / np.median(corners[:, 3] - corners[:, 1])
        self._levels = middles + printed.pages * (middles.max() + 10 * _REACH)
        self._tops: dict[str, NDArray[np.float64]] = {}

    def place(self, rows: Sequence[list[Placed]]) -> None:
        anchors = self._anchors(rows)
        taken = {word for _, words in anchors.values() for word in words}
        spans = np.array([self._span(words) for _, words in anchors.values()]).reshape(-1, 2)
        for number, (anchor, words) in anchors.items():
            anchor.places = [words]
            for cell in rows[number]:
                if cell is not anchor:
                    cell.places = self._beside(cell, words, taken, spans)
        self._keep_to_columns([cell for row in rows for cell in row])

    def _anchors(self, rows: Sequence[list[Placed]]) -> dict[int, tuple[Placed, Words]]:
        """Each row's most telling cell, where the most of its other cells lie near. Equal rows go in order."""
        offers, ranked = [], cache(self._ranked)
        for number, row in enumerate(rows):
            found = [cell for cell in row if self._printed.find(cell.text)]
            if not found:
                continue
            anchor = max(found, key=lambda cell: (sum(map(str.isalpha, cell.text)), len(cell.text)))
            for rank, words in ranked(anchor.text, *(cell.text for cell in found if cell is not anchor)):
                offers.append((rank, number, words, anchor))
        anchors, taken = {}, set[int]()
        for _, number, words, anchor in sorted(offers, key=lambda offer: offer[:2]):
            if number not in anchors and taken.isdisjoint(words):
                anchors[number] = anchor, words
                taken.update(words)
        return anchors

    def _ranked(self, anchor: str, *others: str) -> list[tuple[tuple[float, int, float, float], Words]]:
        """The anchor's occurrences. Of several, one with no other cell near it is not in the table."""
        found, ranked = self._printed.find(anchor), []
        for error, words in found:
            gaps = (self._gaps(text, words).min() for text in others)
            support = sum(1 if gap < _SAME_ROW else 0.5 if gap <= _REACH else 0 for gap in gaps)
            if support or not others or len(found) == 1:
                ranked.append(((error / 2 - support, -len(anchor), *self._span(words)), words))
        return ranked

    def _beside(self, cell: Placed, anchor: Words, taken: set[int], spans: NDArray[np.float64]) -> list[Words]:
        """The occurrences nearest to the anchor, except those on the level of another."""
        near: list[tuple[float, Occurrence]] = []
        found, gaps = self._printed.find(cell.text), self._gaps(cell.text, anchor)
        for index in np.flatnonzero(gaps <= _REACH):
            gap, level = gaps[index], self._tops[cell.text][index]
            is_anothers = gap >= _SAME_ROW and (_gaps(level, *spans.T) < _SAME_ROW).any()
            if not is_anothers and taken.isdisjoint(found[index].words):
                near.append((gap + found[index].error, found[index]))
        best = min((cost for cost, _ in near), default=0)
        return [each.words for cost, each in near if cost < best + _SAME_ROW]

    def _keep_to_columns(self, cells: Sequence[Placed]) -> None:
        """With a quantity of 1, the price and the sum are alike. The other rows show which column is which."""
        columns: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for cell in cells:
            if len(cell.places) == 1:
                columns[cell.label].append(self._sides(cell.places[0]))
        sides = {label: np.median(column, 0) for label, column in columns.items()}
        for cell in cells:
            if len(cell.places) > 1 and cell.label in sides:
                left, right = sides[cell.label]
                inside = [each for each in cell.places if self._sides(each)[0] < right and self._sides(each)[1] > left]
                cell.places = inside or cell.places

    def _gaps(self, text: str, anchor: Words) -> NDArray[np.float64]:
        """For each occurrence of the cell, the rows between its first word and the anchor."""
        if text not in self._tops:
            self._tops[text] = self._levels[[each.words[0] for each in self._printed.find(text)]]
        return _gaps(self._tops[text], *self._span(anchor))

    def _span(self, words: Words) -> tuple[float, float]:
        levels = self._levels[list(words)]
        return levels.min(), levels.max()

    def _sides(self, words: Words) -> tuple[float, float]:
        corners = self._printed.corners[list(words)]
        return float(corners[:, 0].min()), float(corners[:, 2].max())


def _gaps(
    levels: NDArray[np.float64] | float, top: NDArray[np.float64] | float, bottom: NDArray[np.float64] | float
) -> NDArray[np.float64]:
    return np.maximum(np.subtract(top, levels), np.subtract(levels, bottom)).clip(0)
