"""The tasks' losses, weighted. Each is a sum over a total, so that a batch can be split over steps or GPUs."""

from typing import Any

import torch
from torch import Tensor, nn

from unet import settings
from unet.model.network import JointUNet
from unet.structures.batch import Batch
from unet.structures.records import ClassCounts


class JointCriterion(nn.Module):
    def __init__(self, model: JointUNet, options: settings.Criterion, counts: ClassCounts) -> None:
        super().__init__()
        tasks = model.tasks
        self.names = tuple(task.loss_name for task in tasks)
        self.losses: Any = nn.ModuleDict({task.name: task.build_loss(model.spec, options, counts) for task in tasks})
        self._weights = {task.name: task.weight(options) for task in tasks}

    def weighted_sum(self, head: str, output: Any, batch: Batch) -> Tensor:
        return self._weights[head] * self.losses[head](output, batch)

    def sums(self, outputs: dict[str, Any], batch: Batch) -> Tensor:
        """In the order of `names`, from each head's output."""
        return torch.stack([self.weighted_sum(head, outputs[head], batch) for head in self.losses])

    def totals(self, batch: Batch) -> Tensor:
        return torch.stack([loss.total(batch) for loss in self.losses.values()]).float()

    def describe(self) -> list[str]:
        return [line for loss in self.losses.values() for line in loss.describe()]


def loss_terms(sums: Tensor, totals: Tensor) -> Tensor:
    """The loss is their sum."""
    return sums / totals.clamp(min=1)
