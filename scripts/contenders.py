"""The trainers that scripts/benchmark.py times."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from loaders import our_loader, usual_batches
from peers import UNetWithBoxes
from torch import Tensor
from workloads import BOX_CLASSES, MASK_CLASSES, Workload

from unet import settings
from unet.loading.batching import box_bucket
from unet.loading.loader import plan_workers
from unet.model.criterion import JointCriterion
from unet.model.network import JointUNet
from unet.process import reuse_freed_memory
from unet.structures.batch import PADDING, Batch
from unet.structures.preprocessing import Preprocessing
from unet.structures.spec import ModelSpec
from unet.training.cuda_graphs import CudaGraphs
from unet.training.distributed import Ranks
from unet.training.guard import REVIEW_INTERVAL, Adjustments, Guard
from unet.training.run_plan import LONG_RUN_DROPOUT
from unet.training.step import StepParts, TrainingStep

FROM_FILES = " from files"
Loss = Callable[..., Tensor]
Runner = Callable[[], object]
Runners = Iterator[tuple[str, Runner]]  # a contender's variants, each with a suffix for its name


def _peer(workload: Workload, device: torch.device, tuned: bool) -> tuple[UNetWithBoxes, Loss, list[Tensor]]:
    """The model, its loss, and a batch for that."""
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = UNetWithBoxes(MASK_CLASSES, BOX_CLASSES, workload.encoder).to(device, memory_format=layout)

    def loss(images: Tensor, masks: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        dtype = torch.bfloat16 if tuned else torch.float16
        with torch.autocast(device.type, dtype, enabled=tuned or device.type == "cuda", cache_enabled=not tuned):
            mask_logits, box_logits = model(images, boxes)
            box_loss = F.cross_entropy(box_logits, labels.flatten(), ignore_index=PADDING)
            return F.cross_entropy(mask_logits, masks) + box_loss

    batch = workload.batch(device, workload.boxes)
    images = (batch.images.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
    return model, loss, [images, batch.masks.long(), batch.boxes, batch.labels]


def usual_loop(workload: Workload, device: torch.device) -> Runners:
    """Eager, with fp16 autocast and a GradScaler on a GPU, and in fp32 on a CPU."""
    model, loss, batch = _peer(workload, device, tuned=False)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")

    def step(tensors: list[Tensor]) -> None:
        optimizer.zero_grad()
        scaler.scale(loss(*tensors)).backward()
        scaler.step(optimizer)
        scaler.update()

    yield "", partial(step, batch)
    with TemporaryDirectory() as folder:
        batches = usual_batches(workload.write(Path(folder)), workload.batch_size, device)
        yield FROM_FILES, lambda: step(next(batches))
        batches.close()


def tuned_peer(workload: Workload, device: torch.device) -> Runners:
    """bf16, channels-last and fused AdamW; on a GPU torch.compile and a CUDA graph, and on a CPU our malloc setting."""
    reuse_freed_memory()
    model, loss, batch = _peer(workload, device, tuned=True)
    on_gpu = device.type == "cuda"
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True, capturable=on_gpu)
    loss = torch.compile(loss, dynamic=False) if on_gpu else loss

    def step() -> None:
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()

    yield "", CudaGraphs().capture(step, ()) if on_gpu else step


def our_guard(
    workload: Workload,
    device: torch.device,
    compiled: bool,
    finder: bool = True,
    level: str = "O1",
    dtype: str | None = None,
) -> Guard:
    torch.backends.cudnn.benchmark = compiled  # as in a run
    reuse_freed_memory()
    names = tuple(map(str, range(BOX_CLASSES)))
    preprocessing = Preprocessing(workload.canvas, workload.canvas)
    spec = ModelSpec(workload.encoder, 4, preprocessing, names[:MASK_CLASSES], names, (), finder, workload.has_text)
    counts = np.ones(BOX_CLASSES, np.int64)
    parts = StepParts(
        JointUNet(spec, colour_jitter=settings.Augmentation().colour, dropout=LONG_RUN_DROPOUT),
        JointCriterion(settings.Criterion(mask_sample_stride=3), counts, counts[:MASK_CLASSES]),
        settings.Optimizer(learning_rate=1e-3, weight_decay=0.05),
        Ranks(device),
        compile=compiled,
    )
    delivery = ("",) * workload.batch_size, workload.batch(device, box_bucket(workload.boxes))
    loader = SimpleNamespace(batches=lambda start: itertools.repeat(delivery), batch_at=lambda step: delivery)
    adjustments = Adjustments(workload.batch_size, workload.batch_size, settings.Precision(level, dtype))
    return Guard(parts, loader, adjustments, recover=False)


def guarded(guard: Guard) -> Runner:
    """Steps as the trainer takes them: with clipping, the weight average, the finite check and its reviews."""
    counter, planned = itertools.count(), (guard.step.graphed, guard.step.compiled)

    def step() -> None:
        index = next(counter)
        guard.run(index, 1.0)
        if (index + 1) % REVIEW_INTERVAL == 0:
            guard.review()
            if (guard.step.graphed, guard.step.compiled) != planned:
                raise RuntimeError("The step fell back to a slower path, so its time would be mislabelled.")

    return step


def unguarded(step: TrainingStep, batch: Batch) -> Runner:
    """The same accumulation, then an update with no finite check, no choice of statistics and no reviews."""
    bare, always = copy.copy(step), torch.tensor(True, device=step.device)
    bare.weights = copy.copy(step.weights)
    bare._check = lambda norm: (always, always)
    bare.weights.keep_statistics = lambda good, processes: None
    bare.weights.publish = bare.weights.pending.zero_
    bare._updater = CudaGraphs().capture(bare._update, ()) if step.graphed else None
    counter = itertools.count()

    def run() -> None:
        step.accumulate(batch, step.totals(batch), next(counter), len(batch.images))
        bare.update(1.0)

    return run


def ours(workload: Workload, device: torch.device, compiled: bool, finder: bool = True) -> Runners:
    guard = our_guard(workload, device, compiled, finder)
    step = guarded(guard)
    yield "", step
    if not finder:
        return
    data = settings.Data(image_size=workload.canvas, batch_size=workload.batch_size)
    with (
        TemporaryDirectory() as folder,
        our_loader(workload.write(Path(folder)), data, Path(folder), device, plan_workers(device)) as guard.loader,
    ):
        guard._batches = None  # the same compiled step goes on, from the real loader
        yield FROM_FILES, step


def guard_cost(workload: Workload, device: torch.device) -> Runners:
    """In turns, so that drift shows."""
    guard = our_guard(workload, device, compiled=False)
    with_guard = guarded(guard)
    yield " on", with_guard
    without = unguarded(guard.step, guard.loader.batch_at(0)[1])
    yield from ((" off", without), (" on again", with_guard), (" off again", without))


def opt_levels(workload: Workload, device: torch.device) -> Runners:
    yield " O0", guarded(our_guard(workload, device, compiled=False, level="O0"))
    for level, dtype in itertools.product(("O1", "O2", "O3"), ("bfloat16", "float16")):
        yield f" {level} {dtype}", guarded(our_guard(workload, device, compiled=False, level=level, dtype=dtype))


CONTENDERS: dict[str, Callable[[Workload, torch.device], Runners]] = {
    "usual": usual_loop,
    "tuned": tuned_peer,
    "ours-graph": partial(ours, compiled=False),
    "ours-compiled": partial(ours, compiled=True),
    "ours-compiled-no-finder": partial(ours, compiled=True, finder=False),
    "ours-graph-no-finder": partial(ours, compiled=False, finder=False),
    "guard": guard_cost,
    "levels": opt_levels,
}
DEFAULT_CONTENDERS = list(CONTENDERS)[:5]
