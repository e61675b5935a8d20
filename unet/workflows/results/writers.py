"""Predictions to files, in the layout that the dataset readers load back."""

import io
import json
import pickle
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from unet.data.readers.coco import KEY_IDS
from unet.data.readers.results import AS_PREDICTED, digests
from unet.documents.document import Document
from unet.documents.extraction import Extractor
from unet.documents.pages import Page
from unet.files import atomic_file, write_text
from unet.files.guard import checksum
from unet.imaging.canvas import preview
from unet.inference.objects import objects_of
from unet.reporting.captions import Picture
from unet.reporting.drawing import class_colours, draw_overlay
from unet.structures.prediction import Prediction, ScoredBoxes, coco_categories
from unet.structures.preprocessing import Size
from unet.structures.records import Mask, TextUnit
from unet.structures.spec import ModelSpec
from unet.workflows.results.field_annotations import FieldAnnotator, word_list
from unet.workflows.results.object_tables import ObjectEncoder
from unet.workflows.results.page_result import PageResult
from unet.workflows.results.reorder_buffer import ReorderBuffer
from unet.workflows.results.result_folder import (
    CLASS_FILE,
    COCO_FILE,
    DESCRIPTION,
    MASKS,
    OVERLAYS,
    PAGES,
    PROBABILITIES,
    page_file,
    path_from,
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
            pictures[page_file(page.name)] = _jpeg(preview(result.load(), None), quality=95)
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
        scored = reported_boxes(prediction.confident(0))
        boxes, scores = (None, None) if scored is None else (scored.boxes, scored.scores)
        if prediction.given is not None and self._spec.text_unit == "words":
            boxes, scores = self._extractor.boxes(result.fields), None
        overlay = draw_overlay(
            preview(result.load(), self._spec.preprocessing),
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


class CocoEncoder:
    """Each page's part of the COCO file."""

    def __init__(self, folder: Path, spec: ModelSpec, with_boxes: bool, with_pages: bool = False) -> None:
        self._folder, self._spec, self._with_pages = folder, spec, with_pages
        self.categories = coco_categories(spec.category_ids, spec.box_classes) if with_boxes else []

    def encode(self, page: Page, size: Size, prediction: Prediction) -> bytes:
        """The image's entry, then a line per box."""
        image = {"id": page.id, "file_name": path_from(self._folder, page.path), "height": size[0], "width": size[1]}
        if page.dpi or page.count > 1:
            image["page"] = page.number
        if self._with_pages and needs_picture(page):
            image |= {"file_name": page_file(page.name), "document": image["file_name"], "pages": page.count}
        if prediction.mask is not None:
            image["mask_file"] = mask_file(page)
        boxes = reported_boxes(prediction)
        if prediction.given is not None and self._spec.text_unit == "words":
            image["words"], boxes = word_list(prediction.given.boxes), None  # the fields follow, with their document
            if "turn" in prediction.extras:
                image["turn"] = prediction.extras["turn"]
        annotations = [] if boxes is None else [{"image_id": page.id} | each for each in prediction.annotations()]
        if prediction.mask is not None:
            image[AS_PREDICTED] = digests(prediction.mask, annotations)
        return "\n".join(map(json.dumps, (image, *annotations))).encode()


class CocoWriter:
    def __init__(self, folder: Path, categories: list[Any], unit: TextUnit, spool: IO[bytes]) -> None:
        self._folder, self._categories, self._spool = folder, categories, ReorderBuffer(spool)
        self._info = {"description": DESCRIPTION, "text_unit": unit}

    def add(self, page_id: int, encoded: bytes) -> None:
        self._spool.add(page_id, encoded)

    def add_fields(self, pages: Sequence[Page], document: Document) -> None:
        """Once all the pages of a document are there."""
        category_ids = {each["name"]: each["id"] for each in self._categories}
        annotator = FieldAnnotator(document, category_ids)
        for page in pages:
            if encoded := self._spool.get(page.id):
                image, *boxes = encoded.split(b"\n")
                annotations = annotator.annotations(page, [json.loads(line) for line in boxes])
                self._spool.add(page.id, b"\n".join([image, *(json.dumps(each).encode() for each in annotations)]))

    def finish(self) -> None:
        with atomic_file(self._folder / COCO_FILE) as file:
            file.write(b'{"info": %s,\n"categories": ' % json.dumps(self._info).encode())
            file.write(json.dumps(self._categories).encode() + b',\n"images": [')
            for index, lines in enumerate(self._pages()):
                file.write((b",\n" if index else b"\n") + lines[0])
            file.write(b'],\n"annotations": [')
            for id_, line in enumerate(self._annotations(), 1):
                file.write(b'%s\n{"id": %d, %s' % (b"," * (id_ > 1), id_, line[1:]))
            file.write(b"]}\n")

    def _annotations(self) -> Iterator[bytes]:
        """Until now, keys have counted from the start of their page."""
        first_id = 1
        for _, *lines in self._pages():
            for line in lines:
                if KEY_IDS.encode() in line and (annotation := json.loads(line)).get(KEY_IDS):
                    yield json.dumps(annotation | {KEY_IDS: [first_id + key for key in annotation[KEY_IDS]]}).encode()
                else:
                    yield line
            first_id += len(lines)

    def _pages(self) -> Iterator[list[bytes]]:
        return (self._spool.get(key).split(b"\n") for key in self._spool.in_order())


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
        coco, lines = self.coco.encode(page, result.size, prediction), self.objects.encode(page, objects, result.load)
        return Written(page.id, coco, lines, pickle.dumps(result.fields), checksums)


def needs_picture(page: Page) -> bool:
    """Labelling tools open neither a PDF nor one page of a longer file."""
    return bool(page.dpi) or page.count > 1


def mask_file(page: Page) -> str:
    return f"{MASKS}/{page.name}.png"


def reported_boxes(prediction: Prediction) -> ScoredBoxes | None:
    return prediction.found if prediction.given is None else prediction.given
