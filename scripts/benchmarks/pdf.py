"""Memory over a long scanned PDF, and the time per page of joint-unet beside the OCR's. Linux only.

RUN is a model trained on words, such as what `python -m scripts.benchmarks.fields --keep DIR` leaves in DIR/run.
"""

import math
import resource
import tempfile
import time
from collections.abc import Callable
from itertools import batched
from pathlib import Path

import click

from scripts.generators.invoice_pdfs import scanned, write_pdf
from unet.data.demo.layout import make_page
from unet.documents.ocr import Ocr
from unet.documents.pages import find_pages
from unet.documents.rapid_ocr import RapidOcr
from unet.documents.sources import ENGINES
from unet.documents.tesseract import TESSERACT, Tesseract
from unet.documents.words import PageImage, PageWords, Reading
from unet.process import reuse_freed_memory, share_cores_with_programs
from unet.settings import Data
from unet.structures.records import Pixels

PARTS = 5


@click.command(help=__doc__)
@click.argument("run")
@click.option("--pages", "count", default=200, type=click.IntRange(1))
@click.option("--ocr", "name", default="tesseract", type=click.Choice(ENGINES))
@click.option("--dpi", default=200)
@click.option("--overlays/--no-overlays", default=True)
@click.option("--device", default="cpu")
def main(run: str, count: int, name: str, dpi: int, overlays: bool, device: str) -> None:
    reuse_freed_memory()  # both as the command does
    share_cores_with_programs()
    from unet.inference.options import Options
    from unet.workflows.load import load
    from unet.workflows.predict import predict_files

    in_process: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        path = write_pdf(Path(scratch, "long.pdf"), (scanned(make_page(3, index), dpi) for index in range(count)))
        predictor, pages, memory = load(run, device), find_pages([path], dpi), dict[int, float]()
        engine = Tesseract(Data()) if name == TESSERACT else RapidOcr()
        if isinstance(engine, RapidOcr):  # Tesseract's time is that of its processes
            engine.read = timed(engine.read, in_process)  # type: ignore[method-assign, assignment]

        def read_words(page: PageImage) -> PageWords:
            memory[page.number] = resident_megabytes()
            return Ocr(engine)(page)

        # What happens once in a command, such as importing, is no part of a page's time.
        predict_files(predictor, pages[:1], Path(scratch, "first"), Options(), overlays, read_words)
        in_process.clear()
        before = clocks()
        if problems := predict_files(predictor, pages, Path(scratch, "out"), Options(), overlays, read_words):
            raise problems[0]
        wall, ours, ocr = ((end - start) / count for start, end in zip(before, clocks(), strict=True))
        ours, ocr = ours - sum(in_process) / count, ocr + sum(in_process) / count
        print(f"{count} scanned pages at {dpi} DPI, {path.stat().st_size / 2**20:.0f} MiB")
    for numbers in batched(range(1, count + 1), math.ceil(count / PARTS)):
        print(f"Pages {numbers[0]} to {numbers[-1]}: at most {max(map(memory.__getitem__, numbers)):.0f} MiB resident")
    print(f"CPU time a page: {type(engine).__name__} {ocr:.3f} s, joint-unet {ours:.3f} s ({ours / ocr:.0%} of that)")
    print(f"Elapsed time a page: {wall:.3f} s")


def timed(read: Callable[[Pixels], Reading], seconds: list[float]) -> Callable[[Pixels], Reading]:
    """Adds each call's CPU time to `seconds`."""

    def read_and_time(rgb: Pixels) -> Reading:
        start = time.thread_time()
        reading = read(rgb)
        seconds.append(time.thread_time() - start)
        return reading

    return read_and_time


def clocks() -> tuple[float, float, float]:
    """Elapsed seconds, and the CPU seconds of this process and of those that it ran."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time(), children.ru_utime + children.ru_stime


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


if __name__ == "__main__":
    main()
