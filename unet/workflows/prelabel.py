"""What `unet predict --for TOOL` does: copies of the images with editable labels, the least sure first."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from unet.data.readers.results import IMAGES, ORDER_FILE, PRELABEL_JOB
from unet.documents.pages import Page
from unet.documents.words import WordSource
from unet.errors import InputError
from unet.files.guard import replacing_files
from unet.inference.objects import UNNAMED_CLASSES
from unet.inference.options import Options
from unet.inference.predictor import Predictor
from unet.logs import shell_path
from unet.reporting.spreadsheet import csv_lines
from unet.workflows.predict import as_run_error, kinds_of_results, page_results
from unet.workflows.results.field_annotations import FieldAnnotator
from unet.workflows.results.prelabels import cvat, label_studio, labelme
from unet.workflows.results.prelabels.drafts import Draft, PageDrafter
from unet.workflows.results.prelabels.shapes import PrelabelledImage, Schema, printable
from unet.workflows.results.reorder_buffer import ReorderBuffer, spool_in
from unet.workflows.results.result_folder import path_from

_WRITERS = {"cvat": cvat.write, "label-studio": label_studio.write, "labelme": labelme.write}
_HOW_TO_CORRECT = {
    "cvat": "In CVAT, make a task of the files in {images}, with labels.json as its raw labels, and upload "
    "annotations.xml as CVAT 1.1. Correct them, export as CVAT for images 1.1, and unpack that over annotations.xml.",
    "label-studio": "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
    "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={folder}. Paste config.xml as the labelling interface, add {images} as "
    "local storage without syncing, and import tasks.json. Correct them, and export as JSON into {folder}.",
    "labelme": "Correct them with: labelme {images}",
}
_FAINTEST = 0.05  # the score down to which a box that is left out casts doubt on its image
_LONGEST_NAME = 200  # bytes, which leaves room for the rank and a suffix


def prelabel_files(
    predictor: Predictor,
    pages: Sequence[Page],
    folder: Path,
    options: Options,
    tool: str,
    words: WordSource | None = None,
    overwrite: bool = False,
) -> list[InputError]:
    """Writes every page that can be read, and returns what is wrong with the others."""
    spec, problems = predictor.spec, dict[int, InputError]()
    with_fields, with_boxes = kinds_of_results(predictor, pages, words)
    classes = (*((spec.box_classes or UNNAMED_CLASSES) if with_boxes else ()), *spec.mask_classes[1:])
    schema = Schema(tuple(dict.fromkeys(classes)), with_fields, with_fields and bool(spec.field_rows))
    threshold = predictor.threshold_for(options)
    with (
        as_run_error(folder),
        replacing_files(folder, PRELABEL_JOB, [ORDER_FILE], overwrite, lambda listed: _own(folder, listed)) as draft,
        spool_in(draft) as file,
    ):
        (draft / IMAGES).mkdir()
        spool, drafter = ReorderBuffer(file), PageDrafter(draft, spec, threshold, options.threshold or 0)
        for each in page_results(
            predictor, pages, words, options, drafter, problems, least_score=min(threshold, _FAINTEST)
        ):
            spool.add(each.page.id, pickle.dumps(each))
        if len(problems) == len(pages):
            raise InputError("Every input failed, for the reasons above.")
        ranked = []
        for _, group in groupby(pages, lambda page: page.path):
            drafts: list[Draft] = [pickle.loads(spool.get(page.id)) for page in group if page.id not in problems]
            document = predictor.extractor.document([each.fields for each in drafts]) if with_fields else None
            annotator = FieldAnnotator(document, {name: name for name in schema.classes}) if document else None
            for each in drafts:
                shapes = each.shapes(annotator)
                confidence = min([round(each.confidence_in_rest, 4), *(shape.score for shape in shapes)])
                spool.add(each.page.id, pickle.dumps(PrelabelledImage("", each.size, confidence, shapes)))
                ranked.append((confidence, each.page, each.picture))
        ranked.sort(key=lambda item: item[0])
        _WRITERS[tool](draft, schema, _in_order(ranked, spool, draft, folder))
    return list(problems.values())


def next_steps(tool: str, folder: Path, needs_ocr: bool) -> str:
    """How to correct the pre-labels and train on them. Their rectangles hold no words, hence `needs_ocr`."""
    correct = _HOW_TO_CORRECT[tool].format(folder=shell_path(folder), images=shell_path(folder / IMAGES))
    setting = """ --gin-param "Data.ocr = 'auto'\"""" if needs_ocr else ""
    return f"{correct}\nThen train as before, adding: --data {shell_path(folder)}{setting}"


def _in_order(
    ranked: Sequence[tuple[float, Page, Path]], spool: ReorderBuffer, draft: Path, folder: Path
) -> Iterator[PrelabelledImage]:
    """The tools sort by name, so each picture's starts with its rank."""
    digits = max(4, len(str(len(ranked))))
    with (draft / ORDER_FILE).open("wb") as table:
        table.write(csv_lines([("image", "source", "page", "confidence")], "utf-8-sig"))
        for rank, (confidence, page, picture) in enumerate(ranked, 1):
            stem = printable(page.name).encode()[:_LONGEST_NAME].decode(errors="ignore")
            name = f"{rank:0{digits}}_{stem}{picture.suffix}"
            picture.rename(draft / IMAGES / name)
            table.write(csv_lines([(name, path_from(folder, page.path), page.number, confidence)]))
            yield pickle.loads(spool.get(page.id))._replace(name=name)


def _own(folder: Path, listed: set[str]) -> set[str]:
    present = (*folder.glob("*"), *(folder / IMAGES).glob("*"))
    return listed & {path.relative_to(folder).as_posix() for path in present}
