"""Brings a dataset's classes into a model's order, by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unet.errors import InputError
from unet.structures.boxes import Boxes
from unet.structures.links import POSSIBLE
from unet.structures.records import IGNORE, Dataset, Mask, MaskSource, Record
from unet.structures.spec import ModelSpec


@dataclass(frozen=True)
class Aligned:
    records: list[Record]
    spec: ModelSpec  # the model's, with the classes that it lacks at the end of its tables
    unknown: dict[str, list[str]]  # 'masks', 'boxes' -> those of them that the records use


@dataclass(frozen=True)
class _Renumbered:
    source: MaskSource
    values: NDArray[np.uint8]

    def render(self, height: int, width: int) -> Mask:
        return self.values[self.source.render(height, width)]


def align_classes(dataset: Dataset, records: Sequence[Record], spec: ModelSpec) -> Aligned:
    """Labels that no head of the model can use are left out."""
    names = dataset.mask_classes if spec.mask_classes else ()
    if names and names[0] not in spec.mask_classes and spec.mask_classes[0] not in names:
        names = (spec.mask_classes[0], *names[1:])  # the background goes by many names
    mask_classes, mask_labels = _extend(spec.mask_classes, names)
    box_classes, box_labels = _extend(spec.box_classes, dataset.box_classes if spec.box_classes else ())
    if len(mask_classes) > IGNORE:
        raise InputError(f"The model and the dataset have over {IGNORE} mask classes between them. Check --data.")
    values = np.full(IGNORE + 1, IGNORE, np.uint8)
    values[: len(mask_labels)] = mask_labels
    is_in_order = names == mask_classes[: len(names)]

    def relabel(boxes: Boxes) -> Boxes:
        if not len(box_labels):
            return boxes
        extras = dict(boxes.extras)
        if POSSIBLE in extras:
            extras[POSSIBLE] = np.zeros((len(boxes), len(box_classes)), bool)
            extras[POSSIBLE][:, box_labels] = boxes.extras[POSSIBLE]
        return replace(boxes, labels=box_labels[boxes.labels], extras=extras)

    def align(record: Record) -> Record:
        mask = record.mask if names else None
        if mask is not None and not is_in_order:
            mask = _Renumbered(mask, values)
        boxes = relabel(record.boxes) if record.boxes is not None and dataset.box_classes else None
        fields = record.fields and replace(record.fields, boxes=relabel(record.fields.boxes))
        return replace(record, fields=fields, boxes=boxes, crowd=relabel(record.crowd), mask=mask, mask_pixels=None)

    split = replace(dataset, splits={"scored": list(records)})
    unknown = {
        "masks": _used_but_unknown(names, split.pixel_counts("scored"), spec.mask_classes),
        "boxes": _used_but_unknown(dataset.box_classes, split.box_counts("scored"), spec.box_classes),
    }
    extended = replace(spec, mask_classes=mask_classes, box_classes=box_classes)
    return Aligned([align(record) for record in records], extended, unknown)


def _extend(known: tuple[str, ...], names: tuple[str, ...]) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """A table of both, and where each of `names` is in it."""
    table = tuple(dict.fromkeys(known + names))
    return table, np.array([table.index(name) for name in names], np.int64)


def _used_but_unknown(names: tuple[str, ...], counts: NDArray[np.int64], known: tuple[str, ...]) -> list[str]:
    return [name for name, count in zip(names, counts, strict=False) if count and known and name not in known]
