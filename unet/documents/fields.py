"""Classified boxes to fields."""

from collections.abc import Sequence
from dataclasses import dataclass

from unet.documents.rows import reading_order, row_text, runs
from unet.structures.prediction import ScoredBoxes
from unet.structures.records import TextUnit

OTHER = "other"  # the class of words in no field


@dataclass(frozen=True)
class Field:
    label: str
    text: str
    page: int  # from 1
    box: tuple[float, ...]  # left, top, right, bottom, in the page's pixels
    confidence: float  # of its least sure word


@dataclass(frozen=True)
class Document:
    fields: list[Field]  # by page, then in reading order

    @property
    def values(self) -> dict[str, str]:
        """The text of each class's surest field, and of the first among equals."""
        best: dict[str, Field] = {}
        for field in self.fields:
            if field.confidence > best.setdefault(field.label, field).confidence:
                best[field.label] = field
        return {label: field.text for label, field in best.items()}


def is_field(label: str) -> bool:
    return label.casefold() != OTHER


def fields_of(scored: ScoredBoxes, classes: Sequence[str], unit: TextUnit, page: int = 1) -> list[Field]:
    """The fields in reading order. Words merge along their rows, and an entity is a field as it stands."""
    boxes, fields = scored.boxes, []
    for run in runs(boxes) if unit == "words" else ([index] for index in reading_order(boxes.corners)):
        label, text = classes[boxes.labels[run[0]]], row_text([boxes.texts[index] for index in run])
        if is_field(label) and text:
            edges = (*boxes.corners[run, :2].min(0), *boxes.corners[run, 2:].max(0))
            box, confidence = tuple(round(float(edge), 1) for edge in edges), float(scored.scores[run].min())
            fields.append(Field(label, text, page, box, round(confidence, 4)))
    return fields
