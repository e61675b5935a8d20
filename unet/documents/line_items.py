"""Groups the fields of a table's columns into line items: as a model linked them, or by where they lie."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from unet.documents.fields import Field
from unet.documents.rows import reading_order
from unet.structures.links import NONE

# In heights of the print:
_FAR = 2.5  # a gap that no item spans
_CLEARLY_WIDER = 0.3  # of the gap between two items, than the gaps within them

_FULL = 0.6  # of the longest line's width

Alignment = Literal["top", "middle", "bottom"]  # where an item's figures stand beside its wrapped text


@dataclass
class _Band:
    """Fields that lie side by side, or one item's figures."""

    page: int
    top: float
    bottom: float
    fields: list[Field] = field(default_factory=list)

    @property
    def labels(self) -> set[str]:
        return {each.label for each in self.fields}

    def absorb(self, other: "_Band") -> None:
        self.top, self.bottom = min(self.top, other.top), max(self.bottom, other.bottom)
        self.fields += other.fields

    def overlap(self, other: "_Band") -> float:
        """As a share of the lower one's height."""
        shared = min(self.bottom, other.bottom) - max(self.top, other.top)
        return shared / max(min(self.bottom - self.top, other.bottom - other.top), 1e-3) * (self.page == other.page)


def linked_rows(fields: Sequence[Field], typed: Collection[str]) -> list[list[Field]]:
    """By `Field.row`. Links stop at a page's end and may miss a wrapped line, so geometry places leftover text."""
    linked = [each for each in fields if each.row != NONE]
    wrapping = _wrapping(linked, typed)
    with_figures = {(each.page, each.row) for each in linked if each.label not in wrapping}
    beside_figures = {each.label for each in linked if (each.page, each.row) in with_figures}
    rows = defaultdict[tuple[int, int], list[Field]](list)
    for nearby in rows_by_geometry(linked, typed):
        item = next(((each.page, each.row) for each in nearby if each.label not in wrapping), None)
        for each in nearby:
            is_left_over = (each.page, each.row) not in with_figures and each.label in beside_figures
            rows[item if item and is_left_over else (each.page, each.row)].append(each)
    return _in_order(rows.values())


def rows_by_geometry(fields: Sequence[Field], typed: Collection[str] = ()) -> list[list[Field]]:
    """Figures start items, and each line of text joins the figures beside, above or below it.

    `fields` are one table's, over all pages. `typed` names classes that hold no running text.
    """
    if not fields:
        return []
    height = max(float(np.median([each.place.print_height for each in fields])), 1e-3)
    wrapping = _wrapping(fields, typed)
    items = _items(_bands(each for each in fields if each.label not in wrapping), height)
    between = _lines_between(items, _bands(each for each in fields if each.label in wrapping))
    alignment = _alignment(items, between, height)
    rows = [list(item.fields) for item in items]
    strays, leading = [], 0
    for index, lines in enumerate(between):
        above, below = (items[at] if 0 <= at < len(items) else None for at in (index - 1, index))
        usual_cut = {"top": len(lines), "middle": min(leading, len(lines)), "bottom": 0}[alignment]
        cut = _cut(above, lines, below, usual_cut, height)
        upper, alone, lower = _share_out(above, lines, below, cut, height)
        leading = len(lines) - cut
        if upper:
            rows[index - 1] += upper
        if lower:
            rows[index] += lower
        strays += alone
    return _in_order(rows + strays)


def _wrapping(fields: Sequence[Field], typed: Collection[str]) -> set[str]:
    """The columns of running text. If all are, the one with the fewest fields marks the items."""
    texts = defaultdict[str, list[str]](list)
    for each in fields:
        texts[each.label].append(each.text)

    def is_prose(label: str) -> bool:
        letters = "".join(texts[label])
        has_words = any(" " in text for text in texts[label])
        return label not in typed and has_words and sum(map(str.isalpha, letters)) > sum(map(str.isdigit, letters))

    prose = set(filter(is_prose, texts))
    if prose and len(prose) == len(texts):
        prose.remove(min(texts, key=lambda label: len(texts[label])))
    return prose


def _bands(fields: Iterable[Field]) -> list[_Band]:
    bands: list[_Band] = []
    for each in sorted(fields, key=lambda each: (each.page, each.place.top + each.place.bottom)):
        band = _Band(each.page, each.place.top, each.place.bottom, [each])
        if bands and bands[-1].overlap(band) >= 0.5:
            bands[-1].absorb(band)
        else:
            bands.append(band)
    return bands


def _items(bands: list[_Band], height: float) -> list[_Band]:
    """An item's figures may take several lines. A column that comes again starts the next item."""
    items: list[_Band] = []
    for band in bands:
        if items and not items[-1].labels & band.labels and _gap(items[-1], band, height, np.inf) < _FAR:
            items[-1].absorb(band)
        else:
            items.append(band)
    return items


def _lines_between(items: list[_Band], lines: list[_Band]) -> list[list[_Band]]:
    """Gives items the text beside them. Returns the other lines: before the first item, after it, and so on."""
    middles = [(item.page, item.top + item.bottom) for item in items]
    between: list[list[_Band]] = [[] for _ in range(len(items) + 1)]
    beside = []
    for line in lines:
        index = bisect(middles, (line.page, line.top + line.bottom))
        nearest = max(items[max(index - 1, 0) : index + 1], key=line.overlap)
        if nearest.overlap(line) >= 0.3:
            beside.append((nearest, line))
        else:
            between[index].append(line)
    for item, line in beside:
        item.absorb(line)
    return between


def _gap(upper: _Band, lower: _Band, height: float, over_pages: float = 0.0) -> float:
    return (lower.top - upper.bottom) / height if upper.page == lower.page else over_pages


def _widest_gap(chain: list[_Band], height: float) -> int | None:
    """How many lines come before the gap that parts two items, if one stands out. Pitch is steadier than gaps are."""
    if len({band.page for band in chain}) > 1:
        return None
    pitches = [
        max(lower.top - upper.bottom, 0) / height + (_overhang(upper, height) + _overhang(lower, height)) / 2
        for upper, lower in pairwise(chain)
    ]
    second, widest = sorted(pitches)[-2:]
    return pitches.index(widest) if widest - second >= _CLEARLY_WIDER else None


def _overhang(band: _Band, height: float) -> float:
    """How much taller its print is than usual. A line without descenders has a lower box, and so wider gaps."""
    return max(each.place.print_height for each in band.fields) / height - 1


def _alignment(items: list[_Band], between: list[list[_Band]], height: float) -> Alignment:
    """From the text above the first item and below the last, and from the items that clear gaps set apart."""
    hanging, leading = len(between[-1]), len(between[0])
    for above, lines, below in zip(items, between[1:], items[1:], strict=False):
        if lines and (cut := _widest_gap([above, *lines, below], height)) is not None:
            hanging, leading = hanging + cut, leading + len(lines) - cut
    if not hanging and not leading:
        return _alignment_by_wrapping(items, between)
    return _by_votes(hanging, leading)


def _by_votes(hanging: int, leading: int) -> Alignment:
    """From the numbers of lines that lie below and above their items' figures."""
    if min(hanging, leading) > max(hanging, leading) / 2:
        return "middle"
    return "bottom" if leading > hanging else "top"


def _alignment_by_wrapping(items: list[_Band], between: list[list[_Band]]) -> Alignment:
    """Text wraps only after a full line, so a short one ends its item."""
    hanging = leading = 0
    for above, lines in zip(items[:-1], between[1:], strict=False):
        if lines:
            own = [each for each in above.fields if each.label in lines[0].labels]
            widths = [_width(own), *(_width(line.fields) for line in lines)]
            cut = next((index for index, width in enumerate(widths) if width < _FULL * max(widths)), len(lines))
            hanging, leading = hanging + cut, leading + len(lines) - cut
    return _by_votes(hanging, leading)


def _width(fields: list[Field]) -> float:
    return sum(each.place.right - each.place.left for each in fields)


def _cut(above: _Band | None, lines: list[_Band], below: _Band | None, usual: int, height: float) -> int:
    """How many of the lines between two items belong to the upper one."""
    if above is None or below is None or not lines:
        return len(lines) if above else 0
    widest = _widest_gap([above, *lines, below], height)
    return usual if widest is None else widest


def _share_out(
    above: _Band | None, lines: list[_Band], below: _Band | None, cut: int, height: float
) -> tuple[list[Field], list[list[Field]], list[Field]]:
    """The lines' fields: for the item above, as items of their own, and for the item below."""
    blocks = [list[Field]()]
    for upper, lower in pairwise([above, *lines[:cut], None, *lines[cut:], below]):
        if upper and lower and _gap(upper, lower, height) >= _FAR:
            blocks.append([])
        if lower is None:
            blocks.append([])
        elif lower is not below:
            blocks[-1] += lower.fields
    return blocks[0], [block for block in blocks[1:-1] if block], blocks[-1]


def _in_order(rows: Iterable[list[Field]]) -> list[list[Field]]:
    return sorted(map(_in_reading_order, rows), key=lambda row: (row[0].page, row[0].place.top))


def _in_reading_order(row: list[Field]) -> list[Field]:
    first_lines = np.array([(*each.place[:3], each.place.top + each.place.print_height) for each in row], np.float32)
    return sorted((row[index] for index in reading_order(first_lines)), key=lambda each: each.page)
