"""Which images a step trains on, and with which random numbers: functions of the seed and the step alone."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MAX_BUNDLE_STEPS = 16
UNLABELLED_PER_LABELLED = 2  # at most, in an epoch
SHUFFLING, AUGMENTING, DRAWING = range(3)  # separate streams of random numbers


@dataclass(frozen=True)
class Order:
    """The rows of all ranks form one global batch, so the stream does not depend on how it is shared out."""

    seed: int
    images: int
    step_size: int  # samples in one step of one rank
    crops_per_visit: int = 1
    rank: int = 0
    world_size: int = 1
    unlabelled: int = 0  # further images, numbered after those. They take turns, if there are more than an epoch has

    @property
    def visits(self) -> int:
        """To images, in an epoch."""
        return self.images + unlabelled_per_epoch(self.images, self.unlabelled)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.visits * self.crops_per_visit / self._global_size)

    @property
    def bundle_steps(self) -> int:
        """How many steps in a row cut their crops from the same images, so that one decode serves them all."""
        return min(self.crops_per_visit, MAX_BUNDLE_STEPS)

    def bundle(self, step: int) -> range:
        """The steps from `step` to the end of its bundle."""
        return range(step, (step // self.bundle_steps + 1) * self.bundle_steps)

    def images_at(self, step: int) -> list[int]:
        rows = self.rank * self.step_size + np.arange(self.step_size)
        if self.crops_per_visit == 1:
            epoch, position = divmod(step, self.steps_per_epoch)
            return self._shuffled(epoch)[(position * self._global_size + rows) % self.visits].tolist()
        rows_per_visit = self.crops_per_visit // self.bundle_steps
        visits = (step // self.bundle_steps * self._global_size + rows) // rows_per_visit
        return [int(self._shuffled(visit // self.visits)[visit % self.visits]) for visit in visits.tolist()]

    def rng(self, step: int, row: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, AUGMENTING, step, self.rank * self.step_size + row])

    @property
    def _global_size(self) -> int:
        return self.step_size * self.world_size

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return _epoch(self.seed, epoch, self.images, self.unlabelled)


def unlabelled_per_epoch(labelled: int, unlabelled: int) -> int:
    return min(unlabelled, UNLABELLED_PER_LABELLED * labelled)


@lru_cache(maxsize=4)
def _epoch(seed: int, epoch: int, labelled: int, unlabelled: int) -> NDArray[np.int64]:
    images = np.arange(labelled)
    if count := unlabelled_per_epoch(labelled, unlabelled):
        turn, start = divmod(epoch * count, unlabelled)
        queue = [np.random.default_rng([seed, DRAWING, each]).permutation(unlabelled) for each in (turn, turn + 1)]
        images = np.concatenate([images, labelled + np.concatenate(queue)[start : start + count]])
    return np.random.default_rng([seed, SHUFFLING, epoch]).permutation(images)
