"""Learning from unlabelled images, as a series of ordinary runs.

Round 0 trains on the labelled images alone. In each later round a teacher labels the others, and a new model trains
on both. The last round is the run itself, and the earlier ones lie in its folder.
"""

import gc
import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from unet.config import format_config
from unet.data.pseudo_labels import with_labels
from unet.data.seen import Seen
from unet.data.unlabelled import Unlabelled, find_again, find_unlabelled
from unet.errors import InputError, counted
from unet.files import write_text
from unet.files.parsing import read_json
from unet.loading.order import UNLABELLED_PER_LABELLED
from unet.logs import file_logging
from unet.model.checkpoints import write_checkpoint
from unet.reporting.environment import environment_report
from unet.settings import Config
from unet.training.distributed import Ranks
from unet.training.resume import read_for_resuming
from unet.training.run_folder import RunFolder
from unet.workflows.run_builder import RunParts, with_pseudo_labels
from unet.workflows.teaching import check_teaching, labelled_by

logger = logging.getLogger(__name__)

_LEARNT = ("model", "score_threshold", "calibration")


def last_round(
    run: RunParts, folder: RunFolder, ranks: Ranks, train: Callable[[RunParts, RunFolder], object]
) -> RunParts:
    """Trains the earlier rounds that are still to do. `run` has the labelled images alone."""
    config, last = run.config, count_rounds(run.config)
    folders = [*map(folder.round, range(last)), folder]
    reached = max((number for number, each in enumerate(folders) if each.last.exists()), default=0)
    if folder.has_learnt():
        unlabelled = _listed(run, folder)
    else:
        room = run.schedule.epochs * UNLABELLED_PER_LABELLED * len(run.train)
        unlabelled = find_unlabelled(config.data, run.dataset).at_most(room)
    if reached < last:
        check_teaching(config, run.spec)
    ranks.gather([])  # every rank has read the folder before the leader writes to it
    if ranks.leads and reached < last:
        write_text(folder.config, format_config(config, {}))
        images = {each.digest: each.id for each in unlabelled.records}
        folder.write_json(folder.unlabelled.name, {"rounds": last, "images": images, "left_out": unlabelled.left_out})
    with file_logging(folder.log) if ranks.leads and reached < last else nullcontext():
        for line in [*environment_report(), unlabelled.describe(), _describe(config)]:
            logger.info("%s", line)
        for number in range(reached, last + 1):
            logger.info("Round %d of %d, in %s", number, last, folders[number].path)
            if ranks.leads:
                folders[number].path.mkdir(exist_ok=True)
            parts = _taught(run, unlabelled, folders[: number + 1], ranks) if number else _alone(run)
            if number < last:
                train(parts, folders[number])
                ranks.gather([])
                gc.collect()  # frees the device for the next round
    return parts


def count_rounds(config: Config) -> int:
    """After round 0."""
    if config.data.unlabelled_path is None:
        return 0
    return 1 if config.experiment.teacher else config.trainer.rounds


def refuse_other_rounds(config: Config, folder: RunFolder) -> None:
    if not folder.has_learnt():
        return
    before, now = read_json(folder.unlabelled)["rounds"] if folder.unlabelled.exists() else 0, count_rounds(config)
    if before != now:
        raise InputError(
            f"Cannot resume: {folder.path} began with {counted(before, 'round')} on unlabelled images, and "
            f"Data.unlabelled_path, Trainer.rounds and Experiment.teacher now give {now}. Undo that, or start a new "
            f"run, which this one can teach: another --run-dir, with Experiment.teacher = {folder.path.as_posix()!r}."
        )


def as_trained(run: RunParts, folder: RunFolder, scratch: RunFolder, ranks: Ranks) -> RunParts:
    """With the images and labels that the run or round in `folder` trains on. Only `scratch` is written to."""
    if run.config.data.unlabelled_path is None:
        return run
    whole = folder if folder.unlabelled.exists() else RunFolder(folder.path.resolve().parent)
    return with_pseudo_labels(run, with_labels(_listed(run, whole).records, folder.labels), scratch, ranks)


def _listed(run: RunParts, folder: RunFolder) -> Unlabelled:
    stored = read_json(folder.unlabelled)
    return find_again(run.config.data, run.dataset, list(stored["images"]), stored["left_out"])


def _describe(config: Config) -> str:
    teacher = config.experiment.teacher or "the model of the round before"
    later = "Round 1" if (last := count_rounds(config)) == 1 else f"Each of rounds 1 to {last}"
    return (
        f"Round 0 learns from the labelled images alone. {later} adds the others, as {teacher} labels them. "
        "best.pt is the best model of all rounds."
    )


def _alone(run: RunParts) -> RunParts:
    config = run.config
    data, experiment = replace(config.data, unlabelled_path=None), replace(config.experiment, teacher=None)
    return replace(run, config=replace(config, data=data, experiment=experiment))


def _taught(run: RunParts, unlabelled: Unlabelled, folders: list[RunFolder], ranks: Ranks) -> RunParts:
    """For the last of `folders`, which starts with the best model so far as its best.pt."""
    *_, before, folder = folders
    number = len(folders) - 1
    # A later round's best.pt may be an earlier round's model, which would only teach the same again.
    teacher: str | Path = run.config.experiment.teacher or (before.best if number == 1 else before.last)
    records = labelled_by(teacher, unlabelled.records, folder.labels, ranks)
    parts = with_pseudo_labels(replace(run, seen=run.seen | Seen.of(records)), records, folder.whole, ranks)
    if ranks.leads and not folder.last.exists():
        best = read_for_resuming(before.best)
        metrics = {"round": number - 1} | best["metrics"]
        write_checkpoint(folder.best, parts.description() | {key: best[key] for key in _LEARNT} | {"metrics": metrics})
    ranks.gather([])
    return parts
