"""A document's fields as COCO annotations, which can be corrected and trained on."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from unet.data.readers.coco import KEY_IDS, ROW_ID
from unet.documents.document import Document
from unet.documents.fields import Field, FieldPair
from unet.documents.pages import Page
from unet.structures.boxes import OCR_CONFIDENCE, Boxes

Json = dict[str, Any]


def word_list(words: Boxes) -> list[list[float | str]]:
    """Each word's corners, text and OCR confidence. A picture of a PDF's page would otherwise have to be read again."""
    confidences = words.extras.get(OCR_CONFIDENCE, np.ones(len(words))).tolist()
    rows = zip(words.corners.astype(np.float64).round(3).tolist(), words.texts, confidences, strict=True)
    return [[*corners, text, round(confidence, 4)] for corners, text, confidence in rows]


class FieldAnnotator:
    def __init__(self, document: Document, category_ids: Mapping[str, int | str]) -> None:
        self._category_ids = category_ids
        self._fields, self._pairs = defaultdict[int, list[Field]](list), defaultdict[int, list[FieldPair]](list)
        for each in document.fields:
            self._fields[each.page].append(each)
        for pair in document.pairs:
            self._pairs[pair.value.page].append(pair)
        rows = (row for table in document.tables.values() for row in table)
        self._rows = {
            (cell.page, box): number
            for number, row in enumerate(rows, 1)
            for cell in row.values()
            for box in cell.members
        }

    def annotations(self, page: Page, entities: list[Json]) -> list[Json]:
        """`entities` are those of the page's boxes, unless these are words. Keys are places in the list."""
        pairs = self._pairs[page.number]
        fields = [*self._fields[page.number], *(end for pair in pairs for end in pair[:2])]
        annotations, places = list(entities), {box: box for box in range(len(entities))}
        for each in fields:
            if each.members[0] not in places:
                places |= dict.fromkeys(each.members, len(annotations))
                annotations.append(self._annotation(page, each))
            if row := self._rows.get((page.number, each.members[0])):
                annotations[places[each.members[0]]][ROW_ID] = row
        for key, value, _ in pairs:
            annotations[places[value.members[0]]].setdefault(KEY_IDS, []).append(places[key.members[0]])
        return annotations

    def _annotation(self, page: Page, field: Field) -> Json:
        left, top, right, bottom = field.box
        width, height = round(right - left, 3), round(bottom - top, 3)
        return {
            "image_id": page.id,
            "category_id": self._category_ids[field.label],
            "bbox": [left, top, width, height],
            "area": round(width * height, 3),
            "iscrowd": 0,
            "segmentation": [],
            "score": field.confidence,
            "text": field.text,
        }
