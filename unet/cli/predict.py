"""`unet predict`."""

import math
import time
from pathlib import Path

import click

from unet.cli.common import Command, device_options, object_options
from unet.errors import InputError, counted
from unet.process import lasting_imports, share_cores_with_programs


@click.command(cls=Command)
@click.argument("run")
@click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="INPUT...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the results go.")
@click.option(
    "--for",
    "tool",
    type=click.Choice(["cvat", "label-studio", "labelme"], case_sensitive=False),
    help="Write pre-labels for this tool, least sure images first, in place of the usual results.",
)
@click.option("--boxes", type=click.Path(path_type=Path), help="Classify these COCO or FUNSD boxes, not found ones.")
@click.option("--boxes-are", type=click.Choice(["words", "entities"]), help="What a COCO file's boxes are.")
@click.option(
    "--ocr",
    metavar="SOURCE",
    help="Where words come from: rapidocr, tesseract, pdf, auto, none, or files of TSV, hOCR, ALTO or Textract. "
    "Default: a PDF's text layer, else the run's OCR.",
)
@click.option("--ocr-language", metavar="NAME", help="Tesseract's, such as deu+eng. Default: the run's.")
@click.option("--dpi", type=int, help="The resolution of PDF pages. Default: 200.")
@click.option("--tile-scale", type=float, metavar="S", help="Scale images by S and cut them into tiles.")
@object_options
@click.option(
    "--pixel-size",
    type=click.FloatRange(0, 1e12, min_open=True),
    default=1.0,
    help="The side of a pixel, in the unit that objects.csv should use.",
)
@click.option("--probabilities", is_flag=True, help="Also write each mask class's probabilities.")
@click.option("--overlays/--no-overlays", default=True, help="Draw the results on the images.")
@click.option("--overwrite", is_flag=True, help="Replace earlier results in DIR.")
@device_options
def predict(
    run: str,
    inputs: tuple[Path, ...],
    out: Path,
    tool: str | None,
    boxes: Path | None,
    boxes_are: str | None,
    ocr: str | None,
    ocr_language: str | None,
    dpi: int | None,
    tile_scale: float | None,
    threshold: float | None,
    min_confidence: float,
    min_area: int,
    pixel_size: float,
    probabilities: bool,
    overlays: bool,
    overwrite: bool,
    device: str | None,
    batch_size: int | None,
) -> None:
    """Write the masks, objects, overlays and fields of each INPUT: an image, a PDF or a folder of them."""
    with lasting_imports():
        from unet.documents.pages import find_pages
        from unet.documents.pdf import DEFAULT_DPI
        from unet.inference.given_boxes import with_given_boxes
        from unet.workflows.results.result_folder import refuse_inputs

    if boxes and ocr is not None:
        raise InputError("--boxes and --ocr both give the boxes to classify. Pass one of them.")
    if math.isnan(pixel_size):
        raise InputError("--pixel-size must be a number above 0.")
    if boxes_are and not boxes:
        raise InputError("--boxes-are describes the boxes of --boxes. Pass that too, or neither.")
    if tool and probabilities:
        raise InputError("--for writes pre-labels alone. Pass it or --probabilities.")
    out, boxes = out.expanduser().resolve(), boxes and boxes.expanduser()
    pages = find_pages(inputs, DEFAULT_DPI if dpi is None else dpi)
    refuse_inputs(out, [*dict.fromkeys(page.path for page in pages), *([boxes] if boxes else [])], bool(tool))
    if ocr or any(page.dpi for page in pages):
        share_cores_with_programs()

    with lasting_imports():
        from unet.inference.options import Options
        from unet.workflows.load import load
        from unet.workflows.predict import predict_files

    predictor, start = load(run, device).tiled(tile_scale), time.perf_counter()
    predictor.batch_size = batch_size or predictor.batch_size
    if boxes:
        pages = with_given_boxes(pages, boxes, predictor.spec.text_unit, boxes_are)
    words = None if boxes else predictor.word_source(pages, ocr, ocr_language)
    options = Options(threshold, probabilities, min_confidence, min_area)
    if tool:
        from unet.workflows.prelabel import next_steps, prelabel_files

        problems = prelabel_files(predictor, pages, out, options, tool, words, overwrite)
    else:
        problems = predict_files(predictor, pages, out, options, overlays, words, overwrite, pixel_size)
    noun = "page" if any(page.dpi or page.count > 1 for page in pages) else "image"
    done = counted(len(pages) - len(problems), noun)
    written = "pre-labels" if tool else "results"
    click.echo(f"Wrote the {written} of {done} to {out} in {time.perf_counter() - start:.1f} s.")
    if tool:
        click.echo(next_steps(tool, out, needs_ocr=predictor.spec.text_unit == "words"))
    if problems:
        raise InputError(f"{len(problems)} of {counted(len(pages), noun)} failed, for the reasons above.")
