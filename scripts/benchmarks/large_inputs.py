"""Times the commands and the Python calls on large inputs, which it generates from PHOTOS and from invoices.

python -m scripts.benchmarks.large_inputs RUN PHOTOS --words RUN_OF_WORDS --device cuda

RUN finds the objects in PHOTOS. The mosaic holds 2,000 of them if a photo has about eight.
"""

import json
import math
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
import cv2
import numpy as np

import unet
from scripts.benchmarks import commands
from scripts.generators.invoice_pdfs import typeset, write_pdf
from unet.data.demo.layout import make_page
from unet.documents.pages import find_pages
from unet.imaging.canvas import scale_image
from unet.structures.records import Pixels

if TYPE_CHECKING:  # torch would count towards each command's memory
    from unet.inference.predictor import Predictor

_PHOTO = 512  # pixels, which RUN is taken to see its photos at
_IN_MOSAIC = 375
_MOST_PHOTOS = 64


class Case(NamedTuple):
    name: str
    run: str
    arguments: list[object]  # of `unet predict`
    call: Callable[["Predictor"], object]


@click.command(help=__doc__)
@click.argument("run")
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
@click.option("--words", metavar="RUN", help="A model of words, to read the PDF with. Without it, there is no PDF.")
@click.option("--side", default=6000, help="Of the scan and the mosaic.")
@click.option("--objects", default=2000, help="The number of given boxes.")
@click.option("--pages", default=200)
@click.option("--images", default=10_000)
@click.option("--as-data", is_flag=True, help="Also time `check` and `evaluate` on each result, as a dataset.")
@click.option("--device", default="cpu")
def main(
    run: str,
    photos: Path,
    words: str | None,
    side: int,
    objects: int,
    pages: int,
    images: int,
    as_data: bool,
    device: str,
) -> None:
    pictures = [scale_image(page.load(), (_PHOTO, _PHOTO)) for page in find_pages([photos])[:_MOST_PHOTOS]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cases = [*large_images(run, pictures, folder, side, objects), many_images(run, pictures, folder, images)]
        cases += [long_pdf(words, folder, pages)] if words else []
        for number, case in enumerate(cases):
            time_commands(case, folder / f"out-{number}", device, as_data)
        models = {each: unet.load(each, device) for each in {case.run for case in cases}}
        for model in models.values():
            model.predict(pictures[0])
        for case in cases:
            start = time.perf_counter()
            case.call(models[case.run])
            print(f"{case.name}, from Python: {time.perf_counter() - start:.2f} s", flush=True)


def time_commands(case: Case, out: Path, device: str, as_data: bool) -> None:
    def report(name: str, done: commands.Finished, more: str = "") -> None:
        print(f"{case.name}, {name}: {done.seconds:.1f} s{more}, {done.megabytes:,.0f} MiB", flush=True)

    done = commands.run_unet("predict", case.run, *case.arguments, "--out", out, "--device", device, quiet=True)
    boxes = (out / "predictions.json").read_bytes().count(b'"bbox"')
    report("predict", done, f", {done.output.rpartition(' in ')[2].split()[0]} s once loaded, {boxes:,} boxes")
    if as_data:
        report("check", commands.run_unet("check", out, quiet=True))
        scored = "--data", out, "--split", "all", "--device", device, "--out", out.with_suffix(".report")
        report("evaluate", commands.run_unet("evaluate", case.run, *scored, quiet=True))


def large_images(run: str, pictures: list[Pixels], folder: Path, side: int, objects: int) -> Iterator[Case]:
    scan = save(folder / "scan.jpg", scale_image(pictures[0], (side, side)))
    yield Case(f"A scan of {side} px", run, [scan], lambda model: model.predict(scan))

    across, scale = math.ceil(side / _IN_MOSAIC), _PHOTO / _IN_MOSAIC
    small = cycle([scale_image(each, (_IN_MOSAIC, _IN_MOSAIC)) for each in pictures])
    rows = [np.hstack(list(islice(small, across))) for _ in range(across)]
    mosaic = save(folder / "mosaic.jpg", np.vstack(rows)[:side, :side])
    arguments = [mosaic, "--tile-scale", scale]
    yield Case(
        f"A mosaic of {side} px, on tiles", run, arguments, lambda model: model.predict(mosaic, tile_scale=scale)
    )

    rng, listing = np.random.default_rng(0), folder / "boxes.json"
    boxes = np.hstack([rng.uniform(0, 0.95, (objects, 2)), rng.uniform(0.01, 0.05, (objects, 2))]) * side
    annotations = [{"image_id": 1, "bbox": box} for box in boxes.tolist()]
    listing.write_text(json.dumps({"images": [{"id": 1, "file_name": scan.name}], "annotations": annotations}))
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    yield Case(f"{objects:,} given boxes", run, [scan, "--boxes", listing], lambda model: model.predict(scan, corners))


def many_images(run: str, pictures: list[Pixels], folder: Path, count: int) -> Case:
    (folder / "many").mkdir()
    paths = [folder / f"many/{index:06}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        if index < len(pictures):
            save(path, pictures[index])
        else:
            shutil.copyfile(paths[index % len(pictures)], path)
    return Case(f"{count:,} images", run, [folder / "many"], lambda model: deque(model.predict_many(paths), maxlen=0))


def long_pdf(run: str, folder: Path, pages: int) -> Case:
    """With a text layer. scripts.benchmarks.pdf times a scanned one beside its OCR."""
    path = write_pdf(folder / "long.pdf", (typeset(make_page(3, index)) for index in range(pages)))
    return Case(f"A PDF of {pages} pages", run, [path], lambda model: model.read_fields(path))


def save(path: Path, image: Pixels) -> Path:
    cv2.imwrite(str(path), image[..., ::-1])
    return path


if __name__ == "__main__":
    main()
