"""The processes that `torchrun` started, or this one alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from unet.devices import pick_device
from unet.errors import InputError


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    on_this_machine: int = 1
    joined: bool = False

    @property
    def leads(self) -> bool:
        """Only the leader writes files and prints."""
        return self.rank == 0

    def add_up(self, tensor: Tensor) -> None:
        if self.joined:
            dist.all_reduce(tensor)

    def gather[Item](self, items: list[Item]) -> list[Item]:
        """Every rank's items, in rank order, on every rank."""
        if not self.joined:
            return items
        lists: list[list[Item]] = [[] for _ in range(self.size)]
        dist.all_gather_object(lists, items)
        return [item for own in lists for item in own]

    def from_leader[Item](self, work: Callable[[], Item]) -> Item:
        """Run `work` on the leader alone. Every rank gets its result, or its refusal."""
        outcomes: list[Item | InputError] = []
        try:
            outcomes += [work()] if self.leads else []
        except InputError as error:
            outcomes.append(error)
        (outcome,) = self.gather(outcomes)
        if isinstance(outcome, InputError):
            raise outcome
        return outcome


@contextmanager
def join_ranks(device_name: str | None) -> Iterator[Ranks]:
    device = pick_device(device_name)
    launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    if launched and device.type == "cuda" and ":" not in (device_name or ""):
        device = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not launched:
        yield Ranks(device)
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_WORLD_SIZE", 1)), True)
    finally:
        dist.destroy_process_group()
