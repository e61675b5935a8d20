"""Training on words: each takes the class of the user's rectangle that it lies in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.documents.fields import is_field, other_label
from unet.documents.rows import row_text, runs, shared_height
from unet.documents.words import plain_text
from unet.structures.boxes import Boxes
from unet.structures.links import FIELD, KEYS, NONE, ROW
from unet.structures.records import Dataset, TrueFields

_UNASSIGNED = -1
_INSIDE = 0.5


class Uncovered(NamedTuple):
    file: str
    label: str
    box: list[float]
    text: str


def assign_words(words: Boxes, rectangles: Boxes) -> NDArray[np.intp]:
    """For each word, the rectangle that holds most of it, and the smallest among equals.

    It must hold half the word's width. Heights count by the smaller of the two, as OCR draws some words far too tall.
    So do the widths of a single character: RapidOCR's box of a lone 1 is three times as wide as its ink.
    """
    corners = words.corners
    widths, is_single = corners[:, 2] - corners[:, 0], np.array([len(text) == 1 for text in words.texts], bool)
    found, best = np.full(len(words), _UNASSIGNED), np.zeros(len(words))
    areas = (rectangles.corners[:, 2:] - rectangles.corners[:, :2]).prod(1)
    for index in np.argsort(areas, kind="stable"):
        box = rectangles.corners[index]
        across = (np.minimum(corners[:, 2], box[2]) - np.maximum(corners[:, 0], box[0])) / widths
        down = shared_height(corners, box)
        needed = _INSIDE * np.where(is_single, np.minimum(1, (box[2] - box[0]) / widths), 1)
        wins = (across >= needed) & (down >= _INSIDE) & (across * down > best)
        found[wins], best[wins] = index, (across * down)[wins]
    return found


def label_words(words: Boxes, rectangles: Boxes, ignored: Boxes, classes: Sequence[str]) -> Boxes:
    """Gives each word its rectangle's class and links. Words that lie only in an ignored region are left out."""
    assigned = assign_words(words, rectangles)
    other = other_label(classes)
    labelled = _with_links(replace(words, labels=np.append(rectangles.labels, other)[assigned]), assigned, rectangles)
    return labelled.select((assigned != _UNASSIGNED) | (assign_words(words, ignored) == _UNASSIGNED))


def link_own_words(words: Boxes, stated: Sequence[int | None], rectangles: Boxes) -> Boxes:
    """For words that bring their class. One whose rectangle is not `stated` joins that of its class which holds it."""
    assigned = assign_words(words, rectangles)
    assigned[np.append(rectangles.labels, -1)[assigned] != words.labels] = _UNASSIGNED
    places = [found if place is None else place for place, found in zip(stated, assigned, strict=True)]
    return _with_links(words, np.array(places, np.intp), rectangles)


def _with_links(words: Boxes, assigned: NDArray[np.intp], rectangles: Boxes) -> Boxes:
    extras = dict(words.extras)
    for name in (FIELD, KEYS, ROW):
        if (ids := rectangles.extras.get(name)) is not None:
            extras[name] = np.concatenate([ids, np.full((1, *ids.shape[1:]), NONE)])[assigned]
    return replace(words, extras=extras)


def true_fields(words: Boxes, rectangles: Boxes, classes: Sequence[str]) -> TrueFields:
    """The rectangles that are fields. One without text of its own gets that of its words."""
    assigned = assign_words(words, rectangles)
    kept = np.flatnonzero([is_field(classes[label]) for label in rectangles.labels])
    texts, rows, borrowed = [], [], []
    for index in kept:
        inside = words.select(assigned == index)
        lines = runs(replace(inside, labels=np.zeros_like(inside.labels)), max_gap=math.inf)
        own = plain_text(rectangles.texts[index])
        texts.append(own or " ".join(row_text([inside.texts[word] for word in line]) for line in lines))
        rows.append(len(lines))
        borrowed.append(bool(lines) and not own)
    return TrueFields(replace(rectangles.select(kept), texts=tuple(texts)), tuple(rows), sum(borrowed))


def uncovered_fields(dataset: Dataset) -> list[Uncovered]:
    return [
        Uncovered(str(record.image), dataset.box_classes[label], [round(edge, 1) for edge in box], text)
        for records in dataset.splits.values()
        for record in records
        if (fields := record.fields)
        for label, box, text, rows in zip(
            fields.boxes.labels, fields.boxes.corners.tolist(), fields.boxes.texts, fields.rows, strict=True
        )
        if not rows
    ]
