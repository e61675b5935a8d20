"""Trains the peers on the batches of one of our runs, and scores them with our metrics."""

import copy
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from unet.evaluation.metrics import Metrics
from unet.imaging.canvas import load_sample
from unet.loading.batching import Collator
from unet.loading.loader import TrainingLoader
from unet.model.encoder import Encoder
from unet.parallel import map_ahead
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Size
from unet.structures.records import Record, Sample, Truth
from unet.structures.scores import Scores
from unet.tasks import TASKS
from unet.training.optimizers import rate_factor
from unet.workflows.run_builder import RunParts

logger = logging.getLogger("unet.peers")

LEARNING_RATE, WEIGHT_DECAY, CLIP_NORM = 1e-3, 0.05, 10.0
VALIDATE_AT = (0.4, 0.7, 1.0)  # shares of the schedule


class Peer(ABC):
    """To add one, subclass it and name it in `PEERS`."""

    heads: ClassVar[tuple[str, ...]]  # the tasks that it is scored on, as far as the run has them

    def __init__(self, run: RunParts, model: nn.Module, body: nn.Module, device: torch.device) -> None:
        """`body` is the model's ResNet, which starts from the same weights as ours."""
        start = Encoder("resnet18", 3, run.config.unet.pretrained).to(device)
        nn.Module.load_state_dict(body, start.body.state_dict())
        self.run, self.device, self.model = run, device, model.to(device, memory_format=torch.channels_last)
        self.tasks = [task for task in TASKS if task.name in self.heads and task.name in run.spec.heads]
        self._mean, self._deviation = 255 * start.mean, 255 * start.deviation
        self.rate = torch.zeros((), device=device)
        groups = [
            {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": WEIGHT_DECAY * decays}
            for decays in (True, False)
        ]
        self._optimizer = torch.optim.AdamW(groups, self.rate, fused=True, capturable=device.type == "cuda")
        self._best_score, self._best_state = -1.0, {}

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def predict(self, batch: Batch, sample: Sample, record: Record) -> Prediction:
        """`batch` holds `sample` alone."""

    def sample_targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        """What it needs in a batch beyond our tasks' targets."""
        return {}

    def step(self, batch: Batch) -> None:
        self._optimizer.zero_grad()
        self.loss(batch).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), CLIP_NORM)
        self._optimizer.step()

    def validate(self) -> dict[str, float]:
        scores = self._score(self.run.dataset.splits["valid"])
        score = sum(scores.metrics.get(name, 0) for task in self.tasks for name in task.headlines)
        if score > self._best_score:
            self._best_score, self._best_state = score, copy.deepcopy(self.model.state_dict())
        return scores.metrics

    def test(self, records: Sequence[Record]) -> dict[str, float]:
        self.model.load_state_dict(self._best_state)
        return self._score(records).metrics

    def images(self, batch: Batch) -> Tensor:
        return (batch.images.permute(0, 3, 1, 2) - self._mean) / self._deviation

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    @torch.no_grad()
    def _score(self, records: Sequence[Record]) -> Scores:
        metrics, shape = Metrics(self.tasks, self.run.spec), self.run.spec.preprocessing
        self.model.eval()
        for record, sample in zip(records, map_ahead(lambda each: load_sample(each, shape), records, 4), strict=True):
            batch = Collator(shape)([sample], shape.canvas).map(lambda tensor: tensor.to(self.device))
            metrics.add(Truth.of(record), self.predict(batch, sample, record))
        self.model.train()
        return metrics.scores()


def scored(boxes: Boxes, scores: Tensor) -> ScoredBoxes:
    return ScoredBoxes(boxes, scores.numpy(), np.zeros((len(boxes), 0), np.float32))


def train_peers(peers: Sequence[Peer], run: RunParts) -> float:
    """Returns a step's usual seconds. They train side by side, because an R-CNN mostly waits for Python."""
    schedule = run.schedule
    steps = schedule.epochs * schedule.steps_per_epoch
    streams = [torch.cuda.Stream() if peer.device.type == "cuda" else None for peer in peers]
    targets = [task.targets for task in TASKS if task.name in run.spec.heads] + [peer.sample_targets for peer in peers]
    options = {
        "seed": run.config.experiment.seed,
        "workers": run.workers,
        "accumulate": run.config.optimizer.accumulate,
    }
    collator, durations = Collator(run.spec.preprocessing, targets), []
    with TrainingLoader(run.train, run.cache, run.plan, collator, device=peers[0].device, **options) as loader:
        for step, (_, batch) in zip(range(steps), loader.batches(0), strict=False):
            started = time.perf_counter()
            for peer, stream in zip(peers, streams, strict=True):
                peer.rate.fill_(LEARNING_RATE * rate_factor(run.config.optimizer, step, steps, 1))
                if stream:
                    stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream) if stream else nullcontext():
                    peer.step(batch)
            for stream in filter(None, streams):
                torch.cuda.current_stream().wait_stream(stream)
            durations.append(time.perf_counter() - started)
            if step % 250 == 0:
                logger.info("Step %d of %d", step, steps)
            for peer in peers if step + 1 in [round(share * steps) for share in VALIDATE_AT] else ():
                logger.info("%s after %d steps: %s", type(peer).__name__, step + 1, peer.validate())
    return float(np.median(durations))
