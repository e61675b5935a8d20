"""Builds the parts of a run from its settings. It writes nothing but the demo and the image cache."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from unet.config import settings_of
from unet.data.cache import SampleCache
from unet.data.dataset import load_dataset
from unet.data.demo import write_demo
from unet.data.loader import TrainingLoader, plan_workers
from unet.data.plan import DataPlan, plan_data
from unet.data.readers.entry import OWN_WORDS
from unet.data.readers.tree import root_of
from unet.data.records import Dataset
from unet.documents.training_words import TESSERACT
from unet.errors import InputError
from unet.files import absolute_paths
from unet.losses.criterion import JointCriterion
from unet.model.spec import ModelSpec
from unet.model.unet import JointUNet
from unet.settings import Config
from unet.training.checkpoints import Checkpoint, describe_run
from unet.training.distributed import Ranks
from unet.training.fine_tuning import start_from
from unet.training.plan import Schedule, plan_model, plan_schedule, resolve_settings
from unet.training.run_folder import RunFolder
from unet.training.step import StepParts

TRAINING_SPLITS = ("train", "valid")  # never the test split


@dataclass(frozen=True)
class Assembly:
    config: Config  # resolved
    dataset: Dataset
    plan: DataPlan
    spec: ModelSpec
    schedule: Schedule
    cache: SampleCache
    loader: TrainingLoader
    workers: int

    def description(self) -> Checkpoint:
        digests = {name: {record.id: record.digest for record in self.dataset.splits[name]} for name in TRAINING_SPLITS}
        config = self.config
        return describe_run(self.spec, config.data, config.experiment.seed, digests) | {"settings": settings_of(config)}


def assemble(config: Config, folder: RunFolder, ranks: Ranks) -> Assembly:
    config = _with_absolute_paths(config)
    data, device = config.data, ranks.device
    if data.path is None:
        write_demo(folder.demo)
    dataset = load_dataset(replace(data, path=data.path or str(folder.demo)), config.experiment.seed, TRAINING_SPLITS)
    if data.ignore_value is None:  # saved with the run, so that other data is read by the same rule
        config = replace(config, data=replace(data, ignore_value=dataset.ignore_value))
    train, valid = (dataset.splits[name] for name in TRAINING_SPLITS)
    plan = plan_data(dataset, config, accelerated=device.type == "cuda")
    spec = plan_model(config, dataset, plan)
    cache_folder = Path(data.cache_dir).expanduser() if data.cache_dir else folder.cache
    cache = SampleCache([*train, *valid], plan.preprocessing, cache_folder, data.cache_gigabytes)
    workers = plan_workers(device, ranks.on_this_machine) if data.workers is None else data.workers
    loader = TrainingLoader(
        train,
        cache,
        plan,
        seed=config.experiment.seed,
        device=device,
        workers=workers,
        accumulate=config.optimizer.accumulate,
        rank=ranks.rank,
        world_size=ranks.size,
        with_masks=bool(spec.mask_classes),
    )
    schedule = plan_schedule(config, plan, loader.steps_per_epoch, valid, device.type)
    return Assembly(resolve_settings(config, plan, schedule), dataset, plan, spec, schedule, cache, loader, workers)


def build_step_parts(assembly: Assembly, ranks: Ranks, saved: dict[str, Tensor] | None) -> StepParts:
    """With a `saved` model state, no other weights are fetched."""
    config, dataset = assembly.config, assembly.dataset
    init_from = config.experiment.init_from
    pretrained = False if saved or init_from else config.unet.pretrained or False
    torch.manual_seed(config.experiment.seed)
    model = JointUNet(assembly.spec, pretrained, config.augmentation.colour)
    if saved:
        model.load_state_dict(saved)
    elif init_from:
        start_from(model, init_from)
    model.encoder.freeze(config.optimizer.freeze_encoder)
    return StepParts(
        model,
        JointCriterion(config.criterion, dataset.box_counts("train"), dataset.pixel_counts("train")),
        config.optimizer,
        ranks,
        seed=config.experiment.seed,
        average_decay=config.trainer.average_decay,
        cuda_graph=config.trainer.cuda_graph,
        compile=assembly.schedule.compile,
    )


def _with_absolute_paths(config: Config) -> Config:
    """So that the saved settings hold in any working directory."""
    data, pretrained = config.data, config.unet.pretrained
    paths = [data.path] if isinstance(data.path, str) else data.path or []
    if data.path is not None and not (paths and all(paths)):
        raise InputError("Data.path is empty. Name a dataset, or set it to None for the demo.")
    resolved = {name: absolute_paths(getattr(data, name)) for name in ("path", "valid_path", "test_path", "cache_dir")}
    # These may be relative to the dataset instead, and then move with it.
    for name in ("images_dir", "masks_dir", "class_file", "ocr"):
        value = getattr(data, name)
        is_path = value and not (name == "ocr" and value in (TESSERACT, OWN_WORDS))
        if is_path and Path(value).exists() and not any((root_of(Path(path)) / value).exists() for path in paths):
            resolved[name] = absolute_paths(value)
    return replace(
        config,
        data=replace(data, **resolved),
        unet=replace(config.unet, pretrained=absolute_paths(pretrained)),
        experiment=replace(config.experiment, init_from=absolute_paths(config.experiment.init_from)),
    )
