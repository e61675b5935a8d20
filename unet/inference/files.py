"""From files to files: threads decode and write while the model works."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path

from tqdm import tqdm

from unet.data.machine import usable_cpus
from unet.errors import InputError, RunError
from unet.inference.layout import make_folder
from unet.inference.pages import Page
from unet.inference.predictor import Options, Predictor
from unet.inference.scenes import Scene, scenes_ahead
from unet.inference.threads import map_ahead, one_ahead
from unet.inference.writers import CocoEncoder, CocoWriter, ImageWriter, PageWriter

logger = logging.getLogger(__name__)

_PAGES_WORTH_PROCESSES = 200
_MOST_PROCESSES = 8


def predict_files(
    predictor: Predictor, pages: Sequence[Page], folder: Path, options: Options, overlays: bool = True
) -> list[InputError]:
    """Writes the results of every page that can be read, and returns what is wrong with the others."""
    spec, problems = predictor.spec, list[InputError]()
    if has_given := any(page.given is not None for page in pages):
        predictor.require_classifier()
    with_boxes = spec.finds_boxes or has_given
    if not with_boxes and not spec.mask_classes:
        raise InputError("This model only classifies the boxes that it is given. Name them with --boxes.")
    ahead = scenes_ahead(spec.preprocessing, predictor.batch_size)
    make_folder(folder)
    try:
        with (
            tempfile.TemporaryFile(dir=folder) as spool,
            tqdm(total=len(pages), unit="image", disable=None, leave=False) as bar,
        ):
            images = ImageWriter(folder, spec, overlays, options.probabilities)
            write = PageWriter(images, CocoEncoder(folder, spec, with_boxes), options.min_confidence, options.min_area)
            coco = CocoWriter(folder, write.coco.categories, spool)
            results = predictor.run(one_ahead(predictor.batches(_scenes(predictor, pages, ahead, problems))), options)
            # Probabilities take 2 bytes per class and pixel, so few of them may wait, and none is copied.
            waiting, processes = (3, 0) if options.probabilities else (ahead, _writer_processes(predictor, len(pages)))
            for page, encoded in map_ahead(write, results, waiting, min(processes, waiting)):
                coco.add(page, encoded)
                bar.update()
            coco.finish()
    except OSError as error:
        raise RunError(
            f"Cannot write {error.filename or folder}: {error.strerror or error}. "
            "Free some space or fix the permissions, then run again with --overwrite."
        ) from error
    except BrokenExecutor as error:
        raise RunError("A process that wrote results was killed, probably for memory. Lower --batch-size.") from error
    return problems


def _writer_processes(predictor: Predictor, pages: int) -> int:
    """Writers in threads would hold the GIL while a GPU waits for its next kernel."""
    worthwhile = predictor.device.type == "cuda" and pages >= _PAGES_WORTH_PROCESSES
    return min(usable_cpus() // 2, _MOST_PROCESSES) if worthwhile else 0


def _scenes(predictor: Predictor, pages: Sequence[Page], ahead: int, problems: list[InputError]) -> Iterator[Scene]:
    def prepare(page: Page) -> Scene | InputError:
        try:
            pixels = page.load()
            return predictor.prepare(str(page.path), pixels, page.given, source=(page, pixels.shape[:2]))
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds the pixels

    for scene in map_ahead(prepare, pages, ahead):
        if isinstance(scene, InputError):
            logger.warning("%s", scene)
            problems.append(scene)
        else:
            yield scene
