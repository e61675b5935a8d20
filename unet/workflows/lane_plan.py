"""How many lanes share the pages of a prediction, and whether they are processes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from unet.documents.pages import Page
from unet.errors import InputError
from unet.inference.lanes import WRITING_BYTES
from unet.inference.pipeline import Pipeline
from unet.logs import silenced
from unet.parallel import MOST_THREADS, usable_cpus, worker_context

_IMAGES_WORTH_A_PROCESS = 250
_IMAGES_A_PDF_PAGE = 20  # in the time that they take
_LEAST_PROCESSES = 4
_LEAST_THREADS = 3  # one decodes and one writes while the model has the third's images
_MEMORY = 2**33  # bytes, for all the processes
# What each holds beside its image: a batch's pixels and outputs, an OCR's model, and if it is spawned, the libraries.
_BATCH_BYTES, _OCR_BYTES, _SPAWNED_BYTES = 3 * 2**27, 2**29, 2**29
_SAMPLED_PAGES = 3


class Lanes(NamedTuple):
    number: int
    are_processes: bool


def plan_lanes(pipeline: Pipeline, pages: Sequence[Page], overlays: bool, words: bool, probabilities: bool) -> Lanes:
    """Threads would hold the GIL while a GPU waits for its next kernel. But a GPU's process forks slowly."""
    effort = 1 + overlays + pipeline.outlines_objects  # each of the two about doubles the plain work
    images = effort * sum(_IMAGES_A_PDF_PAGE if page.dpi else 1 for page in pages)
    processes = min(usable_cpus(), images // _IMAGES_WORTH_A_PROCESS)
    if pipeline.device.type == "cuda" and processes >= _LEAST_PROCESSES and not probabilities:  # too large to send
        spawns = worker_context().get_start_method() != "fork"
        each = _BATCH_BYTES + _OCR_BYTES * words + _SPAWNED_BYTES * spawns + WRITING_BYTES * _most_pixels(pages)
        if (processes := min(processes, _MEMORY // each)) >= _LEAST_PROCESSES:
            return Lanes(processes, are_processes=True)
    return Lanes(max(min(usable_cpus(), MOST_THREADS), _LEAST_THREADS), are_processes=False)


def _most_pixels(pages: Sequence[Page]) -> int:
    """Of a few pages. Whatever is wrong with them is reported in their turn."""
    most = 0
    for page in pages[:: math.ceil(len(pages) / _SAMPLED_PAGES)]:
        with suppress(InputError), silenced():
            most = max(most, math.prod(page.load().shape[:2]))
    return most
