"""Times our training beside the usual loop and the tuned peer, in one run: the step alone, and from files.

    python -m scripts.benchmarks.step [--workload pages] [--contender ours-graph] [--device cpu] [--json FILE]

Each contender has a process of its own. They let cuDNN choose its kernels in turn, compile side by side, and are timed
in turn. That takes minutes, so each figure goes to standard error, and to a new line of --json, as soon as it is known.

"Ready" is the time from building a contender to the end of its first step, without imports. It depends on what the
compiler has cached, and is too long where others get ready at the same time.
"""

import gc
import json
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from threading import Barrier
from typing import Any

import click
import torch

from scripts.benchmarks.contenders import CONTENDERS, DEFAULT_CONTENDERS, FROM_FILES, SEARCHING, Runner
from scripts.generators.workloads import WORKLOADS
from unet.devices import pick_device
from unet.reporting.environment import environment_report
from unet.training.warm_up import warming_up

ROUNDS = 5
Row = dict[str, Any]


def images_per_second(run: Runner, batch_size: int, device: torch.device, steps: int) -> float:
    def timed() -> float:
        started = time.perf_counter()
        for _ in range(steps):
            run()
        wait_for(device)
        return time.perf_counter() - started

    timed()
    gc.collect()
    torch.cuda.empty_cache()  # of what warming up and earlier variants left
    return batch_size * steps / statistics.median(timed() for _ in range(ROUNDS))


def measure(
    name: str,
    workload: str,
    device: torch.device,
    steps: int,
    ready: Barrier,
    turn: AbstractContextManager[object],
    json_path: Path | None = None,
) -> list[Row]:
    """With no `steps`, it only gets ready."""
    multiprocessing.set_start_method(None, force=True)  # loaders start their workers as they would in a script
    try:
        if ready.parties > 1 and steps and device.type == "cuda" and name in SEARCHING:
            choose_kernels(name, workload, device, turn)
        started = time.perf_counter()
        runners = CONTENDERS[name](WORKLOADS[workload], device)
        variant, run = next(runners)
        run()
        wait_for(device)
        seconds = time.perf_counter() - started
        click.echo(f"{workload}, {name}: ready in {seconds:.1f} s", err=True)
    finally:
        ready.wait()
    first, rows = {"workload": workload, "contender": name, "ready_seconds": seconds}, []
    if not steps:
        append(first, json_path)
        return rows
    with turn:
        while run:
            speed = images_per_second(run, WORKLOADS[workload].batch_size, device, steps)
            row = {"workload": workload, "contender": name + variant, "images_per_second": speed} | held_gib(device)
            rows.append(row if rows else first | row)
            append(rows[-1], json_path)
            click.echo(f"{workload}, {name}{variant}: {speed:.1f} images/s", err=True)
            del run
            variant, run = next(runners, ("", None))
    return rows


def choose_kernels(name: str, workload: str, device: torch.device, turn: AbstractContextManager[object]) -> None:
    """cuDNN times its kernels once for each shape, and chooses badly while other processes use the GPU."""
    with warming_up(device):
        import_module("torch._inductor.compile_fx")  # or the others would wait for that too
    with turn, torch.compiler.set_stance("force_eager"):
        next(CONTENDERS[name](WORKLOADS[workload], device))[1]()
        wait_for(device)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def append(row: Row, path: Path | None) -> None:
    """In one write, so that processes can share the file."""
    if path:
        with path.open("a") as file:
            file.write(json.dumps(row) + "\n")


def held_gib(device: torch.device) -> Row:
    """The GPU memory that the steady state holds, graphs included."""
    return {"gib": torch.cuda.memory_reserved() / 2**30} if device.type == "cuda" else {}


def print_table(rows: list[Row]) -> None:
    speeds = {(row["workload"], row["contender"]): row["images_per_second"] for row in rows}
    click.echo(f"{'workload':<16}{'contender':<34}{'images/s':>10}{'x usual':>9}{'x tuned':>9}{'GiB':>7}{'ready s':>9}")
    for row, ((workload, name), speed) in zip(rows, speeds.items(), strict=True):
        usual = f"usual{FROM_FILES}" if name.endswith(FROM_FILES) else "usual"
        ratios = (speed / speeds.get((workload, peer), float("nan")) for peer in (usual, "tuned"))
        columns = "".join(f"{ratio:>9.2f}" for ratio in ratios)
        gib, seconds = (row.get(key, float("nan")) for key in ("gib", "ready_seconds"))
        click.echo(f"{workload:<16}{name:<34}{speed:>10.1f}{columns}{gib:>7.2f}{seconds:>9.1f}")


@click.command(help=__doc__)
@click.option("--workload", "workloads", multiple=True, type=click.Choice(list(WORKLOADS)), default=["pages", "photos"])
@click.option("--contender", "contenders", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option("--device", "device_name")
@click.option("--steps", default=32, type=click.IntRange(0), help="In a timed round. 0 only fills the compile cache.")
@click.option("--json", "json_path", type=click.Path(dir_okay=False, path_type=Path), help="Gets a JSON object a line.")
def main(
    workloads: list[str], contenders: list[str], device_name: str | None, steps: int, json_path: Path | None
) -> None:
    device = pick_device(device_name)
    click.echo("\n".join(environment_report()))
    if json_path:
        json_path.touch()  # fails now rather than after compiling
    cases = [(name, workload) for workload in workloads for name in contenders or DEFAULT_CONTENDERS]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        ready, turn = manager.Barrier(len(cases)), manager.Lock()
        jobs = [pool.submit(measure, *case, device, steps, ready, turn, json_path) for case in cases]
        rows = [row for job in jobs if not job.exception() for row in job.result()]
    print_table(rows)
    for job in jobs:
        job.result()  # a failed contender fails the run, after the others have been reported


if __name__ == "__main__":
    main()
