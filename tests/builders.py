"""Small models, batches and checkpoints for tests."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from unet import settings
from unet.model import checkpoints
from unet.model.criterion import JointCriterion
from unet.model.network import JointUNet
from unet.settings import Data
from unet.structures.batch import PADDING, Batch
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import ClassCounts
from unet.structures.spec import ModelSpec
from unet.structures.text_rows import encode_texts
from unet.tasks import TASKS
from unet.tasks.links.head import KINDS
from unet.training.distributed import Ranks
from unet.training.precision import plan_precision
from unet.training.step import StepParts, TrainingStep
from unet.training.weight_gradients import adding_weight_gradients

TINY_ENCODER = "test_resnet"
CLASSIFIER_ONLY = ["Criterion.segmentation_weight = 0", "Criterion.detection_weight = 0"]  # for quicker runs
ALL_HEADS = tuple(task.name for task in TASKS)


def tiny_spec(finds_boxes=True, **changes):
    """With a head for each class table that is not empty."""
    spec = ModelSpec(
        encoder=TINY_ENCODER,
        output_stride=4,
        preprocessing=Preprocessing(canvas=(64, 64), fit=(64, 64)),
        mask_classes=("background", "left", "right"),
        box_classes=("plain", "total"),
        category_ids=(1, 2),
        reads_text=True,
    )
    spec = replace(spec, **changes)
    present = {"masks": spec.mask_classes, "finder": finds_boxes, "classifier": spec.box_classes}
    heads = spec.heads or tuple(name for name in present if present[name])
    spec = replace(spec, link_kinds=spec.link_kinds or KINDS) if "links" in heads else spec
    return replace(spec, heads=heads, reads_text=spec.reads_text and bool(spec.box_classes))


def tiny_criterion(model, options=None):
    return JointCriterion(model, options or settings.Criterion(), ClassCounts(np.array([3, 1]), np.array([8, 1, 1])))


def write_checkpoint(folder, model, score_threshold=0.3, data=None, valid_ids=()):
    digests = {"train": {}, "valid": dict.fromkeys(valid_ids, "")}
    checkpoint = checkpoints.describe_run(model.spec, data or Data(), 42, digests)
    folder.mkdir(parents=True, exist_ok=True)
    checkpoints.write_checkpoint(
        folder / "best.pt", checkpoint | {"model": model.state_dict(), "score_threshold": score_threshold}
    )
    return folder


def random_batch(count=2, boxes=3, seed=0, bucket=8, device="cpu"):
    """Noisy 64 px images for `tiny_spec`, with bright or dark rectangles that a model can learn."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.randint(100, 156, (count, 64, 64, 3), generator=generator, dtype=torch.uint8)
    masks = torch.zeros(count, 64, 64, dtype=torch.uint8)
    corners = torch.zeros(count, bucket, 4)
    labels = torch.full((count, bucket), PADDING)
    for image in range(count):
        for row in range(boxes):
            left, top = torch.randint(0, 44, (2,), generator=generator).tolist()
            width, height = torch.randint(8, 20, (2,), generator=generator).tolist()
            corners[image, row] = torch.tensor([left, top, left + width, top + height])
            labels[image, row] = row % 2
            images[image, top : top + height, left : left + width] = 255 * (row % 2)
            masks[image, top : top + height, left : left + width] = 1 + row % 2
    text = torch.from_numpy(encode_texts(["word", "12.50"] * (bucket // 2)).copy()).repeat(count, 1, 1)
    targets = {"masks": masks, "detection_loss_mask": torch.ones(count, 8, 8, dtype=torch.bool)}
    targets["outlined"] = torch.arange(64).expand(count, -1) < boxes
    targets["object_masks"] = torch.nn.functional.pad(torch.full((count, 64, 26, 26), 255, dtype=torch.uint8), (7,) * 4)
    # Boxes of one class are a field and a row, and the first field is the second's key.
    field, size, absent = labels + 1, torch.full_like(labels, 2), torch.full_like(labels, -1)
    links = torch.stack([field, size, field, torch.where(labels == 1, 1, -1), absent, absent, absent], -1)
    targets["links"] = links * (labels != PADDING)[..., None]
    batch = Batch(images=images, boxes=corners, labels=labels, text=text, targets=targets)
    return batch.map(lambda tensor: tensor.to(device))


def tiny_parts(device="cpu", spec=None, criterion=None, cuda_graph=True, text_encoder=None, **optimizer):
    torch.manual_seed(0)
    model = JointUNet(
        spec or tiny_spec(heads=ALL_HEADS), TASKS, colour_jitter=0.1, dropout=0.1, text_encoder=text_encoder
    )
    return StepParts(
        model,
        tiny_criterion(model, criterion),
        settings.Optimizer(**{"learning_rate": 1e-3, "weight_decay": 0.01} | optimizer),
        Ranks(torch.device(device)),
        cuda_graph=cuda_graph,
    )


def tiny_step(level="O0", dtype=None, device="cpu", precision=None, **parts):
    plan = plan_precision(settings.Precision(level, dtype, **precision or {}), torch.device(device))
    return TrainingStep(tiny_parts(device, **parts), plan)


def take_step(step, batch, index=0, rate=1.0, micro_batch=None):
    step.accumulate(batch, step.totals(batch), index, micro_batch or len(batch.images))
    return step.read_report(step.update(rate).tolist())


@contextmanager
def late_weight_gradients_on(streams):
    """The side streams start late, so that whatever fails to wait for them goes wrong."""
    with adding_weight_gradients(streams) as reached:
        for stream in streams:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(10**8)
        yield reached


def tiny_params(*more):
    """Gin parameters for a run of a few seconds on the `invoices` fixture: 4 training pages, so 2 steps an epoch."""
    return [
        f"UNet.encoder = '{TINY_ENCODER}'",
        "UNet.pretrained = False",
        "Experiment.device = 'cpu'",
        "Precision.opt_level = 'O0'",
        "Data.image_size = 64",
        "Data.batch_size = 2",
        "Data.workers = 0",
        "Trainer.epochs = 2",
        *more,
    ]


def as_options(params):
    return [word for param in params for word in ("--gin-param", param)]
