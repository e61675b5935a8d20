"""What `unet compare` does: score runs on the same unseen images, and tell their differences from noise."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from unet.data.partition import document_id
from unet.devices import pick_device
from unet.errors import InputError, counted
from unet.evaluation.intervals import Difference, Resampled
from unet.evaluation.metrics import SCORE
from unet.files import path_list
from unet.model.checkpoints import Trained
from unet.settings import Config
from unet.workflows.evaluate import Assessment, Scorer
from unet.workflows.load import open_run
from unet.workflows.split_selection import is_same_data, name_of_data, reading_config, select_unseen

logger = logging.getLogger(__name__)

MOST_CHANGED = 10
# How a model gets its input. The other settings choose images and labels, which must be the same for all.
_OF_MODEL = ("ocr", "ocr_language", "ocr_psm", "straighten", "alpha")
_OF_MACHINE = ("Data.workers", "Data.cache_dir", "Data.cache_gigabytes", "Trainer.save_every_seconds")


class ChangedImage(NamedTuple):
    image: str
    before: float
    after: float


@dataclass(frozen=True)
class Contrast:
    """A run against the first."""

    run: str
    before: dict[str, float]
    after: dict[str, float]
    differences: dict[str, Difference]
    changed_images: list[ChangedImage]  # the largest change first


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[str]
    source: str
    split: str
    seen_in_training: int  # images of the split, which are left out
    assessments: list[Assessment]
    contrasts: list[Contrast]
    settings: dict[str, list[Any]]  # those that differ, with each run's value
    training_images: list[int]
    same_training_images: list[int]  # with the same labels as in the first run
    notes: list[str]


def compare_runs(
    runs: Sequence[str],
    data: Sequence[str] = (),
    config_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    device: str | None = None,
    batch_size: int | None = None,
) -> Comparison:
    models = [open_run(run) for run in runs]
    _refuse_other_units(runs, models)
    with tempfile.TemporaryDirectory() as scratch:
        configs = _reading_configs(models, config_files, gin_params, data, Path(scratch))
        chosen = pick_device(device or configs[0].experiment.device)
        source = name_of_data(configs[0].data, Path(scratch))
        selections = select_unseen(models, [config.data for config in configs])
        notes = list(selections[0].notes)
        if not data and not all(is_same_data(each.data.path, models[0].data.path) for each in models):
            notes.append(f"The runs trained on different data. They are scored on {source}; --data names another.")
        if len({tuple(record.digest for record in each.records) for each in selections}) > 1:
            notes.append("The runs read these images differently, so metrics of given boxes may count other words.")
        for note in notes:
            logger.warning("%s", note)
        assessments = []
        for run, model, config, selection in zip(runs, models, configs, selections, strict=True):
            logger.info("Scoring %s on %s.", run, counted(len(selection.records), "image"))
            scorer = Scorer(model, chosen, batch_size)
            assessments.append(scorer.assess(config, replace(selection, notes=()), source, shown=0))
            notes += [f"{run}: {note}" for note in assessments[-1].notes[1:]]
            model.model.cpu()
    pairs = zip(runs[1:], models[1:], assessments[1:], strict=True)
    contrasts = [_contrast(run, models[0], model, assessments[0], each) for run, model, each in pairs]
    trained = [set(model.digests["train"].values()) for model in models]
    return Comparison(
        runs,
        source,
        selections[0].split,
        selections[0].seen_in_training,
        assessments,
        contrasts,
        _differing_settings(models),
        [len(model.digests["train"]) for model in models],
        [sum(digest in trained[0] for digest in model.digests["train"].values()) for model in models],
        notes,
    )


def _refuse_other_units(runs: Sequence[str], models: Sequence[Trained]) -> None:
    units = {model.model.spec.text_unit: run for run, model in zip(runs, models, strict=True)}
    if len(units) > 1:
        raise InputError(
            f"{units['words']} learned from words and {units['entities']} from whole boxes, so their metrics mean "
            "different things. Compare runs of one kind."
        )


def _reading_configs(
    models: Sequence[Trained], files: Sequence[str], params: Sequence[str], data: Sequence[str], scratch: Path
) -> list[Config]:
    """Each run's. The data is read by the rules of the first run that trained on it, else of the first run."""
    owner = next((model for model in models if data and is_same_data(list(data), model.data.path)), models[0])
    shared = reading_config(owner, files, params, data, scratch)
    configs = []
    for model in models:
        own = reading_config(model, files, params, [*map(str, path_list(shared.data.path))], scratch).data
        own = replace(own, ocr=own.ocr or shared.data.ocr)
        configs.append(replace(shared, data=replace(shared.data, **{name: getattr(own, name) for name in _OF_MODEL})))
    return configs


def _contrast(run: str, first: Trained, second: Trained, before: Assessment, after: Assessment) -> Contrast:
    shared = [name for name in before.resampled.estimates if name in after.resampled.estimates and name != SCORE]
    if bool(first.model.spec.box_classes) != bool(second.model.spec.box_classes):  # one's AP ignores the classes
        shared = [name for name in shared if name in ("miou", "foreground_miou")]
    if not shared:
        raise InputError(f"{run} has no metric in common with the first run. Compare runs that have the same heads.")
    heads = [name for task in second.model.tasks if task in first.model.tasks for name in task.headlines]
    headlines = [name for name in heads if name in shared]
    old, new = (each.resampled.with_mean(SCORE, headlines) for each in (before, after))
    names = [*shared, *([SCORE] if headlines else [])]

    def values(resampled: Resampled) -> dict[str, float]:
        return {name: resampled.estimates[name].value for name in names}

    was, now = _image_scores(before, headlines), _image_scores(after, headlines)
    changed = [ChangedImage(name, was[name], now[name]) for name in was if now.get(name, was[name]) != was[name]]
    changed.sort(key=lambda each: (-abs(each.after - each.before), each.image))
    differences = {name: new.difference(old, name) for name in names}
    return Contrast(run, values(old), values(new), differences, changed[:MOST_CHANGED])


def _image_scores(assessment: Assessment, headlines: Sequence[str]) -> dict[str, float]:
    """As in images.csv, but of the heads that both runs have. A document's pages share one."""
    assert assessment.review is not None
    scores = {}
    for image in assessment.review.images:
        values = [image.metrics[name] for name in headlines if name in image.metrics]
        if image.score is not None:
            scores[document_id(image.id)] = fmean(values) if values else image.score
    return scores


def _differing_settings(models: Sequence[Trained]) -> dict[str, list[Any]]:
    """A checkpoint lacks a setting that is the user's code, or newer than itself."""
    stored = [model.description.get("settings", {}) for model in models]
    names = dict.fromkeys(name for each in stored for name in each if name not in _OF_MACHINE)
    values = {name: [each.get(name) for each in stored] for name in names}
    return {name: each for name, each in values.items() if len(set(map(repr, each))) > 1}
