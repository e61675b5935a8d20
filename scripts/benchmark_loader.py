"""Times the training loader alone, on generated images, and shows whether its memory stays flat.

python scripts/benchmark_loader.py [--workers N] [--cache-gigabytes 0]
"""

import multiprocessing
import os
import tempfile
import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import click
import cv2
import numpy as np
import torch

from unet.data.cache import SampleCache
from unet.data.loader import TrainingLoader, plan_workers
from unet.data.plan import plan_data
from unet.data.records import Boxes, Dataset, Record
from unet.settings import Config, Data

ROUNDS = 3


@dataclass(frozen=True)
class Workload:
    size: tuple[int, int]
    images: int
    boxes: int
    text: str
    settings: Data


WORKLOADS = {
    "photos": Workload((512, 512), 64, 50, "", Data(image_size=512, batch_size=16)),
    "pages": Workload((1024, 768), 32, 200, "Total 12.50", Data(image_size=1024, batch_size=2)),
    "crops": Workload((4000, 4000), 4, 200, "", Data(image_size=512, batch_size=8, crop_scale=1)),
}


@dataclass(frozen=True)
class BoxMask:
    boxes: Boxes

    def render(self, height: int, width: int) -> np.ndarray:
        mask = np.zeros((height, width), np.uint8)
        for (left, top, right, bottom), label in zip(self.boxes.corners.astype(int), self.boxes.labels, strict=True):
            mask[top:bottom, left:right] = label + 1
        return mask


def make_record(workload: Workload, path: Path, rng: np.random.Generator) -> Record:
    height, width = workload.size
    cv2.imwrite(str(path), cv2.resize(rng.integers(0, 256, (height // 8, width // 8, 3), np.uint8), (width, height)))
    starts = rng.uniform(0, (width - 112, height - 42), (workload.boxes, 2))
    corners = np.hstack([starts, starts + rng.uniform(12, (112, 42), starts.shape)])
    boxes = Boxes.of(corners, rng.integers(0, 8, workload.boxes), [workload.text] * workload.boxes)
    return Record(path.name, path, height, width, 3, 8, path.name, boxes, mask=BoxMask(boxes))


def private_megabytes() -> float:
    """Of this process and its workers, without the cache and the ring. Linux only."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    reports = [Path(f"/proc/{pid}/smaps_rollup") for pid in pids]
    lines = [line for report in reports if report.exists() for line in report.read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon")) / 1024


def measure(name: str, folder: Path, device: torch.device, workers: int, gigabytes: float, seconds: float) -> None:
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    records = [make_record(workload, folder / f"{name}{index}.jpg", rng) for index in range(workload.images)]
    plan = plan_data(Dataset("generated", {"train": records}, (), (), ()), Config(data=workload.settings), True)
    cache = SampleCache(records, plan.preprocessing, folder, gigabytes)
    with TrainingLoader(records, cache, plan, seed=0, device=device, workers=workers, with_masks=True) as loader:
        stream = loader.batches(0)
        for _ in islice(stream, 32 * (workers + 1)):  # past what the workers had ready
            pass
        for _ in range(ROUNDS):
            start, cpu_start, samples = time.perf_counter(), time.process_time(), 0
            while time.perf_counter() - start < seconds / ROUNDS:
                samples += sum(len(ids) for ids, _ in islice(stream, 16))
            click.echo(
                f"{name:7} {samples / (time.perf_counter() - start):7.0f} images/s  "
                f"{1000 * (time.process_time() - cpu_start) / samples:5.2f} ms of this process's CPU an image  "
                f"{private_megabytes():6.0f} MB"
            )


@click.command(help=__doc__)
@click.option("--workload", "names", type=click.Choice(list(WORKLOADS)), multiple=True, default=list(WORKLOADS))
@click.option("--workers", type=click.IntRange(0), help="Planned by default.")
@click.option("--cache-gigabytes", default=4.0, show_default=True, help="0 streams every image.")
@click.option("--seconds", default=6.0, show_default=True, help="For each workload.")
def main(names: tuple[str, ...], workers: int | None, cache_gigabytes: float, seconds: float) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    workers = plan_workers(device) if workers is None else workers
    click.echo(f"{device}, {workers} workers, OpenCV {cv2.__version__}")
    cv2.setNumThreads(0)  # as in a worker
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            measure(name, Path(folder), device, workers, cache_gigabytes, seconds)


if __name__ == "__main__":
    main()
