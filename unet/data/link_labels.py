"""The pairs and rows that shapes state, as the fields of `Boxes` that unet.structures.links defines."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.data.readers.entry import Shape
from unet.structures.links import FIELD, KEYS, MOST_KEYS, NONE, ROW, ids_of, labelled_pairs
from unet.structures.records import Record


class LinkKinds(NamedTuple):
    """Which links a dataset labels. An image of it that shows none of them has none."""

    pairs: bool = False
    rows: bool = False


def link_kinds(images: Iterable[Sequence[Shape]], has_words: bool) -> LinkKinds:
    """Links are between texts, typed or read by an OCR. Elsewhere a group or a relation means something else."""
    pairs = rows = False
    for shapes in images:
        texts = [shape for shape in shapes if has_words or shape.text]
        pairs = pairs or any(shape.keys for shape in texts)
        members = Counter(shape.row for shape in texts if shape.row is not None)
        rows = rows or max(members.values(), default=0) > 1
    return LinkKinds(pairs, rows)


def link_labels(shapes: Sequence[Shape], kinds: LinkKinds) -> dict[str, NDArray[Any]]:
    """Each shape is a field of its own."""
    labels = {FIELD: np.arange(1, len(shapes) + 1)}
    if kinds.pairs:
        fields = {shape.id: number for number, shape in enumerate(shapes, 1)}
        labels[KEYS] = np.full((len(shapes), MOST_KEYS), NONE)
        for place, shape in enumerate(shapes):
            keys = [fields[key] for key in dict.fromkeys(shape.keys) if key in fields and key != shape.id][:MOST_KEYS]
            labels[KEYS][place, : len(keys)] = keys
    if kinds.rows:
        rows: dict[object, int] = {}
        numbers = [NONE if shape.row is None else rows.setdefault(shape.row, len(rows) + 1) for shape in shapes]
        labels[ROW] = np.array(numbers, np.int64)
    return labels


def count_links(records: Iterable[Record]) -> dict[str, int]:
    """The key-value 'pairs' and the 'rows', for the kinds that are labelled."""
    counts = Counter[str]()
    for boxes in (record.boxes for record in records if record.boxes):
        if KEYS in boxes.extras:
            fields = set(ids_of(boxes, FIELD).tolist())  # a key without words is in no box
            counts["pairs"] += sum(key in fields for key, _ in labelled_pairs(boxes))
        if ROW in boxes.extras:
            counts["rows"] += sum(row > 0 for row in set(ids_of(boxes, ROW).tolist()))
    return dict(counts)


def link_digests(records: Iterable[Record]) -> dict[str, str]:
    """By id. Links are no part of a record's own digest, which is stored in runs from before they were read."""

    def digest(record: Record) -> str:
        ids = [ids_of(record.boxes, name).tolist() for name in (FIELD, KEYS, ROW)] if record.boxes else []
        return hashlib.sha256(repr(ids).encode()).hexdigest()[:32]

    return {record.id: digest(record) for record in records}
