"""Tries what training depends on, on every device here."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torchvision.ops import roi_pool

from unet import settings
from unet.errors import InputError
from unet.model.criterion import JointCriterion
from unet.model.network import JointUNet
from unet.model.task import collator_for
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import ClassCounts, Sample
from unet.structures.spec import ModelSpec
from unet.tasks import TASKS
from unet.training.distributed import Ranks
from unet.training.precision import plan_precision
from unet.training.step import StepParts, TrainingStep

_CANVAS = (64, 64)
_LEVELS = [
    settings.Precision("O0"),
    *(settings.Precision(level, dtype) for level in ("O1", "O2", "O3") for dtype in ("bfloat16", "float16")),
]


def run_checks(device: torch.device) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and a remark."""
    checks: dict[str, Callable[[], str]] = {"roi_pool": partial(_try_pooling, device)}
    checks |= {f"{level.opt_level} {level.dtype or 'float32'}": partial(_try_step, device, level) for level in _LEVELS}
    for name, check in checks.items():
        try:
            yield name, True, check()
        except InputError as refusal:
            yield name, True, f"not available: {refusal}"
        except Exception as error:  # finding these is the point
            yield name, False, f"FAILED: {type(error).__name__}: {error}"


def _try_pooling(device: torch.device) -> str:
    features = torch.arange(16.0, device=device).view(1, 1, 4, 4).requires_grad_()
    pooled = roi_pool(features, torch.tensor([[0.0, 0, 0, 2, 2]], device=device), 1)
    (gradient,) = torch.autograd.grad(pooled.sum(), features)
    if pooled.item() != 10 or gradient.argmax() != 10:
        raise ArithmeticError("wrong result; install torch and torchvision together, from one index")
    return "ok"


def _try_step(device: torch.device, level: settings.Precision) -> str:
    precision = plan_precision(level, device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    classes = ("background", "square")
    heads = tuple(task.name for task in TASKS)
    spec = ModelSpec("test_resnet", 4, Preprocessing(_CANVAS, _CANVAS), heads, classes, classes, (1, 2), True)
    model = JointUNet(spec, TASKS)
    criterion = JointCriterion(model, settings.Criterion(), ClassCounts(np.ones(2, np.int64), np.ones(2, np.int64)))
    optimizer = settings.Optimizer(learning_rate=1e-3, weight_decay=0.0)
    step = TrainingStep(StepParts(model, criterion, optimizer, Ranks(device)), precision)
    step.scale.value.clamp_(max=128)  # the first steps of a real run may overflow while the scale settles
    batch = _tiny_batch(spec).map(lambda tensor: tensor.to(device))
    step.accumulate(batch, step.totals(batch), 0, micro_batch=2)
    report = step.read_report(step.update(1.0).tolist())
    if not (report.applied and step.weights.finite()):
        raise ArithmeticError("the step gave non-finite values")
    remarks = ["ok", f"loss {sum(report.terms.values()):.2f}", "CUDA graph" if step.graphed else "", precision.note]
    return ", ".join(filter(None, remarks))


def _tiny_batch(spec: ModelSpec) -> Batch:
    mask = np.zeros(_CANVAS, np.uint8)
    mask[16:40, 8:32] = 1
    noise = np.random.default_rng(0).integers(0, 100, (2, *_CANVAS, 3), np.uint8)
    boxes = Boxes.of([8, 16, 32, 40], [1], ["12.50"])
    samples = [Sample("square", image + 150 * mask[..., None], mask, boxes) for image in noise]
    return collator_for(spec, TASKS)(samples, _CANVAS, 8)
