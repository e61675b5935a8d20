"""`unet predict`."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import click

from unet.cli.common import Command, device_options
from unet.errors import InputError
from unet.inference.layout import PREDICTED, refuse_existing, refuse_inputs

logger = logging.getLogger(__name__)


class _Probability(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number from 0 to 1.", param, ctx) if math.isnan(number) else number


@click.command(cls=Command)
@click.argument("run")
@click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="INPUT...")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the results go.")
@click.option("--boxes", type=click.Path(path_type=Path), help="Classify these COCO or FUNSD boxes, not found ones.")
@click.option("--threshold", type=_Probability(0, 1), help="The lowest score to keep. Default: the best on validation.")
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
    threshold: float | None,
    min_confidence: float,
    min_area: int,
    probabilities: bool,
    overlays: bool,
    overwrite: bool,
    device: str | None,
    batch_size: int | None,
) -> None:
    """Write the masks, boxes and overlays of each INPUT, an image or a folder of images."""
    from unet.data.problems import counted
    from unet.inference.given_boxes import with_given_boxes
    from unet.inference.pages import find_pages

    out, boxes = out.expanduser().resolve(), boxes and boxes.expanduser()
    pages, problems = find_pages(inputs), list[InputError]()
    total = len(pages)
    refuse_inputs(out, [*(page.path for page in pages), *([boxes] if boxes else [])])
    if not overwrite:
        refuse_existing(out / name for name in PREDICTED)
    if boxes:
        pages, problems = with_given_boxes(pages, boxes)
    for problem in problems:
        logger.warning("%s", problem)

    from unet.inference.files import predict_files
    from unet.inference.predictor import Options, load

    predictor, start = load(run, device), time.perf_counter()
    predictor.batch_size = batch_size or predictor.batch_size
    problems += predict_files(
        predictor, pages, out, Options(threshold, probabilities, min_confidence, min_area), overlays
    )
    done = counted(total - len(problems), "image")
    click.echo(f"Wrote the results of {done} to {out} in {time.perf_counter() - start:.1f} s.")
    if problems:
        raise InputError(f"{len(problems)} of {counted(total, 'image')} failed, for the reasons above.")
