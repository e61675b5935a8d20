"""The endless stream of training batches."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Self

import torch

from unet.loading.batch_builder import BatchBuilder
from unet.loading.batching import Arrays, Collator
from unet.loading.cache import SampleCache
from unet.loading.data_plan import DataPlan
from unet.loading.order import Order
from unet.loading.transfer import stream_to_device, to_device
from unet.loading.workers import WorkerPool
from unet.parallel import usable_cpus
from unet.structures.batch import Batch
from unet.structures.records import Record

Step = tuple[tuple[str, ...], Batch]  # sample ids, and the batch on the device

MAX_WORKERS = 12
CPUS_PER_CPU_WORKER = 16


def plan_workers(device: torch.device | str, processes_on_machine: int = 1) -> int:
    cpus = usable_cpus() // processes_on_machine
    if torch.device(device).type == "cpu":
        return cpus // CPUS_PER_CPU_WORKER  # there the model needs the cores far more than the loader does
    return max(1, min(MAX_WORKERS, cpus - 1))


class TrainingLoader:
    """One item is one optimizer step of this rank. What it holds depends on the seed, the step and the rank alone."""

    def __init__(
        self,
        records: Sequence[Record],
        cache: SampleCache,
        plan: DataPlan,
        collator: Collator,
        *,
        seed: int,
        device: torch.device | str,
        workers: int,
        accumulate: int = 1,
        rank: int = 0,
        world_size: int = 1,
        pseudo_labelled: Sequence[Record] = (),
    ) -> None:
        self._device, self._workers = torch.device(device), workers
        step_size = plan.batch_size * accumulate
        order = Order(seed, len(records), step_size, plan.crops_per_visit, rank, world_size, len(pseudo_labelled))
        records = [*records, *pseudo_labelled]
        self._builder = BatchBuilder(records, cache, plan, order, collator, few_shapes=self._device.type != "cpu")
        self._pool: WorkerPool | None = None
        self._waiting_at: int | None = None
        self.steps_per_epoch = order.steps_per_epoch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._waiting_at = None
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def start(self, step: int) -> None:
        """Workers start on the batches from `step` on, and any earlier ones stop."""
        self.close()
        if self._workers:
            self._pool = WorkerPool(self._builder, self._workers, step)
        self._waiting_at = step

    def batches(self, start_step: int) -> Iterator[Step]:
        """It calls `start`, unless that has just been done."""
        if self._waiting_at != start_step:
            self.start(start_step)
        self._waiting_at = None
        source: Iterable[Arrays] = self._pool or self._built_here(start_step)
        ids = map(self._builder.ids, count(start_step))
        return zip(ids, stream_to_device(source, self._device), strict=True)

    def batch_at(self, step: int) -> Step:
        """The same item that `batches` gives at `step`, built in this process."""
        (arrays,) = self._builder.build(range(step, step + 1))
        return self._builder.ids(step), to_device(arrays, self._device)

    def _built_here(self, step: int) -> Iterator[Arrays]:
        while True:
            steps = self._builder.order.bundle(step)
            yield from self._builder.build(steps)
            step = steps.stop
