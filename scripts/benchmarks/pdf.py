"""Memory over a long scanned PDF, and the time per page of joint-unet beside Tesseract's. Linux only.

RUN is a model trained on words, such as what `python -m scripts.benchmarks.fields --keep DIR` leaves in DIR/run.
"""

import math
import resource
import tempfile
import time
from itertools import batched
from pathlib import Path

import click

from scripts.generators.invoice_pdfs import scanned, write_pdf
from unet.data.demo.layout import make_page
from unet.documents.pages import find_pages
from unet.documents.words import PageImage, PageWords
from unet.process import share_cores_with_programs

PARTS = 5


@click.command(help=__doc__)
@click.argument("run")
@click.option("--pages", "count", default=200, type=click.IntRange(1))
@click.option("--dpi", default=200)
@click.option("--overlays/--no-overlays", default=True)
@click.option("--device", default="cpu")
def main(run: str, count: int, dpi: int, overlays: bool, device: str) -> None:
    share_cores_with_programs()  # as the command does
    from unet.inference.predictor import Options
    from unet.workflows.load import load
    from unet.workflows.predict import predict_files

    with tempfile.TemporaryDirectory() as scratch:
        path = write_pdf(Path(scratch, "long.pdf"), (scanned(make_page(3, index), dpi) for index in range(count)))
        predictor, pages, memory = load(run, device), find_pages([path], dpi), dict[int, float]()
        tesseract = predictor.word_source(pages, "tesseract", None)
        assert tesseract is not None

        def read_words(page: PageImage) -> PageWords:
            memory[page.number] = resident_megabytes()
            return tesseract(page)

        before = clocks()
        if problems := predict_files(predictor, pages, Path(scratch, "out"), Options(), overlays, read_words):
            raise problems[0]
        wall, ours, ocr = ((end - start) / count for start, end in zip(before, clocks(), strict=True))
        print(f"{count} scanned pages at {dpi} DPI, {path.stat().st_size / 2**20:.0f} MiB")
    for numbers in batched(range(1, count + 1), math.ceil(count / PARTS)):
        print(f"Pages {numbers[0]} to {numbers[-1]}: at most {max(map(memory.__getitem__, numbers)):.0f} MiB resident")
    print(f"CPU time a page: joint-unet {ours:.3f} s ({ours / (ours + ocr):.0%}), Tesseract {ocr:.3f} s")
    print(f"Elapsed time a page: {wall:.3f} s")


def clocks() -> tuple[float, float, float]:
    """Elapsed seconds, and the CPU seconds of this process and of those that it ran."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time(), children.ru_utime + children.ru_stime


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


if __name__ == "__main__":
    main()
