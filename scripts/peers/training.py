"""Trains a peer on the batches of one of our runs, with our weight average, and scores it with our metrics."""

import itertools
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unet.evaluation.metrics import Metrics
from unet.imaging.canvas import load_sample
from unet.imaging.colour import jitter_colours
from unet.loading.batching import Collator
from unet.loading.loader import TrainingLoader
from unet.model.encoder import Encoder
from unet.parallel import map_ahead
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Size
from unet.structures.records import Record, Sample, Truth
from unet.tasks import TASKS
from unet.training.optimizers import rate_factor
from unet.workflows.run_builder import RunParts

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Recipe(NamedTuple):
    """For AdamW."""

    rates: tuple[float, ...] = (3e-4, 1e-3, 3e-3)  # to try
    backbone_share: float = 1.0  # of the rate
    weight_decay: float = 0.05
    clip_norm: float = 10.0


class HeldOut(NamedTuple):
    """A batch of images to score."""

    batch: Batch
    sizes: list[Size]  # on the canvas
    records: Sequence[Record]
    truths: list[Truth]


class Peer(ABC):
    """To add one, subclass it and name it in `PEERS`."""

    heads: ClassVar[tuple[str, ...]]  # the tasks that it is scored on, as far as the run has them
    recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, run: RunParts, model: nn.Module, backbone: nn.Module, device: torch.device) -> None:
        self.run, self.device, self.model = run, device, model.to(device, memory_format=torch.channels_last)
        self.tasks = [task for task in TASKS if task.name in self.heads and task.name in run.spec.heads]
        self.graphed = device.type == "cuda" and run.config.trainer.cuda_graph
        self._mean, self._deviation = torch.tensor([IMAGENET_MEAN, IMAGENET_DEVIATION], device=device)[..., None, None]
        self._trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._groups(backbone), fused=True, capturable=device.type == "cuda")
        self._live = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
        self.average = [tensor.clone() for tensor in self._live]

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def predict(self, images: HeldOut) -> Iterator[Prediction]: ...

    def sample_targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        """What it needs in a batch beyond the images and their boxes."""
        return {}

    def set_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"].fill_(rate * group["share"])

    def step(self, batch: Batch) -> None:
        self._optimizer.zero_grad()
        self.loss(batch).backward()
        nn.utils.clip_grad_norm_(self._trained, self.recipe.clip_norm)
        self._optimizer.step()

    def update_average(self, step: int) -> None:
        torch._foreach_lerp_(self.average, self._live, max(9 / (step + 10), 1 - self.run.config.trainer.average_decay))

    def images(self, batch: Batch) -> Tensor:
        low, high = self.run.spec.preprocessing.intensity_range
        images = (batch.images.float().permute(0, 3, 1, 2) - low) / (high - low)
        if self.model.training:
            images = jitter_colours(images, self.run.config.augmentation.colour)
        return (images - self._mean) / self._deviation

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda", cache_enabled=False)

    def graph(self, part: nn.Module) -> None:
        """In training, `part` replays as a CUDA graph. It takes a batch of images."""
        if self.graphed:
            run = self.run
            shape = (run.plan.batch_size * run.config.optimizer.accumulate, *run.spec.preprocessing.canvas, 3)
            with self.autocast():
                torch.cuda.make_graphed_callables(part, (torch.randn(shape, device=self.device).movedim(3, 1),))

    def held_out(self, records: Sequence[Record]) -> Iterator[HeldOut]:
        shape = self.run.spec.preprocessing
        samples = map_ahead(partial(load_sample, preprocessing=shape), records, 4)
        for pairs in itertools.batched(zip(records, samples, strict=True), 2 * self.run.plan.batch_size):
            some, loaded = zip(*pairs, strict=True)
            batch = Collator(shape)(loaded, shape.canvas).map(lambda tensor: tensor.to(self.device))
            yield HeldOut(batch, [sample.image.shape[:2] for sample in loaded], some, list(map(Truth.of, some)))

    @torch.no_grad()
    def score(self, weights: list[Tensor], split: Iterator[HeldOut] | list[HeldOut]) -> dict[str, float]:
        """The metrics with `weights`, a list like `average`. `score` is the mean of the headline ones."""
        live, metrics = [tensor.clone() for tensor in self._live], Metrics(self.tasks, self.run.spec)
        torch._foreach_copy_(self._live, weights)
        self.model.eval()
        for images in split:
            for truth, prediction in zip(images.truths, self.predict(images), strict=True):
                metrics.add(truth, prediction)
        self.model.train()
        torch._foreach_copy_(self._live, live)
        found = metrics.scores().metrics
        headlines = [found[name] for task in self.tasks for name in task.headlines if name in found]
        return found | {"score": float(np.mean(headlines))}

    def _groups(self, backbone: nn.Module) -> list[dict[str, object]]:
        """Biases and norm layers do not decay. Rates are tensors, so that a CUDA graph sees them change."""
        members, pretrained = defaultdict(list), set(backbone.parameters())
        for parameter in self._trained:
            share = self.recipe.backbone_share if parameter in pretrained else 1.0
            members[share, self.recipe.weight_decay * (parameter.ndim > 1)].append(parameter)
        return [
            {"params": parameters, "share": share, "weight_decay": decay, "lr": torch.zeros((), device=self.device)}
            for (share, decay), parameters in members.items()
        ]


def start_like_ours(resnet: nn.Module, run: RunParts) -> None:
    nn.Module.load_state_dict(resnet, Encoder("resnet18", 3, run.config.unet.pretrained).body.state_dict())


def scored(boxes: Boxes, scores: Tensor) -> ScoredBoxes:
    return ScoredBoxes(boxes, scores.numpy(), np.zeros((len(boxes), 0), np.float32))


def validation_steps(steps: int, count: int) -> set[int]:
    """`count` of them, evenly spaced up to the last."""
    return {-(-steps * number // count) for number in range(1, count + 1)}


def train_peer(peer: Peer, rate: float, steps: int, validations: int) -> Iterator[dict[str, float]]:
    """Yields each validation of `peer.average`, with its step and the speed since the one before."""
    run, config = peer.run, peer.run.config
    collator = Collator(run.spec.preprocessing, [peer.sample_targets])
    options = {"seed": config.experiment.seed, "workers": run.workers, "accumulate": config.optimizer.accumulate}
    with TrainingLoader(run.train, run.cache, run.plan, collator, device=peer.device, **options) as loader:
        batches, valid = loader.batches(0), list(peer.held_out(run.dataset.splits["valid"]))
        for start, stop in itertools.pairwise([0, *sorted(validation_steps(steps, validations))]):
            started = time.perf_counter()
            for step in range(start, stop):
                _, batch = next(batches)
                peer.set_rate(rate * rate_factor(config.optimizer, step, steps, 1))
                peer.step(batch)
                peer.update_average(step)
            if not torch.stack(torch._foreach_norm(peer.average)).isfinite().all():  # also waits for the device
                raise FloatingPointError(f"Training diverged by step {stop}, at a rate of {rate}.")
            speed = (stop - start) * len(batch.images) / (time.perf_counter() - started)
            yield {"step": stop, "images_per_second": speed, **peer.score(peer.average, valid)}
