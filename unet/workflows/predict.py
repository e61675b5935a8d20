"""From files to files: threads or processes decode and write while the model works."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path

from tqdm import tqdm

from unet.documents.pages import Page
from unet.documents.words import WordSource
from unet.errors import InputError, RunError
from unet.inference.lanes import map_in_lanes
from unet.inference.objects import UNNAMED_CLASSES
from unet.inference.options import Options
from unet.inference.predictor import Predictor
from unet.workflows.lane_plan import plan_lanes
from unet.workflows.results.coco_file import CocoEncoder, CocoWriter
from unet.workflows.results.field_files import FieldWriter
from unet.workflows.results.object_tables import ObjectEncoder, ObjectWriter
from unet.workflows.results.page_result import PageResult, PageWorker, needs_picture
from unet.workflows.results.reorder_buffer import spool_in
from unet.workflows.results.result_folder import (
    COCO_FILE,
    MASKS,
    OVERLAYS,
    PAGES,
    PROBABILITIES,
    page_file,
    replacing_results,
    result_names,
)
from unet.workflows.results.writers import ImageWriter, PageWriter

logger = logging.getLogger(__name__)

_CHUNKS_EACH = 3  # of a lane, so that all end at about the same time


def predict_files(
    predictor: Predictor,
    pages: Sequence[Page],
    folder: Path,
    options: Options,
    overlays: bool = True,
    words: WordSource | None = None,
    overwrite: bool = False,
    pixel_size: float = 1.0,
) -> list[InputError]:
    """Writes the results of every page that can be read, and returns what is wrong with the others."""
    spec, problems = predictor.spec, dict[int, InputError]()
    with_fields, with_boxes = kinds_of_results(predictor, pages, words)
    wanted = {MASKS: spec.mask_classes, OVERLAYS: overlays, PROBABILITIES: spec.mask_classes and options.probabilities}
    wanted[PAGES] = with_fields and any(map(needs_picture, pages))
    subfolders = [name for name in wanted if wanted[name]]
    names = result_names((page.name for page in pages), subfolders, with_fields)
    checksums: dict[str, str] = {}
    with (
        as_run_error(folder),
        replacing_results(folder, names, overwrite, checksums) as draft,
        spool_in(draft) as spool,
    ):
        pictures = ImageWriter(draft, predictor.extractor, subfolders)
        encoder = CocoEncoder(folder, spec, with_boxes, with_pages=PAGES in subfolders)
        classes = (spec.box_classes or UNNAMED_CLASSES) if with_boxes else spec.mask_classes
        lines = ObjectEncoder(folder, classes, range(0 if with_boxes else 1, len(classes)), pixel_size)
        write = PageWriter(pictures, encoder, lines, options.threshold or 0)
        tables = ObjectWriter(draft, lines, spool)
        coco = CocoWriter(draft, encoder.categories, spec.text_unit, spool)
        fields = FieldWriter(folder, draft, spool, predictor.extractor)
        for written in page_results(predictor, pages, words, options, write, problems, overlays):
            coco.add(written.page_id, written.coco)
            tables.add(written.page_id, written.objects)
            fields.add(written.page_id, written.fields)
            checksums |= written.checksums
        if len(problems) == len(pages) and (folder / COCO_FILE).exists():
            raise InputError(f"Every input failed, for the reasons above, so the results in {folder} are kept.")
        if with_fields:
            fields.finish(pages, problems, coco.add_fields)
        coco.finish()
        if with_boxes and (PAGES in subfolders or not any(map(needs_picture, pages))):
            shown = {page.id: folder / page_file(page.name) if needs_picture(page) else page.path for page in pages}
            coco.copy_for_tools(folder, shown)
        tables.finish()
    return list(problems.values())


def kinds_of_results(predictor: Predictor, pages: Sequence[Page], words: WordSource | None) -> tuple[bool, bool]:
    """Whether there will be fields, and boxes. Stops if the model has nothing to say about these inputs."""
    spec = predictor.spec
    with_fields = words is not None or any(any(page.given.boxes.texts) for page in pages if page.given)
    if has_given := words is not None or any(page.given is not None for page in pages):
        predictor.preparer.require_box_reader()
    elif predictor.needs_boxes:
        raise InputError("This model only classifies the boxes that it is given. Name them with --boxes or --ocr.")
    if spec.reads_text and spec.text_unit == "entities" and not has_given:
        logger.warning("Found boxes have no text, so there will be no fields. For those, pass --ocr auto or --boxes.")
    return with_fields, predictor.finds_boxes or has_given


def page_results[T](
    predictor: Predictor,
    pages: Sequence[Page],
    words: WordSource | None,
    options: Options,
    write: Callable[[PageResult], T],
    problems: dict[int, InputError],
    overlays: bool = False,
    least_score: float | None = None,
) -> Iterator[T]:
    """What `write` makes of each page, in order. `problems` gets the others, by page id.

    With `least_score`, found boxes reach down to that, in place of the threshold.
    """
    lanes, in_processes = plan_lanes(predictor, pages, overlays, words is not None, options.probabilities)
    share = max(len(pages) // (_CHUNKS_EACH * lanes), 1)
    size = min(1 << (share.bit_length() - 1), predictor.batch_size)
    worker = PageWorker(
        predictor.preparer, predictor.extractor, words, predictor.why_no_words, options, least_score, size, write
    )
    chunks = map_in_lanes(predictor, worker, batched(pages, size), lanes, in_processes)
    with closing(chunks), tqdm(total=len(pages), unit="page", disable=None, leave=False) as progress:
        for written, failed in chunks:
            for problem in failed.values():
                logger.warning("%s", problem)
            problems |= failed
            yield from written
            progress.update(len(written) + len(failed))


@contextmanager
def as_run_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {error.filename or folder}: {error.strerror or error}. "
            "Free some space or fix the permissions, then run again."
        ) from error
    except BrokenExecutor as error:
        raise RunError(
            "A worker process was killed, probably for memory. Free some, or use fewer cores: taskset -c 0-3 unet ..."
        ) from error
