"""Run by torchrun for test_distributed.py: a training in which only rank 1 meets faults and a signal."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import unet
from unet.errors import StoppedError
from unet.training.guard import Guard
from unet.training.step import TrainingStep

data, folder, *params = sys.argv[1:]
rank, seen = int(os.environ["RANK"]), {"samples": []}
run, losses = Guard.run, TrainingStep.losses


def running(guard, index, rate):
    seen["index"], seen["guard"] = index, guard
    if (rank, index) == (1, 1):
        signal.raise_signal(signal.SIGTERM)
    run(guard, index, rate)
    seen["samples"].append(guard.unreviewed[index])


def faulty(step, batch, totals=None, fast=False):
    if rank == 1 and seen["index"] == 1 and len(batch.images) > 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    spoilt = rank == 1 and seen["index"] == 2 and step.precision.dtype == torch.bfloat16
    return losses(step, batch, totals, fast) * (torch.nan if spoilt else 1)


Guard.run, TrainingStep.losses = running, faulty
try:
    unet.train([], params, data=data, run_dir=Path(folder, "run"))
except StoppedError as error:
    seen["stopped"] = str(error)
# A second process group needs a store of its own.
os.environ.update(MASTER_PORT=os.environ["SECOND_PORT"], TORCHELASTIC_USE_AGENT_STORE="False")
seen["metrics"] = unet.train(run_dir=Path(folder, "run"), resume=True).metrics
guard = seen.pop("guard")
seen["micro_batch"] = guard.adjustments.micro_batch
torch.save([guard.step.weights.values, guard.step.weights.averaged], Path(folder, f"{rank}.pt"))
Path(folder, f"{rank}.json").write_text(json.dumps(seen))
