"""The trainers that the step benchmark times."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scripts.generators.workloads import BOX_CLASSES, MASK_CLASSES, Workload, training_loader
from scripts.peers.loader import usual_batches
from scripts.peers.models import UNetWithBoxes
from unet import settings
from unet.devices import native_half_types
from unet.loading.batching import box_bucket
from unet.loading.loader import Step, plan_workers
from unet.model.criterion import JointCriterion, loss_terms
from unet.model.cuda_graphs import CudaGraphs
from unet.model.network import JointUNet
from unet.process import reuse_freed_memory
from unet.structures.batch import PADDING, Batch
from unet.structures.records import ClassCounts
from unet.tasks import TASKS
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
    is_half = device.type == "cuda" or (tuned and bool(native_half_types(device)))
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = UNetWithBoxes(MASK_CLASSES, BOX_CLASSES, workload.encoder).to(device, memory_format=layout)

    def loss(images: Tensor, masks: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        dtype = torch.bfloat16 if tuned else torch.float16
        with torch.autocast(device.type, dtype, enabled=is_half, cache_enabled=not tuned):
            mask_logits, box_logits = model(images, boxes)
            box_loss = F.cross_entropy(box_logits, labels.flatten(), ignore_index=PADDING)
            return F.cross_entropy(mask_logits, masks) + box_loss

    batch = workload.batch(device, workload.boxes)
    images = (batch.images.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
    return model, loss, [images, batch.targets["masks"].long(), batch.boxes, batch.labels]


def _plain_step(model: nn.Module, loss: Loss, device: torch.device) -> Callable[[list[Tensor]], None]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")

    def step(tensors: list[Tensor]) -> None:
        optimizer.zero_grad()
        scaler.scale(loss(*tensors)).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def usual_loop(workload: Workload, device: torch.device) -> Runners:
    """Eager, with fp16 autocast and a GradScaler on a GPU, and in fp32 on a CPU."""
    model, loss, batch = _peer(workload, device, tuned=False)
    step = _plain_step(model, loss, device)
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

    yield "", CudaGraphs().capture(step, {}) if on_gpu else step


def _our_model(workload: Workload) -> tuple[JointUNet, JointCriterion]:
    colour = settings.Augmentation().colour
    model = JointUNet(workload.spec(), TASKS, colour_jitter=colour, dropout=LONG_RUN_DROPOUT, mask_sample_stride=3)
    counts = ClassCounts(np.ones(BOX_CLASSES, np.int64), np.ones(MASK_CLASSES, np.int64))
    return model, JointCriterion(model, settings.Criterion(mask_sample_stride=3), counts)


def ours_plain(workload: Workload, device: torch.device) -> Runners:
    """Our model and losses in the usual loop, which shows what the architecture gives without the machinery."""
    torch.backends.cudnn.benchmark = True
    on_gpu, batch = device.type == "cuda", workload.batch(device, box_bucket(workload.boxes))
    model, criterion = (part.to(device) for part in _our_model(workload))
    if model.foundation and on_gpu:
        model.foundation.frozen.half()  # autocast does not reach it

    def loss() -> Tensor:
        with torch.autocast(device.type, torch.float16, enabled=on_gpu):
            outputs = model(batch)
        return loss_terms(criterion.sums(outputs.heads, batch), criterion.totals(batch)).sum()

    yield "", partial(_plain_step(model, loss, device), [])


class Feed:
    """Stands in for a loader. It repeats one batch, until `source` is replaced."""

    def __init__(self, batch: Batch) -> None:
        self._delivery = ("",) * len(batch.images), batch
        self.source: Iterator[Step] = itertools.repeat(self._delivery)

    def batches(self, start_step: int) -> Iterator[Step]:
        while True:
            yield next(self.source)

    def batch_at(self, step: int) -> Step:
        return self._delivery


def our_guard(
    workload: Workload,
    device: torch.device,
    compiled: bool,
    level: str = "O1",
    dtype: str | None = None,
) -> Guard:
    reuse_freed_memory()
    parts = StepParts(
        *_our_model(workload),
        settings.Optimizer(learning_rate=1e-3, weight_decay=0.05),
        Ranks(device),
        compile=compiled,
    )
    feed = Feed(workload.batch(device, box_bucket(workload.boxes)))
    adjustments = Adjustments(workload.batch_size, workload.batch_size, settings.Precision(level, dtype))
    return Guard(parts, feed, adjustments, recover=False)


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


def ours(workload: Workload, device: torch.device, compiled: bool, finder: bool = True) -> Runners:
    heads = tuple(head for head in workload.heads if finder or head != "finder")
    guard = our_guard(replace(workload, heads=heads), device, compiled)
    step = guarded(guard)
    yield "", step
    if not finder:
        return
    data = settings.Data(image_size=workload.canvas, batch_size=workload.batch_size)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with training_loader(workload.write(folder), data, folder, device, plan_workers(device), workload) as loader:
            guard.loader.source = loader.batches(0)  # the same compiled step goes on
            yield FROM_FILES, step


def guard_cost(workload: Workload, device: torch.device) -> Runners:
    """The guard has no switch, so its parts are timed: the reviews, in turns so that drift shows, and the checks."""
    guard = our_guard(workload, device, compiled=False)
    reviewed, unreviewed = guarded(guard), without_reviews(guard.step, guard.loader.batch_at(0)[1])
    for again in ("", " again"):
        yield f" with reviews{again}", reviewed
        yield f" without reviews{again}", unreviewed
    yield " checks alone", checks_alone(guard.step)


def without_reviews(step: TrainingStep, batch: Batch) -> Runner:
    counter = itertools.count()

    def run() -> None:
        step.accumulate(batch, step.totals(batch), next(counter), len(batch.images))
        step.update(1.0)

    return run


def checks_alone(step: TrainingStep) -> Runner:
    """What each update does to survive a non-finite step. It also clears the gradients, so it overstates the cost."""
    norm = torch.ones((), device=step.device)

    def run() -> None:
        _, good = step.check_finite(norm)
        step.weights.keep_statistics(good, 1)
        step.weights.publish()

    return CudaGraphs().capture(run, {}) if step.graphed else run


def opt_levels(workload: Workload, device: torch.device) -> Runners:
    yield " O0", guarded(our_guard(workload, device, compiled=False, level="O0"))
    for level, dtype in itertools.product(("O1", "O2", "O3"), ("bfloat16", "float16")):
        yield f" {level} {dtype}", guarded(our_guard(workload, device, compiled=False, level=level, dtype=dtype))


CONTENDERS: dict[str, Callable[[Workload, torch.device], Runners]] = {
    "usual": usual_loop,
    "tuned": tuned_peer,
    "ours-plain": ours_plain,
    "ours-graph": partial(ours, compiled=False),
    "ours-compiled": partial(ours, compiled=True),
    "ours-compiled-no-finder": partial(ours, compiled=True, finder=False),
    "ours-graph-no-finder": partial(ours, compiled=False, finder=False),
    "guard": guard_cost,
    "levels": opt_levels,
}
DEFAULT_CONTENDERS = list(CONTENDERS)[:5]
SEARCHING = ("usual", "tuned", "ours-plain")  # for cuDNN's fastest kernels
