"""Runs the steps before a crash again, plainly, so that an error shows where it arises."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from unet.config import load_config
from unet.devices import pick_device
from unet.errors import InputError, RunError
from unet.model.checkpoints import read_checkpoint
from unet.settings import Precision
from unet.training.diagnosis import find_fault
from unet.training.distributed import Ranks
from unet.training.precision import plan_precision
from unet.training.resume import refuse_changes, stored_adjustments
from unet.training.run_folder import RunFolder
from unet.training.step import TrainingStep
from unet.workflows.rounds import as_trained
from unet.workflows.run_builder import build_run, build_step_parts
from unet.workflows.seen_images import stored_split

logger = logging.getLogger(__name__)


def replay_crash(run: Path, device_name: str) -> None:
    """Raises what the step raises. The run folder is only read."""
    folder = RunFolder(run.parent if run.is_file() else run)
    if not folder.crashes():
        raise InputError(f"{folder.path} records no crash. Name the folder of a run that failed in a step.")
    for path in folder.crashes():
        _replay(folder, path, device_name)
    logger.info("No error arose on %s. If the run used a GPU, try --device cuda.", device_name)


def _replay(folder: RunFolder, path: Path, device_name: str) -> None:
    saved = read_checkpoint(path)
    crash, adjustments = saved["crash"], stored_adjustments(saved["crash"]["adjustments"])
    logger.info("The run failed with: %s", crash["error"])
    ranks = Ranks(pick_device(device_name), crash["rank"], crash["ranks"])
    params = ["Data.workers = 0", "Data.cache_gigabytes = 0", "Data.cache_dir = None"]
    params += ["Experiment.init_from = None"] if saved["model"] else []  # which may be gone
    params += ["Experiment.teacher = None"]  # likewise
    config = load_config(params=params, stored=folder.config)
    with TemporaryDirectory() as scratch:
        run = build_run(config, RunFolder(Path(scratch)), ranks, stored_split(saved))
        run = as_trained(run, folder, RunFolder(Path(scratch)), ranks)
        refuse_changes(saved, run.description(), path)
        if saved["model"] is None:
            logger.info("The weights of that moment were lost with the device; the last saved ones stand in.")
            saved = read_checkpoint(folder.last) if folder.last.is_file() else saved
        parts = replace(build_step_parts(run, ranks, saved["model"]), cuda_graph=False, compile=False)
        precision = (
            Precision("O0") if crash["dtype"] == "float32" else replace(adjustments.precision, dtype=crash["dtype"])
        )
        step = TrainingStep(parts, plan_precision(precision, ranks.device))
        if saved["model"]:
            step.load_state_dict(saved["training"], saved["model"])
        step.scale.value.fill_(1)  # ordinary overflow is no anomaly
        # A GPU reports errors late, so any step since the last review may be at fault. The latest is likeliest.
        for index in sorted(crash["steps"], reverse=True):
            ids, batch = run.loader.batch_at(index)
            logger.info("Step %d on %s at %s: %s", index + 1, ranks.device, step.precision, ", ".join(ids))
            if fault := find_fault(step, ids, batch, index, adjustments.micro_batch):
                raise RunError(f"Step {index + 1} is non-finite in the forward pass, {fault}.")
            with torch.autograd.set_detect_anomaly(True):
                step.accumulate(batch, step.totals(batch), index, adjustments.micro_batch)
            step.update(rate_factor=0.0)
