"""predictions.json, which the dataset readers load back, and its copy for other tools."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from unet.data.readers.coco import KEY_IDS
from unet.data.readers.results import AS_PREDICTED, TOOLS_FILE, digests
from unet.documents.document import Document
from unet.documents.pages import Page
from unet.files import atomic_file
from unet.structures.prediction import Prediction, coco_categories
from unet.structures.records import TextUnit
from unet.structures.spec import ModelSpec
from unet.workflows.results.field_annotations import FieldAnnotator, word_list
from unet.workflows.results.page_result import mask_file, needs_picture
from unet.workflows.results.reorder_buffer import ReorderBuffer
from unet.workflows.results.result_folder import (
    COCO_FILE,
    DESCRIPTION,
    page_file,
    path_from,
)

_CATEGORY = re.compile(rb'(?<="category_id": )-?\d+')


class CocoEncoder:
    """Each page's part of the COCO file."""

    def __init__(self, folder: Path, spec: ModelSpec, with_boxes: bool, with_pages: bool = False) -> None:
        self._folder, self._spec, self._with_pages = folder, spec, with_pages
        self.categories = coco_categories(spec.category_ids, spec.box_classes) if with_boxes else []

    def encode(self, page: Page, prediction: Prediction) -> bytes:
        """The image's entry, then a line per box."""
        size = prediction.size
        image = {"id": page.id, "file_name": path_from(self._folder, page.path), "height": size[0], "width": size[1]}
        if page.dpi or page.count > 1:
            image["page"] = page.number
        if self._with_pages and needs_picture(page):
            image |= {"file_name": page_file(page.name), "document": image["file_name"], "pages": page.count}
        if prediction.mask is not None:
            image["mask_file"] = mask_file(page)
        boxes = prediction.reported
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
        images = (lines[0] for lines in self._pages())
        _write_coco(self._folder / COCO_FILE, self._info, self._categories, images, self._annotations())

    def copy_for_tools(self, folder: Path, pictures: Mapping[int, Path]) -> None:
        """CVAT and FiftyOne refuse a path with `..`, and CVAT takes category 0 for none. `pictures` are by page id."""
        try:
            root = Path(os.path.commonpath({os.path.dirname(path) for path in pictures.values()}))  # noqa: PTH120
        except ValueError:  # on several Windows drives
            return
        start, shift = len(os.path.join(root, "")), max(1 - min(each["id"] for each in self._categories), 0)  # noqa: PTH118

        def image(line: bytes) -> bytes:
            own = json.loads(line)
            name = str(pictures[own["id"]])[start:].replace(os.sep, "/")
            return json.dumps({key: own[key] for key in ("id", "height", "width")} | {"file_name": name}).encode()

        def shifted(line: bytes) -> bytes:
            return _CATEGORY.sub(lambda found: b"%d" % (int(found[0]) + shift), line, count=1)

        info = {"image_folder": path_from(folder, root)}
        categories = [each | {"id": each["id"] + shift} for each in self._categories]
        images = (image(lines[0]) for lines in self._pages())
        annotations = map(shifted, self._annotations()) if shift else self._annotations()
        _write_coco(self._folder / TOOLS_FILE, info, categories, images, annotations)

    def _annotations(self) -> Iterator[bytes]:
        """Until now, keys have counted from the start of their page."""
        first_id, mark = 1, KEY_IDS.encode()
        for _, *lines in self._pages():
            for line in lines:
                if mark in line and (annotation := json.loads(line)).get(KEY_IDS):
                    yield json.dumps(annotation | {KEY_IDS: [first_id + key for key in annotation[KEY_IDS]]}).encode()
                else:
                    yield line
            first_id += len(lines)

    def _pages(self) -> Iterator[list[bytes]]:
        return (self._spool.get(key).split(b"\n") for key in self._spool.in_order())


def _write_coco(
    path: Path, info: Mapping[str, str], categories: list[Any], images: Iterable[bytes], annotations: Iterable[bytes]
) -> None:
    """`images` and `annotations` are JSON objects. The latter get their ids here."""
    with atomic_file(path) as file:
        file.write(b'{"info": %s,\n"categories": ' % json.dumps(info).encode())
        file.write(json.dumps(categories).encode() + b',\n"images": [')
        for index, line in enumerate(images):
            file.write((b",\n" if index else b"\n") + line)
        file.write(b'],\n"annotations": [')
        for id_, line in enumerate(annotations, 1):
            file.write(b'%s\n{"id": %d, %s' % (b"," * (id_ > 1), id_, line[1:]))
        file.write(b"]}\n")
