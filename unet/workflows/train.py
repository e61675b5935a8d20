"""Runs one training. The command, sweeps and Python callers all come through here."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import torch

from unet.config import format_config, load_config, settings_of
from unet.data.splits import StoredSplit
from unet.data.unlabelled import check_teacher_has_images
from unet.devices import dtype_name, without_kernel_search, without_thread_pools
from unet.documents.field_plan import check_fields, describe_fields
from unet.errors import InputError, UnetError
from unet.evaluation.evaluator import Evaluation, Evaluator
from unet.files import write_text
from unet.logs import console_logging, file_logging, silenced
from unet.model.checkpoints import reading_once
from unet.reporting.board import Board
from unet.settings import Config
from unet.training.archive import Archive
from unet.training.distributed import Ranks, join_ranks
from unet.training.guard import Adjustments, Guard
from unet.training.history import Entry, History, scored
from unet.training.precision import plan_precision
from unet.training.progress import TrainingProgress
from unet.training.resume import (
    log_changes,
    read_for_resuming,
    refuse_changes,
    resumed_adjustments,
    resumed_config,
    resumed_history,
)
from unet.training.run_folder import RunFolder, claim, new_run_path
from unet.training.run_plan import check_monitor
from unet.training.trainer import Trainer, TrainingResult
from unet.training.warm_up import warming_up
from unet.workflows.rounds import last_round, refuse_other_rounds
from unet.workflows.run_builder import TRAINING_SPLITS, RunParts, build_run, build_step_parts
from unet.workflows.run_summary import log_outcome, log_plan

logger = logging.getLogger(__name__)

_EXAMPLES = 4  # validation images drawn in TensorBoard


def train(
    config_files: Sequence[str | Path] | str | Path = (),
    gin_params: Sequence[str] | str = (),
    *,
    data: str | Path | Sequence[str | Path] | None = None,
    run_dir: str | Path | None = None,
    resume: bool = False,
    log_level: int | str = logging.INFO,
) -> TrainingResult:
    """Does what `unet train` does with the same options, and raises `unet.errors.UnetError` where that would exit."""
    files = [config_files] if isinstance(config_files, str | Path) else config_files
    params = [gin_params] if isinstance(gin_params, str) else gin_params
    with console_logging(log_level.upper() if isinstance(log_level, str) else log_level):
        if resume and run_dir:
            return run_experiment(
                resumed_config(RunFolder(Path(run_dir).expanduser()), files, params, data), run_dir, resume
            )
        return run_experiment(load_config(files, params, data), run_dir, resume)


def run_experiment(
    config: Config,
    run_dir: str | Path | None = None,
    resume: bool = False,
    on_validation: Callable[[Entry], None] | None = None,
    split: StoredSplit | None = None,
) -> TrainingResult:
    """`on_validation` is called once the run's files are up to date."""
    if resume and run_dir is None:
        raise InputError("--resume needs --run-dir, to know which run to continue.")
    with join_ranks(config.experiment.device) as ranks, ExitStack() as stack:
        if not ranks.leads:
            stack.enter_context(silenced())
        # These refuse before the data is read.
        plan_precision(config.precision, ranks.device)
        check_monitor(config.trainer.monitor)
        check_fields(config.fields)
        check_teacher_has_images(config)
        folder = RunFolder(ranks.from_leader(lambda: Path(run_dir or new_run_path(config.data.path)).expanduser()))
        ranks.from_leader(lambda: stack.enter_context(claim(folder, resume)))
        if ranks.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
            stack.enter_context(without_thread_pools())
            stack.enter_context(without_kernel_search())
        refuse_other_rounds(config, folder)
        starting = stack.enter_context(ExitStack())
        starting.enter_context(reading_once())
        with warming_up(ranks.device):
            run = build_run(config, folder, ranks, split)
        train_round = partial(_train, ranks=ranks, on_start=starting.close)
        if config.data.unlabelled_path is not None:
            stack.callback(run.cache.close)
            run = last_round(run, folder, ranks, train_round)
        expects_checkpoint = resume and config.data.unlabelled_path is None
        return train_round(run, folder, expects_checkpoint=expects_checkpoint, on_validation=on_validation)


def _train(
    run: RunParts,
    folder: RunFolder,
    ranks: Ranks,
    on_start: Callable[[], None],
    expects_checkpoint: bool = False,
    on_validation: Callable[[Entry], None] | None = None,
) -> TrainingResult:
    with ExitStack() as stack:
        stack.callback(run.cache.close)
        stack.enter_context(run.loader)
        guard, history, archive = _start_or_resume(run, folder, ranks)
        stack.callback(archive.close)
        on_start()
        ranks.gather([])  # every rank has read the folder before the leader writes to it

        def report(entry: Entry) -> None:
            if on_validation:
                archive.flush()
                on_validation(entry)

        board = _open_run(run, guard, history, folder, stack) if ranks.leads else None
        log_plan(run, guard, history)
        for line in describe_fields(run.spec):
            logger.info("%s", line)
        if expects_checkpoint and not history.step:
            logger.info("There is no checkpoint to resume from, so the run starts afresh.")
        images_per_step = run.plan.batch_size * run.config.optimizer.accumulate * ranks.size
        with closing(TrainingProgress(board, run.schedule, history.step, images_per_step)) as progress:
            evaluate = _validation(run, guard)
            try:
                result = Trainer(
                    run.config,
                    run.schedule,
                    guard,
                    evaluate,
                    run.score_parts,
                    history,
                    archive,
                    progress,
                    report,
                ).train()
            except UnetError as error:
                logger.error("%s", error, extra={"file_only": True})
                raise
            finally:
                if board and archive.best:
                    board.hparams(settings_of(run.config), archive.best["metrics"])
        log_outcome(result, folder)
        return result


def _start_or_resume(run: RunParts, folder: RunFolder, ranks: Ranks) -> tuple[Guard, History, Archive]:
    config, schedule, description = run.config, run.schedule, run.description()
    history = History(schedule.steps_per_epoch)
    # Validation keeps no activations, so a GPU can take more at once.
    validation_batch = run.plan.batch_size * (2 if ranks.device.type == "cuda" else 1)
    adjustments = Adjustments(run.plan.batch_size, validation_batch, config.precision)
    last = read_for_resuming(folder.last) if folder.last.exists() else None
    if last:
        refuse_changes(last, description, folder.last)
        history = resumed_history(last, schedule)
        history.rescore(run.score_parts, config.trainer.monitor)
        log_changes(last, description)
        adjustments = resumed_adjustments(last, description, adjustments, ranks.device.type)
    best = read_for_resuming(folder.best) if folder.best.exists() else None
    if best:
        refuse_changes(best, description, folder.best)
        best["metrics"] = scored(best["metrics"], run.score_parts)
    run.loader.start(history.step)  # its first batches are made while the model is built
    guard = Guard(build_step_parts(run, ranks, last and last["model"]), run.loader, adjustments, config.trainer.recover)
    if last:
        guard.step.load_state_dict(last["training"], last["model"])
    return guard, history, Archive(folder, description, best, config.trainer.monitor, writes=ranks.leads)


def _open_run(run: RunParts, guard: Guard, history: History, folder: RunFolder, stack: ExitStack) -> Board:
    """Only now that every setting has been accepted does the folder become a run."""
    ids = {name: [record.id for record in run.dataset.splits[name]] for name in TRAINING_SPLITS}
    folder.write_json("split.json", ids | {"left_out": run.dataset.left_out})
    for earlier_crash in folder.crashes():
        earlier_crash.unlink()
    config, schedule = run.config, run.schedule
    if config.data.unlabelled_path is None:
        folder.unlabelled.unlink(missing_ok=True)  # of a start that learnt nothing
    choices = {
        "Experiment.device": guard.step.device,
        "Data.workers": run.workers,
        "Precision.dtype": dtype_name(guard.step.precision.dtype),
        "Precision.loss_scale": guard.step.precision.loss_scale,
        "Trainer.compile": schedule.compile,
        "Trainer.patience": f"{schedule.patience}, counted from epoch {schedule.patience_from}",
    }
    bound = settings_of(config)
    text = format_config(config, {name: choice for name, choice in choices.items() if bound[name] is None})
    write_text(folder.config, text)
    stack.enter_context(file_logging(folder.log))
    board = stack.enter_context(Board(folder.tensorboard, purge_step=history.step + 1))
    board.config(text)
    return board


def _validation(run: RunParts, guard: Guard) -> Callable[[], Evaluation]:
    ranks = guard.parts.ranks
    evaluator = Evaluator(run.valid, run.cache.get_copy, run.spec, ranks.device, ranks.gather, ranks.rank, ranks.size)

    def evaluate() -> Evaluation:
        model, criterion = guard.step.weights.average, guard.parts.criterion
        examples = _EXAMPLES if ranks.leads else 0
        measured = guard.within_memory(
            "validation_batch", lambda size: evaluator.measure(model, size, criterion, examples)
        )
        guard.share_recoveries()
        return evaluator.summarise(measured)

    return evaluate
