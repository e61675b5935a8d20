"""How boxes belong together: as labels, and as a model's answer.

The labels are fields of `Boxes.extras`, so they follow every crop. Their ids count from 1 within a page.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

UNKNOWN, NONE = 0, -1  # in place of an id: not labelled, which teaches nothing; labelled as having none
MOST_KEYS = 4

FIELD = "field"  # N int64: the boxes of one field share an id
ROW = "row"  # N int64: the boxes of one line item share an id
KEYS = "keys"  # N x MOST_KEYS int64: the ids of the fields that caption this box's field, then NONE
# N int64: fields that share an id are places where one value is printed. One is meant, and the others are no field.
CHOICE = "choice"
POSSIBLE = "possible"  # N x classes bool: the classes that a box may have besides its label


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
