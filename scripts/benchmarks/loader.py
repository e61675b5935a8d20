"""Times the training loader alone, on generated images, and shows whether its memory stays flat.

python -m scripts.benchmarks.loader [--workers N] [--cache-gigabytes 0]
"""

import multiprocessing
import os
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import click
import cv2
import torch

from scripts.generators.workloads import WORKLOADS, Workload, training_loader
from unet.loading.loader import plan_workers
from unet.settings import Data

ROUNDS = 3


CASES = {
    "photos": (WORKLOADS["photos"], 64, Data(image_size=512, batch_size=16)),
    "pages": (WORKLOADS["pages"], 32, Data(image_size=1024, batch_size=2)),
    "crops": (Workload(8, (4000, 4000), 200, has_text=False), 4, Data(image_size=512, batch_size=8, crop_scale=1)),
}


def private_megabytes() -> float:
    """Of this process and its workers, without the cache and the ring. Linux only."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    reports = [Path(f"/proc/{pid}/smaps_rollup") for pid in pids]
    lines = [line for report in reports if report.exists() for line in report.read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon")) / 1024


def measure(name: str, folder: Path, device: torch.device, workers: int, gigabytes: float, seconds: float) -> None:
    workload, images, settings = CASES[name]
    records = workload.write(folder, images)
    with training_loader(records, replace(settings, cache_gigabytes=gigabytes), folder, device, workers) as loader:
        stream = loader.batches(0)
        for _ in islice(stream, 32 * (workers + 1)):  # past what the workers had ready
            pass
        for _ in range(ROUNDS):
            start, cpu_start, samples = time.perf_counter(), time.process_time(), 0
            while not samples or time.perf_counter() - start < seconds / ROUNDS:
                samples += sum(len(ids) for ids, _ in islice(stream, 16))
            click.echo(
                f"{name:7} {samples / (time.perf_counter() - start):7.0f} images/s  "
                f"{1000 * (time.process_time() - cpu_start) / samples:5.2f} ms of this process's CPU an image  "
                f"{private_megabytes():6.0f} MB"
            )


@click.command(help=__doc__)
@click.option("--workload", "names", type=click.Choice(list(CASES)), multiple=True, default=list(CASES))
@click.option("--workers", type=click.IntRange(0), help="Planned by default.")
@click.option("--cache-gigabytes", default=4.0, show_default=True, help="0 streams every image.")
@click.option("--seconds", default=6.0, show_default=True, help="For each workload.")
def main(names: tuple[str, ...], workers: int | None, cache_gigabytes: float, seconds: float) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    workers = plan_workers(device) if workers is None else workers
    click.echo(f"{device}, {workers} workers, OpenCV {cv2.__version__}")
    cv2.setNumThreads(0)  # as in a worker
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), device, workers, cache_gigabytes, seconds)


if __name__ == "__main__":
    main()
