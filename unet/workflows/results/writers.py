"""Each page's pictures, and its part of the files that all pages share."""

import io
import pickle
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from unet.documents.extraction import Extractor
from unet.files import write_text
from unet.files.guard import checksum
from unet.imaging.canvas import preview
from unet.inference.objects import objects_of
from unet.reporting.captions import Picture
from unet.reporting.drawing import class_colours, draw_overlay
from unet.structures.records import Mask
from unet.workflows.results.coco_file import CocoEncoder
from unet.workflows.results.object_tables import ObjectEncoder
from unet.workflows.results.page_result import PageResult, mask_file, needs_picture
from unet.workflows.results.result_folder import (
    CLASS_FILE,
    MASKS,
    OVERLAYS,
    PAGES,
    PROBABILITIES,
    page_file,
)

_LONGEST_JPEG_SIDE = 65500


class ImageWriter:
    """Each page's own files."""

    def __init__(self, folder: Path, extractor: Extractor, subfolders: Collection[str]) -> None:
        self._folder, self._extractor, self._spec = folder, extractor, extractor.spec
        self._pages, self._overlays = PAGES in subfolders, OVERLAYS in subfolders
        # All 256 entries, or PNG would store too few bits for the classes.
        self._palette = bytes(3) + class_colours(256)[1:].tobytes()
        for name in subfolders:
            (folder / name).mkdir()
        if MASKS in subfolders:
            lines = "".join(" ".join(name.splitlines()) + "\n" for name in self._spec.mask_classes)
            write_text(folder / CLASS_FILE, lines)

    def write(self, result: PageResult) -> dict[str, str]:
        """Returns the checksums of the pictures, by name."""
        page, prediction, pictures = result.page, result.prediction, {}
        if prediction.mask_probabilities is not None:
            np.save(self._folder / PROBABILITIES / f"{page.name}.npy", prediction.mask_probabilities)
        if self._pages and needs_picture(page):
            pictures[page_file(page.name)] = _jpeg(preview(result.pixels, None), quality=95)
        if prediction.mask is not None:
            pictures[mask_file(page)] = self._png(prediction.mask)
        if self._overlays:
            pictures[f"{OVERLAYS}/{page.name}.jpg"] = _jpeg(self._overlay(result), quality=90)
        for name, content in pictures.items():
            (self._folder / name).write_bytes(content)
        return {name: checksum(content) for name, content in pictures.items()}

    def _png(self, mask: Mask) -> bytes:
        picture, file = Image.fromarray(mask), io.BytesIO()
        picture.putpalette(self._palette)
        picture.save(file, "PNG", compress_level=1)
        return file.getvalue()

    def _overlay(self, result: PageResult) -> Picture:
        prediction = result.prediction
        scored = prediction.confident(0).reported
        boxes, scores = (None, None) if scored is None else (scored.boxes, scored.scores)
        if prediction.given is not None and self._spec.text_unit == "words":
            boxes, scores = self._extractor.boxes(result.fields), None
        overlay = draw_overlay(
            preview(result.pixels, self._spec.preprocessing),
            mask=prediction.mask,
            mask_classes=prediction.mask_classes,
            boxes=boxes,
            box_classes=prediction.box_classes,
            scores=scores,
            text_boxes=prediction.given.boxes if prediction.given else None,
        )
        if (scale := _LONGEST_JPEG_SIDE / max(overlay.shape)) < 1:
            overlay = np.asarray(cv2.resize(overlay, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        return overlay


def _jpeg(picture: Picture, quality: int) -> bytes:
    """It uses up `picture`."""
    blue_first = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR, dst=picture)
    is_encoded, content = cv2.imencode(".jpg", blue_first, [cv2.IMWRITE_JPEG_QUALITY, quality])
    if not is_encoded:
        raise OSError(f"a JPEG cannot have {picture.shape[1]} x {picture.shape[0]} pixels")
    return content.tobytes()


class Written(NamedTuple):
    """A page's part of the files that all pages share."""

    page_id: int
    coco: bytes
    objects: tuple[bytes, bytes]
    fields: bytes
    checksums: dict[str, str]


@dataclass(frozen=True)
class PageWriter:
    """Threads may share it, and processes can be sent it."""

    images: ImageWriter
    coco: CocoEncoder
    objects: ObjectEncoder
    threshold: float

    def __call__(self, result: PageResult) -> Written:
        page, prediction, checksums = result.page, result.prediction, self.images.write(result)
        objects = prediction.given
        if objects is None:
            objects = objects_of(prediction)[0]
            assert objects is not None
            objects = objects.above(self.threshold)
        coco, lines = self.coco.encode(page, prediction), self.objects.encode(page, objects, result.pixels)
        return Written(page.id, coco, lines, pickle.dumps(result.fields), checksums)
