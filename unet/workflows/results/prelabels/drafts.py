"""A page's picture and shapes, before its document is known."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from unet.data.readers.coco import KEY_IDS, ROW_ID
from unet.documents.extraction import PageFields
from unet.documents.pages import Page
from unet.inference.objects import UNNAMED_CLASSES, regions_of
from unet.structures.boxes import corner_and_size
from unet.structures.object_masks import ObjectMask
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Size
from unet.structures.spec import ModelSpec
from unet.workflows.results.field_annotations import FieldAnnotator
from unet.workflows.results.page_result import PageResult, needs_picture
from unet.workflows.results.prelabels.shapes import Prelabel, outline, printable

logger = logging.getLogger(__name__)

Json = dict[str, Any]

_SHOWN_BY_ALL = (".jpg", ".jpeg", ".png")


class Draft(NamedTuple):
    page: Page
    size: Size
    picture: Path
    boxes: list[Json]  # as COCO's annotations, with the class's name for its id
    regions: list[Json]
    fields: PageFields
    confidence_in_rest: float  # that nothing is missing from these

    def shapes(self, annotator: FieldAnnotator | None) -> list[Prelabel]:
        boxes = annotator.annotations(self.page, self.boxes) if annotator else self.boxes
        return list(map(_prelabel, [*boxes, *self.regions]))


@dataclass(frozen=True)
class PageDrafter:
    """Threads may share it, and processes can be sent it."""

    folder: Path
    spec: ModelSpec
    box_threshold: float  # predictions also hold fainter boxes
    region_threshold: float

    def __call__(self, result: PageResult) -> Draft:
        prediction, spec = result.prediction.confident(self.box_threshold), self.spec
        are_words = prediction.given is not None and spec.text_unit == "words"
        scored = None if are_words and prediction.box_classes else prediction.reported
        boxes = [] if scored is None else list(_annotations(scored, spec.box_classes or UNNAMED_CLASSES, prediction))
        regions = []
        if prediction.mask is not None:
            # A class that has objects is outlined with them. So are all, if outlined objects have no classes.
            taken = spec.box_classes if prediction.found is not None or prediction.given is not None else ()
            taken = taken or (spec.mask_classes if scored is not None and scored.masks else ())
            found = regions_of(prediction.mask, prediction.mask_confidence).above(
                0 if prediction.found is not None else self.region_threshold
            )
            regions = [each for each in _annotations(found, spec.mask_classes) if each["category_id"] not in taken]
        rest = self._confidence_in_rest(result.prediction, is_empty=not (boxes or regions or result.fields.fields))
        return Draft(result.page, result.prediction.size, self._picture(result), boxes, regions, result.fields, rest)

    def _confidence_in_rest(self, prediction: Prediction, is_empty: bool) -> float:
        """By the best box that was left out. Some word or pixel is always unsure, so those count on empty pages."""
        if prediction.given is None and (found := prediction.confident(0).found) is not None:
            return 1 - float(found.scores[found.scores < self.box_threshold].max(initial=0))
        sure = prediction.mask_confidence if prediction.given is None else prediction.given.scores
        return float(sure.min(initial=1)) if is_empty and sure is not None else 1.0

    def _picture(self, result: PageResult) -> Path:
        """A copy or a lossless PNG, as it is also what the next training sees."""
        page = result.page
        suffix, stem = page.path.suffix.lower(), self.folder / str(page.id)
        if needs_picture(page) or suffix not in _SHOWN_BY_ALL:
            pixels = result.pixels
            if pixels.shape[2] in (1, 3):
                cv2.imencode(".png", pixels[..., ::-1])[1].tofile(path := stem.with_suffix(".png"))
                return path
            logger.warning(
                "%s has %d bands. It is copied as it is, and the tool may not show it.", page, pixels.shape[2]
            )
        return Path(shutil.copyfile(page.path, stem.with_suffix(suffix)))


def _annotations(scored: ScoredBoxes, classes: Sequence[str], whole: Prediction | None = None) -> Iterator[Json]:
    """A box with text stays a box. Another without a mask of its own gets its class's pixels in the `whole` mask."""
    masks, boxes = scored.masks, scored.boxes
    for row, box in enumerate(corner_and_size(boxes.corners).tolist()):
        name, text, mask = classes[boxes.labels[row]], boxes.texts[row], masks[row] if masks else None
        if mask is None and whole and whole.mask is not None and name in whole.mask_classes:
            inside = ObjectMask.filling(boxes.corners[row], (whole.mask.shape[0], whole.mask.shape[1]))
            pixels = whole.mask[inside.window] == whole.mask_classes.index(name)
            mask = ObjectMask.of(pixels, inside.left, inside.top, inside.image_size)
        shape = {"category_id": name, "bbox": box, "score": scored.scores[row].item(), "text": text}
        yield shape | {"outline": {} if text else outline(mask)}


def _prelabel(annotation: Json) -> Prelabel:
    left, top, width, height = annotation["bbox"]
    return Prelabel(
        annotation["category_id"],
        (round(left, 2), round(top, 2), round(left + width, 2), round(top + height, 2)),
        round(annotation["score"], 4),
        text=printable(annotation["text"]),
        row=annotation.get(ROW_ID),
        keys=annotation.get(KEY_IDS, ()),
        **annotation.get("outline", {}),
    )
