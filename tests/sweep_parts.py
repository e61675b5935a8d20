"""Sweep settings for tests, and a loss that can make a trial crash, diverge, run out of memory or dawdle."""

import csv
import os
import signal
import time
from itertools import count
from pathlib import Path

import gin
import torch
import torch.nn.functional as F

from unet.sweep.sweep_plan import plan_sweep
from unet.sweep.trial_records import Outcome, Owner, Trial

FATEFUL = ["import tests.sweep_parts", "Criterion.box_loss = @fateful_loss"]
_calls = count()


@gin.configurable
def fateful_loss(logits, labels, fate="none", gate=""):
    """While the file `gate` exists, 'dawdle' makes each call slow and 'wait' holds it up. Both first write to it."""
    if fate == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if fate == "bug":
        raise ZeroDivisionError("=1/0")
    if fate == "hang":
        time.sleep(600)
    if fate == "no memory" or (fate == "little memory" and next(_calls) == 0):
        raise torch.OutOfMemoryError("out of memory")
    if fate in ("dawdle", "wait") and Path(gate).exists():
        with Path(gate).open("r+") as file:
            file.write("reached")
        time.sleep(0.5)
        while fate == "wait" and Path(gate).exists():
            time.sleep(0.05)
    return F.cross_entropy(logits, labels, reduction="none") * (float("nan") if fate == "diverge" else 1)


def plan_of(space, *params):
    return plan_sweep([], [f"Sweep.space = {space}", *params], [])


def trial_of(number, values=None, state=None, value=None, spans=(), **outcome):
    owner = Owner("worker", "host", "/sweep")
    return Trial(number, owner, list(spans), values or {}, state and Outcome(state, value=value, **outcome))


def read_rows(folder):
    """trials.csv, in order of the trials' numbers."""
    with (folder / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
        return sorted(csv.DictReader(file), key=lambda row: int(row["trial"]))
