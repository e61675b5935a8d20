"""What `unet check` does: everything that can refuse a training before its first step, but for the machine."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from unet.data.dataset import inspect_dataset, lack_for_training
from unet.data.problems import DatasetError
from unet.data.readers.split_names import check_split_settings
from unet.data.seen import NOTHING_SEEN, Seen
from unet.data.unlabelled import Unlabelled, check_teacher_has_images, find_unlabelled
from unet.errors import InputError
from unet.loading.data_plan import DataPlan, plan_data
from unet.process import lasting_imports
from unet.settings import Config
from unet.structures.records import Dataset


class Findings(NamedTuple):
    dataset: Dataset  # as much as could be read
    plans: dict[str, DataPlan]  # for 'gpu' and 'cpu'
    error: InputError | None  # why it cannot be trained on
    unlabelled: Unlabelled | None = None


def examine(config: Config) -> Findings:
    with _reading_once(config):
        return _examine(config)


def _examine(config: Config) -> Findings:
    dataset = Dataset("", {}, (), (), ())
    try:
        check_split_settings(config.data)
        check_teacher_has_images(config)
        dataset, faults = inspect_dataset(config.data, config.experiment.seed, seen=_seen(config))
        if faults:
            raise DatasetError(faults)
        if lack := lack_for_training(dataset):
            can_score = dataset.splits and (dataset.box_classes or dataset.mask_classes)
            other_use = " It has no fault, so `unet evaluate RUN --data` can score a model on it." if can_score else ""
            raise InputError(f"{config.data.path}: {lack}{other_use}")
        gpu = plan_data(dataset, config, accelerated=True)
        scenes = None if gpu.preprocessing.tiled else gpu.shows_scenes
        plans = {"gpu": gpu, "cpu": plan_data(dataset, config, accelerated=False, scenes=scenes)}
        unlabelled = None if config.data.unlabelled_path is None else find_unlabelled(config.data, dataset)
        _check_model(config, dataset, plans["cpu"])
    except InputError as error:
        return Findings(dataset, {}, error)
    return Findings(dataset, plans, None, unlabelled)


def _names_a_run(config: Config) -> bool:
    return bool(config.experiment.init_from or config.experiment.teacher)


def _reading_once(config: Config) -> AbstractContextManager[None]:
    if not _names_a_run(config):
        return nullcontext()
    with lasting_imports():
        from unet.model.checkpoints import reading_once

    return reading_once()


def _seen(config: Config) -> Seen:
    if not _names_a_run(config):
        return NOTHING_SEEN
    from unet.workflows.seen_images import seen_before

    return seen_before([config.experiment], config.data)


def _check_model(config: Config, dataset: Dataset, plan: DataPlan) -> None:
    """The default model fits any data that got this far, which spares most checks the seconds that torch takes."""
    usual, init_from = Config(), config.experiment.init_from
    is_usual = (config.unet, config.criterion, config.trainer.monitor) == (usual.unet, usual.criterion, "score")
    if is_usual and not _names_a_run(config):
        return
    from unet import tasks
    from unet.model.fine_tuning import start_from
    from unet.model.network import JointUNet
    from unet.training.run_plan import check_monitor, plan_model
    from unet.workflows.teaching import check_teaching

    check_monitor(config.trainer.monitor)
    weights_file = isinstance(config.unet.pretrained, str) and not init_from and config.unet.pretrained
    model = JointUNet(plan_model(config, dataset, plan), tasks.TASKS, weights_file)
    if config.data.unlabelled_path is not None:
        check_teaching(config, model.spec)
    if init_from and not config.unet.text_encoder:
        start_from(model, init_from)
