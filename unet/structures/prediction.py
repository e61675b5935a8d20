"""What a model says about one image, at the image's original size."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import Boxes, corner_and_size
from unet.structures.links import Links
from unet.structures.object_masks import MASKS, ObjectMask
from unet.structures.preprocessing import Size
from unet.structures.records import Mask

CONFIDENT_SCORE = 0.3  # of a found box, until validation has chosen a threshold
PARTS = "parts"  # a field of found boxes: the (tile, row) of each decoded box that they were joined from
UNNAMED_CLASSES = ("object",)  # of a model without a classifier
RUNNERS_UP = 2
_LEAST_RUNNER_UP_SCORE = 0.01


@dataclass(frozen=True)
class ScoredBoxes:
    boxes: Boxes
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float32]  # boxes x classes

    def select(self, rows: NDArray[Any]) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes.select(rows), self.scores[rows], self.probabilities[rows])

    @property
    def masks(self) -> list[ObjectMask] | None:
        """Each box's object, if the model outlines objects."""
        return list(self.boxes.extras[MASKS]) if MASKS in self.boxes.extras else None

    def best_first(self) -> "ScoredBoxes":
        return self.select(np.argsort(-self.scores, kind="stable"))

    def above(self, threshold: float) -> "ScoredBoxes":
        return self.select(self.scores >= threshold)

    def with_runners_up(self) -> "ScoredBoxes":
        """Best first, with each box also under its next likeliest classes, as average precision expects."""
        labels = np.argsort(-self.probabilities, axis=1, kind="stable")[:, 1 : 1 + RUNNERS_UP]
        odds = np.take_along_axis(self.probabilities, labels, 1) / self.probabilities.max(1, keepdims=True, initial=0)
        scores = self.scores[:, None] * odds
        kept = scores >= _LEAST_RUNNER_UP_SCORE
        listed = self.select(np.concatenate([np.arange(len(scores)), kept.nonzero()[0]]))
        boxes = replace(listed.boxes, labels=np.concatenate([self.boxes.labels, labels[kept]]))
        return ScoredBoxes(boxes, np.concatenate([self.scores, scores[kept]]), listed.probabilities).best_first()

    def is_runner_up(self) -> NDArray[np.bool_]:
        if not self.probabilities.size:
            return np.zeros(len(self.scores), bool)
        return self.boxes.labels != self.probabilities.argmax(1)


@dataclass(frozen=True)
class Prediction:
    mask_classes: tuple[str, ...]
    box_classes: tuple[str, ...]
    mask: Mask | None = None
    found: ScoredBoxes | None = None  # best first
    given: ScoredBoxes | None = None  # in the caller's order
    links: Links | None = None  # between the given boxes
    # Only when asked for:
    mask_confidence: NDArray[np.float16] | None = None  # height x width, the probability of each pixel's class
    mask_probabilities: NDArray[np.float16] | None = None  # classes x height x width
    extras: Mapping[str, Any] = field(default_factory=dict)  # the answers of further heads, by name
    size: Size = (0, 0)  # of the image
    category_ids: tuple[int, ...] = ()  # the dataset's, for `box_classes`

    def confident(self, threshold: float) -> "Prediction":
        """Without the found boxes that score less, and with each of the others once."""
        if self.found is None:
            return self
        return replace(self, found=self.found.select(~self.found.is_runner_up()).above(threshold))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON: the image's part of predictions.json, and its mask as an RLE for each class in it."""
        return {
            "height": self.size[0],
            "width": self.size[1],
            **({"turn": self.extras["turn"]} if "turn" in self.extras else {}),
            "categories": [] if self.reported is None else self.categories,
            "annotations": self.annotations(),
            "mask": None if self.mask is None else _class_masks(self.mask, self.mask_classes),
        }

    @property
    def reported(self) -> ScoredBoxes | None:
        """The given boxes if there are any, else the found ones."""
        return self.found if self.given is None else self.given

    @property
    def categories(self) -> list[dict[str, Any]]:
        return coco_categories(self.category_ids, self.box_classes)

    def annotations(self) -> list[dict[str, Any]]:
        """COCO's, without their ids, of the `reported` boxes."""
        scored = self.reported
        if scored is None:
            return []
        boxes, scores = corner_and_size(scored.boxes.corners).round(3).tolist(), _rounded(scored.scores)
        masks, categories, annotations = scored.masks, self.categories, []
        for row, label in enumerate(scored.boxes.labels.tolist()):
            annotation = {
                "category_id": categories[label]["id"],
                "bbox": boxes[row],
                "area": round(boxes[row][2] * boxes[row][3], 3),
                "iscrowd": 0,
                "segmentation": [],  # some importers need the key
                "score": scores[row],
            }
            if masks:
                annotation |= {"segmentation": masks[row].rle, "area": masks[row].area}
            if scored is self.given:
                probabilities = dict(zip(self.box_classes, _rounded(scored.probabilities[row]), strict=True))
                annotation |= {"text": scored.boxes.texts[row], "probabilities": probabilities}
            annotations.append(annotation)
        return annotations


def coco_categories(ids: tuple[int, ...], classes: tuple[str, ...]) -> list[dict[str, Any]]:
    """By label. Without the dataset's `ids`, they count from 1."""
    names = classes or UNNAMED_CLASSES
    return [{"id": id_, "name": name} for id_, name in zip((classes and ids) or count(1), names, strict=False)]


def _class_masks(mask: Mask, classes: tuple[str, ...]) -> dict[str, Any]:
    present = (label for label in np.unique(mask).tolist() if 0 < label < len(classes))
    return {classes[label]: ObjectMask.of(mask == label, 0, 0, (mask.shape[0], mask.shape[1])).rle for label in present}


def _rounded(values: NDArray[np.float32]) -> list[float]:
    return values.astype(np.float64).round(8).tolist()


class MaskDetail(IntEnum):
    """How much to keep of each pixel. Each level includes those before it."""

    CLASSES = 0
    CONFIDENCE = 1
    PROBABILITIES = 2

    def bytes_a_pixel(self, classes: int) -> int:
        return (1, 3, 3 + 2 * classes)[self]
