"""Times `unet check`, which reads a dataset as training does, on generated COCO sets and on any sets named.

    python -m scripts.benchmarks.data data/carparts

The generated images are tiny, so their figures are the cost of indexing and checking, not of decoding photos.
Each figure is a whole process, start-up included. Needs Linux or macOS.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import cv2
import numpy as np

SIDE = 32
BOXES_PER_IMAGE = 10
CLASSES = 20


def write_dataset(folder: Path, count: int) -> None:
    """Different images, so that none are grouped as copies. The JSON is streamed to keep this process small."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    for index in range(count):
        pixels = rng.integers(0, 256, (SIDE, SIDE), np.uint8)
        (folder / "images" / f"{index}.png").write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    with (folder / "annotations.json").open("w", encoding="utf-8") as file:
        file.write(f'{{"categories": {json.dumps(categories)}, "images": [')
        for index in range(count):
            image = {"id": index, "file_name": f"{index}.png", "height": SIDE, "width": SIDE}
            file.write("," * bool(index) + json.dumps(image))
        file.write('], "annotations": [')
        for index in range(count):
            file.write("," * bool(index) + json.dumps(annotations(index, rng))[1:-1])
        file.write("]}")


def annotations(image: int, rng: np.random.Generator) -> list[dict[str, object]]:
    boxes = rng.uniform(2, SIDE / 2, (BOXES_PER_IMAGE, 4)).round(2).tolist()
    return [
        {"id": number, "image_id": image, "category_id": number % CLASSES, "bbox": box, "area": 1.0, "iscrowd": 0}
        for number, box in enumerate(boxes, image * BOXES_PER_IMAGE)
    ]


def measure(name: str, path: Path) -> None:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "unet", "check", "--json", path], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise click.ClickException(f"unet check failed on {path}")
        output.seek(0)
        report = json.load(output)
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    click.echo(
        f"{name:<12}{report['images']:>10,}{report['boxes']:>12,}"
        f"{seconds:>10.1f}{usage.ru_utime + usage.ru_stime:>10.1f}{mebibytes:>10,.0f}"
    )


@click.command(help=__doc__)
@click.argument("datasets", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--images", "counts", type=int, multiple=True, default=(10_000, 100_000), show_default=True)
def main(datasets: tuple[Path, ...], counts: tuple[int, ...]) -> None:
    click.echo(f"{'Dataset':<12}{'Images':>10}{'Boxes':>12}{'Seconds':>10}{'CPU s':>10}{'Peak MiB':>10}")
    for path in datasets:
        measure(path.name, path)
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_dataset(Path(folder) / "generated", count)
            measure("generated", Path(folder) / "generated")


if __name__ == "__main__":
    main()
