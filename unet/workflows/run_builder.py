"""Builds the parts of a run from its settings. It writes nothing but the demo and the image cache."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from unet import tasks
from unet.config import settings_of
from unet.data.dataset import load_dataset
from unet.data.demo import write_demo
from unet.data.link_labels import link_digests
from unet.data.seen import Seen
from unet.data.splits import StoredSplit
from unet.loading.batching import Collator
from unet.loading.cache import SampleCache
from unet.loading.data_plan import DataPlan, plan_data, with_unlabelled
from unet.loading.loader import TrainingLoader, plan_workers
from unet.model.blank import blank_weights
from unet.model.checkpoints import FOUNDATION, Checkpoint, describe_run, spec_of, text_encoder_of
from unet.model.criterion import JointCriterion
from unet.model.fine_tuning import inherited_fields, read_start, start_from
from unet.model.foundation import fetch_weights
from unet.model.network import JointUNet
from unet.model.task import collator_for
from unet.model.text_encoder import TextEncoder
from unet.settings import Config, Data, UNet
from unet.structures.batch import Tensors
from unet.structures.boxes import TO_ORIGINAL
from unet.structures.links import CHOICE, RIVALS, sharing
from unet.structures.object_masks import MASKS
from unet.structures.records import Dataset, Record
from unet.structures.spec import ModelSpec
from unet.structures.text_rows import TextCoder, TextTable, encode_texts
from unet.training.distributed import Ranks
from unet.training.resume import read_for_resuming
from unet.training.run_folder import RunFolder
from unet.training.run_plan import (
    Schedule,
    plan_model,
    plan_schedule,
    plan_tokens_per_box,
    resolve_settings,
    score_parts,
)
from unet.training.step import StepParts
from unet.workflows.path_settings import with_absolute_paths
from unet.workflows.seen_images import describe_images, seen_before, seen_by, stored_split

TRAINING_SPLITS = ("train", "valid")  # never the test split


@dataclass(frozen=True)
class RunParts:
    config: Config  # resolved
    dataset: Dataset
    train: list[Record]  # these two with only the labels that the heads use
    valid: list[Record]
    plan: DataPlan
    spec: ModelSpec
    schedule: Schedule
    cache: SampleCache
    loader: TrainingLoader
    workers: int
    text_encoder: TextEncoder | None
    foundation_weights: Tensors | None
    seen: Seen  # by this run, and by those that it started from
    encode: TextCoder

    @property
    def score_parts(self) -> tuple[str, ...]:
        return score_parts(self.spec, self.dataset)

    def description(self) -> Checkpoint:
        config, split = self.config, StoredSplit.of(self.dataset)
        described = describe_run(self.spec, config.data, config.experiment.seed, split.digests)
        described |= describe_images(split.left_out, self.seen)
        if "links" in self.spec.heads:
            described["link_digests"] = {"train": link_digests(self.train), "valid": link_digests(self.valid)}
        frozen = {"text_encoder": self.text_encoder.stored} if self.text_encoder else {}
        frozen |= {FOUNDATION: self.foundation_weights} if self.foundation_weights else {}
        return described | frozen | {"settings": settings_of(config)}


def build_run(config: Config, folder: RunFolder, ranks: Ranks, split: StoredSplit | None = None) -> RunParts:
    """The data is split as `split` says, else as in the folder's checkpoint, else anew."""
    config = with_absolute_paths(config)
    data, device = config.data, ranks.device
    if data.path is None:
        write_demo(folder.demo)
    dataset, seen = _load(config, folder, split)
    # Saved with the run, so that other data is read by the same rules.
    ignore_value = dataset.ignore_value if data.ignore_value is None else data.ignore_value
    config = replace(config, data=replace(data, ignore_value=ignore_value, ocr=data.ocr or dataset.ocr))
    if config.experiment.init_from and dataset.has_text("train") and not folder.config.exists():
        earlier = spec_of(read_start(config.experiment.init_from))
        config = replace(config, fields=inherited_fields(config.fields, earlier, dataset.box_classes))
    plan = plan_data(dataset, config, accelerated=device.type == "cuda")
    spec = plan_model(config, dataset, plan)
    train, valid = ([_as_used(record, spec) for record in dataset.splits[name]] for name in TRAINING_SPLITS)
    text_encoder = _text_encoder(config.unet, folder) if spec.reads_text else None
    encode: TextCoder = encode_texts
    if text_encoder:
        spec = replace(spec, text_encoder_width=text_encoder.width)
        texts = (text for record in train if record.boxes for text in record.boxes.texts)
        encode = TextTable(texts, partial(text_encoder.encode, device=device))
        if text_encoder.fine_tuned:
            spec = replace(spec, tokens_per_box=plan_tokens_per_box(train, encode))
    frozen = _foundation_weights(config, spec, folder) if spec.foundation else None
    cache = _cache([*train, *valid], data, plan, folder)
    workers = plan_workers(device, ranks.on_this_machine) if data.workers is None else data.workers
    loader = _loader(train, (), cache, plan, collator_for(spec, tasks.TASKS, encode), config, workers, ranks)
    schedule = plan_schedule(config, plan, spec, loader.steps_per_epoch, valid, device.type)
    config = resolve_settings(config, plan, spec, schedule)
    return RunParts(
        config, dataset, train, valid, plan, spec, schedule, cache, loader, workers, text_encoder, frozen, seen, encode
    )


def with_pseudo_labels(run: RunParts, records: Sequence[Record], folder: RunFolder, ranks: Ranks) -> RunParts:
    """The same model, settings and number of epochs, with longer epochs."""
    spec = run.spec
    records = [_as_used(each if spec.box_classes else replace(each, boxes=None), spec) for each in records]
    plan = with_unlabelled(run.plan, len(run.train), records)
    cache = _cache([*run.train, *run.valid, *records], run.config.data, plan, folder)
    collator = collator_for(spec, tasks.TASKS, run.encode)
    loader = _loader(run.train, records, cache, plan, collator, run.config, run.workers, ranks)
    schedule = replace(run.schedule, steps_per_epoch=loader.steps_per_epoch)
    return replace(run, plan=plan, cache=cache, loader=loader, schedule=schedule)


def build_step_parts(run: RunParts, ranks: Ranks, saved: dict[str, Tensor] | None) -> StepParts:
    """With a `saved` model state, no other weights are fetched."""
    config, dataset = run.config, run.dataset
    init_from = config.experiment.init_from
    pretrained = False if saved or init_from else config.unet.pretrained or False
    torch.manual_seed(config.experiment.seed)
    with blank_weights() if saved else nullcontext():
        model = JointUNet(
            run.spec,
            tasks.TASKS,
            pretrained,
            config.augmentation.colour,
            config.unet.dropout or 0.0,
            run.text_encoder,
            run.foundation_weights,
            config.criterion.mask_sample_stride or 1,
        )
    if saved:
        model.load_state_dict(saved)
    elif init_from:
        start_from(model, init_from)
    model.encoder.freeze(config.optimizer.freeze_encoder)
    return StepParts(
        model,
        JointCriterion(model, config.criterion, dataset.class_counts("train")),
        config.optimizer,
        ranks,
        seed=config.experiment.seed,
        average_decay=config.trainer.average_decay,
        cuda_graph=config.trainer.cuda_graph,
        compile=run.schedule.compile,
    )


def _load(config: Config, folder: RunFolder, split: StoredSplit | None) -> tuple[Dataset, Seen]:
    data = replace(config.data, path=config.data.path or str(folder.demo))
    checkpoints = folder.last, folder.round(0).last, folder.best
    if saved := next((read_for_resuming(path) for path in checkpoints if path.exists()), None):
        split, seen = split or stored_split(saved), seen_by(saved, data)
    else:
        seen = seen_before([config.experiment], data)
    dataset = load_dataset(data, config.experiment.seed, TRAINING_SPLITS, stored=split, seen=seen)
    return dataset, seen | Seen.of(dataset.splits["train"])


def _cache(records: Sequence[Record], data: Data, plan: DataPlan, folder: RunFolder) -> SampleCache:
    cache_folder = Path(data.cache_dir).expanduser() if data.cache_dir else folder.cache
    return SampleCache(records, plan.preprocessing, cache_folder, data.cache_gigabytes)


def _loader(
    train: Sequence[Record],
    pseudo_labelled: Sequence[Record],
    cache: SampleCache,
    plan: DataPlan,
    collator: Collator,
    config: Config,
    workers: int,
    ranks: Ranks,
) -> TrainingLoader:
    return TrainingLoader(
        train,
        cache,
        plan,
        collator,
        seed=config.experiment.seed,
        device=ranks.device,
        workers=workers,
        accumulate=config.optimizer.accumulate,
        rank=ranks.rank,
        world_size=ranks.size,
        pseudo_labelled=pseudo_labelled,
    )


def _as_used(record: Record, spec: ModelSpec) -> Record:
    """Without the masks that no head would learn from, which saves caching and augmenting them."""
    if record.boxes:
        unused = () if "instances" in spec.heads else (MASKS, TO_ORIGINAL)
        extras = {name: values for name, values in record.boxes.extras.items() if name not in unused}
        if CHOICE in extras:
            extras[RIVALS] = sharing(extras[CHOICE])
        record = replace(record, boxes=replace(record.boxes, extras=extras))
    return record if spec.mask_classes else replace(record, mask=None)


def _foundation_weights(config: Config, spec: ModelSpec, folder: RunFolder) -> Tensors:
    """A run keeps those that it, or the run that it starts from, was trained with."""
    start = config.experiment.init_from
    saved = read_for_resuming(folder.last) if folder.last.exists() else read_start(start) if start else {}
    if FOUNDATION in saved and saved["spec"]["foundation"] == spec.foundation:
        return saved[FOUNDATION]
    return fetch_weights(spec.foundation, config.unet.foundation_weights)


def _text_encoder(settings: UNet, folder: RunFolder) -> TextEncoder | None:
    """A resumed run keeps its own, whatever has become of the original."""
    if settings.text_encoder is None:
        return None
    saved = text_encoder_of(read_for_resuming(folder.last)) if folder.last.exists() else None
    return saved or TextEncoder.fetch(settings.text_encoder, settings.fine_tune_text)
