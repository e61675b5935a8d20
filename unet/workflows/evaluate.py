"""What `unet evaluate` does: read a split, score a trained model on it, and write the report."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from unet.devices import pick_device
from unet.errors import InputError, counted, some
from unet.evaluation.classes import Aligned, align_classes
from unet.evaluation.evaluator import Evaluator
from unet.evaluation.field_metrics import FieldMetrics
from unet.evaluation.metrics import Metrics
from unet.evaluation.review import Review
from unet.imaging.canvas import load_sample
from unet.inference.tiling import default_batch_size
from unet.model.network import JointUNet
from unet.structures.prediction import MaskDetail
from unet.structures.scores import Scores
from unet.workflows.load import open_run
from unet.workflows.split_selection import reading_config, select_images

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assessment:
    split: str
    images: int
    scores: Scores
    unknown_classes: dict[str, list[str]]  # 'masks', 'boxes' -> what the data has and the model lacks
    notes: list[str]  # what the data was, then anything that qualifies the scores
    review: Review | None
    field_caveats: dict[str, int]  # how many true fields each caveat touches; empty unless the model reads words
    seen_in_training: int  # images of the split


def assess(
    run: str,
    data: Sequence[str] = (),
    split: str | None = None,
    config_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    device: str | None = None,
    batch_size: int | None = None,
    with_review: bool = False,
) -> Assessment:
    trained = open_run(run)
    with tempfile.TemporaryDirectory() as scratch:
        config = reading_config(trained, config_files, gin_params, data, Path(scratch))
        chosen = pick_device(device or config.experiment.device)
        selection = select_images(trained, config.data, split)
        aligned = align_classes(selection.dataset, selection.records, trained.model.spec)
        notes = list(selection.notes)
        for kind, names in aligned.unknown.items():
            notes += [f"The model lacks these classes of {kind}, which score 0: {some(names, 30)}."] if names else []
        for note in notes:
            logger.warning("%s", note)
        review = Review(trained.model.tasks, aligned.spec, trained.score_threshold) if with_review else None
        fields = FieldMetrics(aligned.spec.box_classes, aligned.spec.text_unit)
        scores = _score(trained.model.to(chosen), aligned, chosen, batch_size, review, fields)
    for note in fields.notes():
        logger.warning("%s", note)
    source = "the demo" if config.data.path == str(Path(scratch, "demo")) else config.data.path
    if not scores.metrics:
        raise InputError(
            f"The split '{selection.split}' of {source} has no labels that this model predicts. Check --data."
        )
    summary = f"{counted(len(aligned.records), 'image')} of {source}, split '{selection.split}'."
    summary += f" Seen in training: {selection.seen_in_training:,}."
    notes, caveats = (
        [summary, *notes, *fields.notes()],
        dict(fields.caveats) if aligned.spec.text_unit == "words" else {},
    )
    seen = selection.seen_in_training
    return Assessment(selection.split, len(aligned.records), scores, aligned.unknown, notes, review, caveats, seen)


def _score(
    model: JointUNet,
    aligned: Aligned,
    device: torch.device,
    batch_size: int | None,
    review: Review | None,
    fields: FieldMetrics,
) -> Scores:
    spec = aligned.spec
    load = partial(load_sample, preprocessing=spec.preprocessing)
    images = Evaluator(aligned.records, load, spec, device, kept_bytes=0).each_image(
        model,
        batch_size or default_batch_size(spec.preprocessing, device),
        MaskDetail.CLASSES if review is None else MaskDetail.CONFIDENCE,
    )
    total = Metrics(model.tasks, spec)
    for result, metrics in tqdm(images, total=len(aligned.records), unit="image", disable=None, leave=False):
        total.merge(metrics)
        if spec.reads_text:
            fields.add(result.image.source, result.on_device.given)
        if review is not None:
            review.add(result, metrics)
    return total.scores() | fields.scores()
