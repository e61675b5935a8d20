"""How boxes belong together: as labels, and as a model's answer.

The labels are fields of `Boxes.extras`, so they follow every crop. Their ids count from 1 within a page.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import Boxes

UNKNOWN, NONE = 0, -1  # in place of an id: not labelled, which teaches nothing; labelled as having none
MOST_KEYS = 4

FIELD = "field"  # N int64: the boxes of one field share an id
ROW = "row"  # N int64: the boxes of one line item share an id
KEYS = "keys"  # N x MOST_KEYS int64: the ids of the fields that caption this box's field, then NONE
# N int64: fields that share an id are places where one value is printed. One is meant, and the others are no field.
CHOICE = "choice"
RIVALS = "rivals"  # N int64: how many boxes had this one's CHOICE before any cropping
POSSIBLE = "possible"  # N x classes bool: the classes that a box may have besides its label


def ids_of(boxes: Boxes, name: str) -> NDArray[np.int64]:
    """One of the fields above that hold ids."""
    unknown = np.full((len(boxes), MOST_KEYS) if name == KEYS else len(boxes), UNKNOWN, np.int64)
    return boxes.extras.get(name, unknown)


def labelled_pairs(boxes: Boxes) -> set[tuple[int, int]]:
    """The ids of each key's field and of its value's."""
    fields, keys = ids_of(boxes, FIELD).tolist(), ids_of(boxes, KEYS).tolist()
    return {(key, field) for field, own in zip(fields, keys, strict=True) for key in own if min(key, field) > 0}


def sharing(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each box, how many have its id. A box without one is alone."""
    _, groups, counts = np.unique(ids, return_inverse=True, return_counts=True)
    return np.where(ids > 0, counts[groups], 1)


def apart_from(boxes: Boxes, others: Boxes) -> Boxes:
    """With ids that `others` do not use, so that the boxes of two pages can be joined."""
    names = [name for name in (FIELD, ROW, KEYS, CHOICE) if name in boxes.extras]
    step = max((ids_of(others, name).max(initial=0) for name in names), default=0)
    moved = {name: boxes.extras[name] + step * (boxes.extras[name] > 0) for name in names}
    return replace(boxes, extras={**boxes.extras, **moved})


class Pair(NamedTuple):
    key: int  # these two are numbers in `Links.fields`
    value: int
    confidence: float


@dataclass(frozen=True)
class Links:
    """Of one image's given boxes. The boxes of a field have one class."""

    fields: NDArray[np.int64]  # for each box, the number of its field, from 0
    confidences: NDArray[np.float32]  # for each field: that it has exactly these boxes
    pairs: tuple[Pair, ...] = ()
    rows: NDArray[np.int64] | None = None  # for each field, its row's number or NONE; None if rows were not learnt
