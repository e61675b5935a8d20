"""Times prediction: files to files, the Python calls, a cold start and, with --peers, two models that do its job.

python -m scripts.benchmarks.predict RUN PHOTOS --count 10000 --device cuda
python -m scripts.benchmarks.predict RUN PHOTOS --count 40 --device cpu --peers
"""

import os
import shutil
import statistics
import tempfile
import time
import timeit
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import click
import cv2
import numpy as np
import torch

import unet
from scripts.benchmarks import commands
from scripts.peers.models import build_faster_rcnn, build_unet_peer
from unet.documents.pages import Page, find_pages
from unet.imaging.canvas import pad, padding_value, resize_image, scale_image
from unet.inference.options import Options
from unet.inference.predictor import Predictor
from unet.structures.preprocessing import canvas_for
from unet.structures.spec import ModelSpec
from unet.workflows.predict import predict_files

_MOST_ARRAYS = 64  # in memory; they are repeated
_MOST_CALLS = 200


@click.command(help=__doc__)
@click.argument("run")
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=2000, help="The photos are repeated up to this many.")
@click.option("--size", default=512, help="The longest side that the photos are saved at.")
@click.option("--device")
@click.option("--batch-size", type=int)
@click.option("--peers", is_flag=True, help="Also time the U-Net peer and Faster R-CNN, on the CPU.")
def main(
    run: str, photos: Path, count: int, size: int, device: str | None, batch_size: int | None, peers: bool
) -> None:
    predictor = unet.load(run, device)
    predictor.batch_size = batch_size or predictor.batch_size
    name = torch.cuda.get_device_name(predictor.device) if predictor.device.type == "cuda" else predictor.device
    print(f"{count} photos of {size} px on {name}, canvas {predictor.spec.preprocessing.canvas}, ", end="")
    print(f"batch {predictor.batch_size}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        pages = repeat_photos(photos, Path(scratch, "photos"), count, size)

        def ours(pages: list[Page], overlays: bool = False) -> None:
            assert not predict_files(predictor, pages, Path(tempfile.mkdtemp(dir=scratch)), Options(), overlays)

        first = pages[: 2 * predictor.batch_size + count % predictor.batch_size]  # meets each size of batch
        deque(predictor.predict_many(page.path for page in first), maxlen=0)
        ours(pages[:1])
        speed = report("files to files, without overlays", count, lambda: ours(pages))
        report("files to files, with overlays", count, lambda: ours(pages, overlays=True))
        time_python_calls(predictor, pages)
        arguments = run, pages[0].path, "--out", tempfile.mkdtemp(dir=scratch), "--device", predictor.device
        cold = commands.run_unet("predict", *arguments, quiet=True)
        print(f"from the command to the first answer: {cold.seconds:.2f} s")
        if peers:
            both = peer_models(predictor.spec)
            both(pages[0])
            peer_speed = report("U-Net peer, then Faster R-CNN, writing nothing", count, lambda: list(map(both, pages)))
            print(f"predict is {speed / peer_speed:.2f} times as fast as the peers")


def time_python_calls(predictor: Predictor, pages: list[Page]) -> None:
    arrays = [page.load() for page in pages[:_MOST_ARRAYS]]
    inputs = {"paths": [page.path for page in pages], "arrays": list(islice(cycle(arrays), len(pages)))}
    for name, images in inputs.items():
        report(f"predict_many on {name}", len(pages), partial(deque, predictor.predict_many(images), maxlen=0))
    predictor.predict(arrays[0])
    calls = [timeit.timeit(partial(predictor.predict, each), number=1) for each in inputs["arrays"][:_MOST_CALLS]]
    print(f"one predict call on an array: {statistics.median(calls) * 1000:.2f} ms, the median of {len(calls)}")


def repeat_photos(photos: Path, folder: Path, count: int, size: int) -> list[Page]:
    folder.mkdir()
    originals = find_pages([photos])[:count]
    for index, page in zip(range(count), cycle(originals)):
        if index >= len(originals):
            shutil.copy(folder / f"{index % len(originals):06}.jpg", folder / f"{index:06}.jpg")
            continue
        image = page.load()
        height, width = (round(side * size / max(image.shape[:2])) for side in image.shape[:2])
        cv2.imwrite(str(folder / f"{index:06}.jpg"), scale_image(image, (height, width))[..., ::-1])
    return find_pages([folder])


def peer_models(spec: ModelSpec) -> Callable[[Page], object]:
    """Untrained, at the size that our model sees, and in the memory layout that is fastest on a CPU."""
    preprocessing = spec.preprocessing
    segmenter = build_unet_peer(len(spec.mask_classes) or 2).eval().to(memory_format=torch.channels_last)
    detector = build_faster_rcnn(len(spec.box_classes) or 1, max(preprocessing.fit or preprocessing.canvas))
    detector = detector.eval().to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def both(page: Page) -> object:
        image = resize_image(page.load(), preprocessing)
        padded = pad(image, canvas_for(*image.shape[:2]), padding_value(preprocessing))
        tensor = torch.from_numpy(np.float32(padded / 255))[None].permute(0, 3, 1, 2)
        return segmenter(tensor).max(1).indices.byte(), detector([tensor[0]])

    return both


def report(name: str, images: int, work: Callable[[], object]) -> float:
    """The CPU times show what holds it up: the thread that drives the model, all threads, or the worker processes."""
    start = _clocks()
    work()
    seconds, *cpu = _clocks() - start
    thread, process, workers = (1000 * each / images for each in cpu)
    print(f"{name}: {seconds:.2f} s, {images / seconds:.1f} images/s", end="; ")
    print(f"CPU ms an image: {thread:.2f} in this thread, {process:.2f} in all, {workers:.2f} in workers", flush=True)
    return float(images / seconds)


def _clocks() -> np.ndarray:
    workers = os.times().children_user + os.times().children_system
    return np.array([time.perf_counter(), time.thread_time(), time.process_time(), workers])


if __name__ == "__main__":
    main()
