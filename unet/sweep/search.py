"""Runs one sweep: checks everything, runs the trials, and writes the results."""

import logging
import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import optuna

from unet.data.demo import write_demo
from unet.errors import InputError, RunError, StoppedError, UnetError
from unet.logs import file_logging, shell_path
from unet.parallel import usable_cpus
from unet.sweep.brief import Brief, read_brief
from unet.sweep.claims import Claims
from unet.sweep.fairness import VIEW_SETTINGS, checked_split
from unet.sweep.folder import SweepFolder
from unet.sweep.placement import plan_slots, survey_machine
from unet.sweep.processes import Child, start_server
from unet.sweep.progress import Progress
from unet.sweep.ranking import table, winner
from unet.sweep.records import Job, Slot, Trial
from unet.sweep.report import write_report
from unet.sweep.scheduler import Scheduler
from unet.sweep.space import cell_count
from unet.sweep.storage import Storage
from unet.sweep.study import Study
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
    fingerprint: str
    start_method: str
    slots: list[Slot]


def run_sweep(
    files: Sequence[str | Path] = (),
    params: Sequence[str] = (),
    data: Sequence[str | Path] = (),
    run_dir: str | Path | None = None,
    resume: bool = False,
) -> SweepResult:
    """Raises `InputError` for what is wrong before the first trial. After that there is always a result."""
    if resume and run_dir is None:
        raise InputError("--resume needs --run-dir, to know which sweep to continue.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder = SweepFolder(Path(run_dir).expanduser()) if run_dir else None
    saved = [folder.config] if folder and resume and folder.config.is_file() else []
    if resume and not (saved or files or any("Sweep.space" in param for param in params)):
        raise InputError(f"There is no sweep in {run_dir} to continue. Check --run-dir.")
    brief = read_brief([*saved, *files], params, data)
    if folder is None:
        path = new_run_path(brief.config.data.path)
        folder = SweepFolder(path.with_name(f"sweep-{path.name}"))
    with ExitStack() as stack:
        if not folder.path.exists():
            stack.callback(folder.remove_if_unused)
        folder.prepare(resume)
        setup = _set_up(brief, folder, stack)
        stack.enter_context(file_logging(folder.path / "sweep.log"))
        _log_plan(brief, setup)
        return _search(brief, folder, setup)


def _set_up(brief: Brief, folder: SweepFolder, stack: ExitStack) -> _Setup:
    url = folder.storage_url(brief.sweep.storage)
    method = start_server()
    storage = stack.enter_context(closing(Storage(url, folder.journal)))
    data = brief.config.data
    if data.path is None:
        write_demo(folder.demo)
        data = replace(data, path=str(folder.demo))
    fingerprint = checked_split(data, {config.experiment.seed for config in brief.variants})
    method, devices = survey_machine(method, brief)
    study = Study(storage, brief)
    # The plan gives a CPU smaller images and fewer epochs than a GPU.
    kind = next(iter(devices)).partition(":")[0]
    study.agree_on(brief.terms() | {"the kind of device": kind, "the fingerprint of the data": fingerprint[:16]})
    if folder.last_trial() >= len(study.trials()):
        raise InputError(
            f"The study {brief.sweep.study!r} in {storage.name} lacks trials that {folder.path} holds. "
            "Name the storage and Sweep.study that this sweep began with, or choose another --run-dir."
        )
    folder.save(brief.text, storage.name if storage.shared else None)
    slots = plan_slots(devices, brief.sweep.trials_per_device, brief.max_trials, usable_cpus())
    return _Setup(study, fingerprint, method, slots)


def _log_plan(brief: Brief, setup: _Setup) -> None:
    sweep, cells = brief.sweep, cell_count(brief.space)
    limits = [f"{brief.max_trials} trials"] * (brief.max_trials < math.inf) + [f"{sweep.hours} h"] * bool(sweep.hours)
    pruning = "with" if brief.prunes else "without"
    logger.info(
        "Sweep: %s for %s, %s pruning, ranked by %s", sweep.sampler, " or ".join(limits), pruning, brief.monitor
    )
    devices = ", ".join(dict.fromkeys(slot.device for slot in setup.slots))
    logger.info("Trials at a time: %d, on %s. Study: %s", len(setup.slots), devices, setup.study.storage.name)
    if sweep.sampler == "grid" and brief.max_trials < cells:
        logger.warning("Sweep.trials stops this grid after the first %d of its %d cells.", brief.max_trials, cells)


def _search(brief: Brief, folder: SweepFolder, setup: _Setup) -> SweepResult:
    claims = Claims(brief, setup.study, folder)
    error: UnetError | None = None
    with closing(Progress(brief)) as progress:
        launch, publish = partial(_launch, brief, folder, setup), partial(write_report, brief, folder)
        try:
            publish(setup.study.trials())  # a lower Sweep.keep_checkpoints makes room before the next trial
            Scheduler(brief, folder, claims, list(setup.slots), launch, progress, publish).run()
        except StoppedError as stop:
            command = f"unet sweep --run-dir {shell_path(folder.path)} --resume"
            error = StoppedError(f"{stop} Continue with: {command}", stop.exit_status - 128)
        except UnetError as failure:
            error = failure
    trials = [trial for trial in claims.trials if trial.values]
    _conclude(brief, folder, trials)
    if not error and not winner(trials, brief.sign):
        error = RunError(f"No trial ran to its end, so there is no best.gin. See {folder.path / 'trials'}.")
    result = SweepResult(folder.path, trials, table(brief, trials), error)
    logger.info("%s\n%s", result.table, error or "", extra={"file_only": True})
    return result


def _launch(brief: Brief, folder: SweepFolder, setup: _Setup, trial: Trial, slot: Slot) -> Child:
    # A range of sizes would leave a copy of the data for each trial.
    shares_cache = all(brief.space[name].kind == "choice" for name in VIEW_SETTINGS & brief.space.keys())
    cache, path = str(folder.cache.resolve()) if shares_cache else None, folder.trial(trial.number)
    job = Job(brief.text, trial.values, path, slot, cache, folder.demo, setup.fingerprint, logger.getEffectiveLevel())
    return Child(setup.start_method, "run", job, output=path.with_suffix(".log"))


def _conclude(brief: Brief, folder: SweepFolder, trials: Sequence[Trial]) -> None:
    from unet.sweep.plot import write_plot

    if not any(trial.state == "running" and Path(trial.owner.folder) == folder.path.resolve() for trial in trials):
        shutil.rmtree(folder.cache, ignore_errors=True)
    write_report(brief, folder, trials)
    with folder.writing():
        write_plot(brief, trials, folder.path / "scores.png")
