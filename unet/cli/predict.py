"""`unet predict`."""

import math
import time
from pathlib import Path
from typing import Any

import click

from unet.cli.common import Command, device_options
from unet.errors import InputError
from unet.workflows.results.result_folder import refuse_inputs


class _Probability(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number from 0 to 1.", param, ctx) if math.isnan(number) else number


@click.command(cls=Command)
@click.argument("run")
@click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="INPUT...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the results go.")
@click.option("--boxes", type=click.Path(path_type=Path), help="Classify these COCO or FUNSD boxes, not found ones.")
@click.option("--boxes-are", type=click.Choice(["words", "entities"]), help="What a COCO file's boxes are.")
@click.option(
    "--ocr", metavar="tesseract|pdf|auto|none|TSV", help="Where words come from. Default: a PDF's text layer."
)
@click.option("--ocr-language", metavar="NAME", help="Tesseract's, such as deu+eng. Default: the run's.")
@click.option("--dpi", type=int, help="The resolution of PDF pages. Default: 200.")
@click.option(
    "--threshold",
    type=_Probability(0, 1),
    help="The lowest score to keep. Default: the best on validation. 0 also lists runner-up classes, for AP.",
)
@click.option("--min-confidence", type=_Probability(0, 1), default=0.0, help="Drop less probable mask regions.")
@click.option("--min-area", type=click.IntRange(0), default=0, help="Drop mask regions with fewer pixels.")
@click.option("--probabilities", is_flag=True, help="Also write each mask class's probabilities.")
@click.option("--overlays/--no-overlays", default=True, help="Draw the results on the images.")
@click.option("--overwrite", is_flag=True, help="Replace earlier results in DIR.")
@device_options
def predict(
    run: str,
    inputs: tuple[Path, ...],
    out: Path,
    boxes: Path | None,
    boxes_are: str | None,
    ocr: str | None,
    ocr_language: str | None,
    dpi: int | None,
    threshold: float | None,
    min_confidence: float,
    min_area: int,
    probabilities: bool,
    overlays: bool,
    overwrite: bool,
    device: str | None,
    batch_size: int | None,
) -> None:
    """Write the masks, boxes, overlays and fields of each INPUT: an image, a PDF or a folder of them."""
    from unet.documents.pages import find_pages
    from unet.documents.pdf import DEFAULT_DPI
    from unet.errors import counted
    from unet.inference.given_boxes import with_given_boxes
    from unet.process import share_cores_with_programs

    if boxes and ocr is not None:
        raise InputError("--boxes and --ocr both give the boxes to classify. Pass one of them.")
    if boxes_are and not boxes:
        raise InputError("--boxes-are describes the boxes of --boxes. Pass that too, or neither.")
    out, boxes = out.expanduser().resolve(), boxes and boxes.expanduser()
    pages = find_pages(inputs, DEFAULT_DPI if dpi is None else dpi)
    refuse_inputs(out, [*dict.fromkeys(page.path for page in pages), *([boxes] if boxes else [])])
    if ocr:
        share_cores_with_programs()

    from unet.inference.predictor import Options
    from unet.workflows.load import load
    from unet.workflows.predict import predict_files

    predictor, start = load(run, device), time.perf_counter()
    predictor.batch_size = batch_size or predictor.batch_size
    if boxes:
        pages = with_given_boxes(pages, boxes, predictor.spec.text_unit, boxes_are)
    words = None if boxes else predictor.word_source(pages, ocr, ocr_language)
    options = Options(threshold, probabilities, min_confidence, min_area)
    problems = predict_files(predictor, pages, out, options, overlays, words, overwrite)
    noun = "page" if any(page.dpi or page.count > 1 for page in pages) else "image"
    done = counted(len(pages) - len(problems), noun)
    click.echo(f"Wrote the results of {done} to {out} in {time.perf_counter() - start:.1f} s.")
    if problems:
        raise InputError(f"{len(problems)} of {counted(len(pages), noun)} failed, for the reasons above.")
