"""One page's classified boxes to fields."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.documents.rows import Corners, reading_order, runs, text_of, upright
from unet.structures.boxes import OCR_CONFIDENCE
from unet.structures.links import NONE, Links
from unet.structures.prediction import ScoredBoxes
from unet.structures.records import TextUnit
from unet.structures.verdicts import Evidence

OTHER = "other"  # the class of words in no field


class Place(NamedTuple):
    """Where a field lies on the page once its rows are level."""

    left: float
    top: float
    right: float
    bottom: float
    print_height: float


@dataclass(frozen=True)
class Field:
    label: str
    text: str
    page: int  # from 1
    box: tuple[float, ...]  # left, top, right, bottom, in the page's pixels
    confidence: float  # that its class and its whole text are right
    evidence: Evidence = field(default=Evidence(), repr=False, compare=False)
    place: Place = field(default=Place(0, 0, 0, 0, 0), repr=False, compare=False)
    members: tuple[int, ...] = field(default=(), repr=False, compare=False)  # among the page's boxes
    row: int = field(default=NONE, repr=False, compare=False)  # its number on the page, where rows were learnt


class FieldPair(NamedTuple):
    key: Field
    value: Field
    confidence: float


def is_field(label: str) -> bool:
    return label.casefold() != OTHER


def are_fields(classes: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([is_field(name) for name in classes], bool)


def other_label(classes: Sequence[str]) -> int:
    """The class of words in no field, which `classes` must have."""
    return next(index for index, name in enumerate(classes) if not is_field(name))


def fields_of(
    scored: ScoredBoxes,
    classes: Sequence[str],
    unit: TextUnit,
    page: int = 1,
    links: Links | None = None,
    level: Corners | None = None,
) -> list[Field]:
    """The fields in reading order. An entity is one as it stands. Words merge as `links` say, or else along their rows.

    `level` has the boxes' corners with level rows.
    """
    boxes = upright(scored.boxes)
    level = boxes.corners if level is None else level
    wanted = are_fields(classes)[boxes.labels]
    if not wanted.any():
        return []
    if unit == "words" and links is None:
        groups = [run for run in runs(boxes) if wanted[run[0]]]
    else:
        numbers = links.fields if links and unit == "words" else np.arange(len(boxes))
        by_number, rows = defaultdict(list), np.flatnonzero(wanted)
        for index in rows[reading_order(level[rows])].tolist():
            by_number[numbers[index]].append(index)
        groups = list(by_number.values())
    fields = (field_of(scored, classes, members, page, links, level) for members in groups)
    return [each for each in fields if each.text]


def field_of(
    scored: ScoredBoxes, classes: Sequence[str], members: list[int], page: int, links: Links | None, level: Corners
) -> Field:
    words = scored.boxes.select(np.array(members))
    evidence, row = Evidence(float(scored.scores[members].min())), NONE
    if OCR_CONFIDENCE in words.extras:
        evidence = evidence._replace(ocr=float(words.extras[OCR_CONFIDENCE].min()))
    if links is not None:
        number = links.fields[members[0]]
        evidence = evidence._replace(grouping=float(links.confidences[number]))
        row = NONE if links.rows is None else int(links.rows[number])
    box = tuple(round(edge, 1) for edge in _bounds(words.corners))
    place = Place(*_bounds(level[members]), float((level[members, 3] - level[members, 1]).mean()))
    confidence = round(evidence.label * evidence.ocr * evidence.grouping, 4)
    return Field(classes[words.labels[0]], text_of(words), page, box, confidence, evidence, place, tuple(members), row)


def joined(parts: Sequence[Field]) -> Field:
    """The parts of one text, given in reading order. It has the box of those on its first page."""
    first = parts[0]
    here = [part for part in parts if part.page == first.page]
    label, ocr, grouping = np.min([part.evidence[:3] for part in parts], 0).tolist()
    return replace(
        first,
        text=" ".join(part.text for part in parts),
        box=_bounds(np.array([part.box for part in here])),
        confidence=min(part.confidence for part in parts),
        evidence=Evidence(label, ocr, grouping),
        place=Place(*_bounds(np.array([part.place[:4] for part in here])), first.place.print_height),
        members=tuple(index for part in here for index in part.members),
    )


def _bounds(corners: Corners) -> tuple[float, float, float, float]:
    (left, top), (right, bottom) = corners[:, :2].min(0).tolist(), corners[:, 2:].max(0).tolist()
    return left, top, right, bottom
