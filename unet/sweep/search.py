"""Runs one sweep: checks everything, runs the trials, and writes the results."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import optuna

from unet.data.dataset import load_dataset
from unet.data.demo import write_demo
from unet.data.seen import NOTHING_SEEN, Seen
from unet.data.splits import StoredSplit
from unet.errors import InputError, RunError, StoppedError, UnetError
from unet.loading.cache import delete_cache
from unet.logs import file_logging, shell_path
from unet.parallel import usable_cpus
from unet.settings import Data
from unet.sweep.child_process import ChildProcess, start_server
from unet.sweep.comparability import VIEW_SETTINGS, split_fingerprint
from unet.sweep.folds import Folds, plan_folds
from unet.sweep.leases import Leases
from unet.sweep.ranking import table, winner
from unet.sweep.result_files import write_image_table, write_results
from unet.sweep.scheduler import Scheduler
from unet.sweep.slots import plan_slots, probe_devices
from unet.sweep.space import cell_count
from unet.sweep.spread import spread_table
from unet.sweep.storage import Storage
from unet.sweep.study import Study
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import SweepPlan, plan_sweep
from unet.sweep.sweep_progress import SweepProgress
from unet.sweep.trial_records import Job, Slot, Trial
from unet.training.run_folder import new_run_path

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    trials: list[Trial]
    table: str
    error: UnetError | None  # why it ended early, or has no winner


@dataclass(frozen=True)
class _Setup:
    study: Study
    split: StoredSplit
    start_method: str
    slots: list[Slot]
    folds: Folds | None


def run_sweep(
    files: Sequence[str | Path] = (),
    params: Sequence[str] = (),
    data: Sequence[str | Path] = (),
    run_dir: str | Path | None = None,
    resume: bool = False,
    folds: int = 0,
) -> SweepResult:
    """Raises `InputError` for what is wrong before the first trial. After that there is always a result.

    With `folds`, it cross-validates the settings in place of a search.
    """
    if resume and run_dir is None:
        raise InputError("--resume needs --run-dir, to know which sweep to continue.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder = SweepFolder(Path(run_dir).expanduser()) if run_dir else None
    stored = folder.config if folder and resume and folder.config.is_file() else None
    if folder and stored:
        if folds not in (0, began := folder.fold_count()):
            held = f"has {began} folds" if began else "is a sweep"
            raise InputError(f"{run_dir} {held}, so --folds {folds} cannot continue it. Choose another --run-dir.")
        folds = began
    if resume and not (stored or files or folds or any("Sweep.space" in param for param in params)):
        raise InputError(f"There is no sweep in {run_dir} to continue. Check --run-dir.")
    plan = plan_sweep(files, params, data, stored, folder.directory() if folder and stored else None, folds)
    if folder is None:
        path = new_run_path(plan.config.data.path)
        folder = SweepFolder(path.with_name(f"{'folds' if folds else 'sweep'}-{path.name}"))
    with ExitStack() as stack:
        with folder.claim(resume):
            setup = _set_up(plan, folder, stack)
        stack.enter_context(file_logging(folder.path / "sweep.log"))
        _log_plan(plan, setup)
        return _search(plan, folder, setup)


def _set_up(plan: SweepPlan, folder: SweepFolder, stack: ExitStack) -> _Setup:
    url = None if plan.folds else folder.storage_url(plan.sweep.storage)
    method = start_server()
    storage = stack.enter_context(closing(Storage(url, folder.journal)))
    data = plan.config.data
    if data.path is None:
        write_demo(folder.demo)
        data = replace(data, path=str(folder.demo))
    folds = plan_folds(plan, folder, data) if plan.folds else None
    split = folds.pooled if folds else _shared_split(plan, folder, data)
    fingerprint = split_fingerprint(split.digests)
    method, devices = probe_devices(method, plan)
    study = Study(storage, plan)
    # The plan gives a CPU smaller images and fewer epochs than a GPU.
    kind = next(iter(devices)).partition(":")[0]
    study.agree_on(plan.terms() | {"the kind of device": kind, "the fingerprint of the data": fingerprint[:16]})
    if folder.last_trial() >= len(study.trials()):
        raise InputError(
            f"The study {plan.sweep.study!r} in {storage.name} lacks trials that {folder.path} holds. "
            "Name the storage and Sweep.study that this sweep began with, or choose another --run-dir."
        )
    folder.save(plan.text, storage.name if storage.shared else None, plan.directory, plan.folds)
    if folds:
        with folder.writing():
            folds.write(folder.folds)
    slots = plan_slots(devices, plan.sweep.trials_per_device, plan.max_trials, usable_cpus())
    return _Setup(study, split, method, slots, folds)


def _shared_split(plan: SweepPlan, folder: SweepFolder, data: Data) -> StoredSplit:
    """That of the trials so far. A new one validates on nothing that any run to start from was trained on."""
    seed = min(config.experiment.seed for config in plan.variants)

    def read(stored: StoredSplit | None = None, seen: Seen = NOTHING_SEEN) -> StoredSplit:
        return StoredSplit.of(load_dataset(data, seed, ("train", "valid"), stored=stored, seen=seen))

    experiments = [config.experiment for config in plan.variants]
    checkpoints = sorted(folder.path.glob("trials/*/best.pt"))
    if not (checkpoints or any(each.init_from or each.teacher for each in experiments)):
        return read()
    from unet.model.checkpoints import read_checkpoint  # which imports torch
    from unet.workflows.seen_images import seen_before, stored_split

    for path in checkpoints:
        try:
            stored = stored_split(read_checkpoint(path))
        except InputError:
            continue
        return read(stored)
    return read(seen=seen_before(experiments, data))


def _log_plan(plan: SweepPlan, setup: _Setup) -> None:
    sweep, cells = plan.sweep, cell_count(plan.space)
    budget = {"trials": plan.max_trials, "h": sweep.hours or math.inf}
    limits = " or ".join(f"{amount} {unit}" for unit, amount in budget.items() if amount < math.inf)
    pruning = "with" if plan.prunes else "without"
    if setup.folds:
        sizes = ", ".join(f"{len(setup.folds.split(fold).digests['valid']):,}" for fold in range(plan.folds))
        logger.info("Cross-validation: %d folds, of %s images. The test split takes no part.", plan.folds, sizes)
    else:
        measure = f"the mean {plan.monitor} over the seeds" if plan.repeated else plan.monitor
        logger.info("Sweep: %s for %s, %s pruning, ranked by %s", sweep.sampler, limits, pruning, measure)
    devices = ", ".join(dict.fromkeys(slot.device for slot in setup.slots))
    logger.info("Trials at a time: %d, on %s. Study: %s", len(setup.slots), devices, setup.study.storage.name)
    if sweep.sampler == "grid" and plan.max_trials < cells:
        logger.warning("Sweep.trials stops this grid after the first %d of its %d cells.", plan.max_trials, cells)


def _search(plan: SweepPlan, folder: SweepFolder, setup: _Setup) -> SweepResult:
    leases = Leases(plan, setup.study, folder)
    error: UnetError | None = None
    with closing(SweepProgress(plan)) as progress:
        launch, publish = partial(_launch, plan, folder, setup), partial(write_results, plan, folder)
        try:
            publish(setup.study.trials())  # a lower Sweep.keep_checkpoints makes room before the next trial
            Scheduler(plan, folder, leases, list(setup.slots), launch, progress, publish).run()
        except StoppedError as stop:
            command = f"unet {'train' if plan.folds else 'sweep'} --run-dir {shell_path(folder.path)} --resume"
            error = StoppedError(f"{stop} Continue with: {command}", stop.exit_status - 128)
        except UnetError as failure:
            error = failure
    trials = [trial for trial in leases.trials if trial.values]
    _conclude(plan, folder, trials)
    failed = [trial for trial in trials if trial.state == "failed"]
    if not error and plan.folds and failed:
        error = RunError(f"{len(failed)} of {plan.folds} folds failed. See {folder.path / 'trials'}.")
    if not error and not winner(trials, plan.sign):
        error = RunError(f"No trial ran to its end, so there is no best.gin. See {folder.path / 'trials'}.")
    texts = [table(plan, trials)]
    if plan.repeated:
        texts.append(spread_table(plan, trials))
    if plan.folds:
        texts.append(write_image_table(folder, trials))
    result = SweepResult(folder.path, trials, "\n\n".join(filter(None, texts)), error)
    logger.info("%s\n%s", result.table, error or "", extra={"file_only": True})
    return result


def _launch(plan: SweepPlan, folder: SweepFolder, setup: _Setup, trial: Trial, slot: Slot) -> ChildProcess:
    # A range of sizes would leave a copy of the data for each trial.
    shares_cache = all(plan.space[name].kind == "choice" for name in VIEW_SETTINGS & plan.space.keys())
    cache = str(folder.cache.resolve()) if shares_cache else None
    path = folder.trial(trial.number)
    level = logger.getEffectiveLevel()
    values, split = ({}, setup.folds.split(trial.number)) if setup.folds else (trial.values, setup.split)
    job = Job(plan.text, values, plan.directory, path, slot, cache, folder.demo, split, level, bool(setup.folds))
    return ChildProcess(setup.start_method, "run", job, output=path.with_suffix(".log"))


def _conclude(plan: SweepPlan, folder: SweepFolder, trials: Sequence[Trial]) -> None:
    from unet.sweep.score_plot import write_plot

    if not any(trial.state == "running" and Path(trial.owner.folder) == folder.path.resolve() for trial in trials):
        delete_cache(folder.cache)
    write_results(plan, folder, trials)
    with folder.writing():
        write_plot(plan, trials, folder.path / "scores.png")
