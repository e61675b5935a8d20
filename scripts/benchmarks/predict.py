"""Times `unet predict` from files to files, one image from a cold start and, with --peers, two models that do its job.

python -m scripts.benchmarks.predict RUN PHOTOS --count 2000 --device cuda
python -m scripts.benchmarks.predict RUN PHOTOS --count 40 --device cpu --peers
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from itertools import cycle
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
from unet.inference.predictor import Options
from unet.structures.preprocessing import canvas_for
from unet.structures.spec import ModelSpec
from unet.workflows.predict import predict_files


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
        inputs = Path(scratch, "photos")
        pages = repeat_photos(photos, inputs, count, size)

        def ours(pages: list[Page], overlays: bool = False) -> None:
            assert not predict_files(predictor, pages, Path(tempfile.mkdtemp(dir=scratch)), Options(), overlays)

        def command(path: Path, *options: str) -> None:
            arguments = [run, path, "--out", tempfile.mkdtemp(dir=scratch), "--device", predictor.device, *options]
            commands.run_unet("predict", *arguments, quiet=True)

        ours(pages[: 2 * predictor.batch_size])
        speed = report("predict, without overlays", count, lambda: ours(pages))
        report("predict, with overlays", count, lambda: ours(pages, overlays=True))
        report("the whole command, without overlays", count, lambda: command(inputs, "--no-overlays"))
        report("the whole command, one image from a cold start", 1, lambda: command(pages[0].path))
        if peers:
            both = peer_models(predictor.spec)
            both(pages[0])
            peer_speed = report("U-Net peer, then Faster R-CNN, writing nothing", count, lambda: list(map(both, pages)))
            print(f"predict is {speed / peer_speed:.2f} times as fast as the peers")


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
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.2f} s" + f", {images / seconds:.1f} images/s" * (images > 1), flush=True)
    return images / seconds


if __name__ == "__main__":
    main()
