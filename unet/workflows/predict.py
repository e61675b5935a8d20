"""From files to files: threads decode and write while the model works."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from unet.documents.pages import Page
from unet.documents.words import WordSource
from unet.errors import InputError, RunError
from unet.inference.objects import UNNAMED_CLASSES
from unet.inference.pipeline import Options, PageSource
from unet.inference.predictor import Predictor
from unet.inference.tiling import images_ahead
from unet.parallel import map_ahead, one_ahead, usable_cpus
from unet.structures.prediction import Prediction
from unet.structures.tiles import PreparedImage
from unet.workflows.results.coco_file import CocoEncoder, CocoWriter
from unet.workflows.results.field_files import FieldWriter
from unet.workflows.results.object_tables import ObjectEncoder, ObjectWriter
from unet.workflows.results.page_result import PageFinisher, PageResult, needs_picture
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

_IMAGES_WORTH_A_PROCESS = 400
_IMAGES_A_PDF_PAGE = 20  # in the time that writing takes
_WAITING_PIXELS = 2**27  # of all the results that are being written, or wait for that
_PROCESSES_TO_KEEP_UP = 4  # with a GPU, at the plain work
_KEPT_BYTES = 2**27  # of all the pages that are decoded ahead. Larger ones are decoded again for their pictures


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
        predictor.require_box_reader()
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
    """What `write` makes of each page, in the order that they finish. `problems` gets the others, by page id.

    With `least_score`, found boxes reach down to that, in place of the threshold.
    """
    ahead = images_ahead(predictor.preprocessing, predictor.batch_size)
    # Probabilities take 2 bytes per class and pixel, so few of them may wait, and none is copied.
    waiting, processes = (3, 0) if options.probabilities else (2 * ahead, _writer_processes(predictor, pages, overlays))
    # A process decodes an image again more cheaply than it is sent one.
    images = _prepared_images(predictor, pages, words, options, ahead, not processes, problems)
    results = predictor.run(
        one_ahead(predictor.batches(images)),
        options if least_score is None else replace(options, threshold=least_score),
    )

    def weigh(result: tuple[PageSource, Prediction]) -> int:
        return min(max(math.prod(result[0].size) * waiting // _WAITING_PIXELS, 1), max(waiting // 2, 1))

    finish = PageFinisher(options, predictor.extractor, write)
    outlined = predictor.outlining(results) if processes else results  # or the one thread that pickles would do it
    written = map_ahead(finish, outlined, waiting, min(processes, waiting), weigh)
    yield from tqdm(written, total=len(pages), unit="page", disable=None, leave=False)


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
        raise RunError("A process that wrote results was killed, probably for memory. Lower --batch-size.") from error


def _writer_processes(predictor: Predictor, pages: Sequence[Page], overlays: bool) -> int:
    """Writers in threads would hold the GIL while a GPU waits for its next kernel. But a GPU's process forks slowly."""
    effort = 1 + overlays + predictor.outlines_objects  # each of the two about doubles the plain work
    images = effort * sum(_IMAGES_A_PDF_PAGE if page.dpi else 1 for page in pages)
    count = min(usable_cpus() * 3 // 4, _PROCESSES_TO_KEEP_UP * effort, images // _IMAGES_WORTH_A_PROCESS)
    return count if predictor.device.type == "cuda" and count > 1 else 0


def _prepared_images(
    predictor: Predictor,
    pages: Sequence[Page],
    words: WordSource | None,
    options: Options,
    ahead: int,
    keeps_images: bool,
    problems: dict[int, InputError],
) -> Iterator[PreparedImage]:
    # A page waits for its OCR far longer than for the model, so every core gets one.
    ahead = max(ahead, usable_cpus()) if words else ahead

    def prepare(page: Page) -> PreparedImage | InputError:
        kept_bytes = _KEPT_BYTES // ahead if page.dpi or keeps_images else 0  # a PDF's page is slow to draw
        image = predictor.try_page(page, words, options.threshold, kept_bytes)
        if words and isinstance(image, PreparedImage) and not image.given:
            return InputError(f"{page}: {predictor.why_no_words}")
        return image

    for page, image in zip(pages, map_ahead(prepare, pages, ahead), strict=True):
        if isinstance(image, InputError):
            logger.warning("%s", image)
            problems[page.id] = image
        else:
            yield image
