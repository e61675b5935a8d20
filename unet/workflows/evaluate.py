"""What `unet evaluate` does: read a split, score a trained model on it, and write the report."""

import logging
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from tqdm import tqdm

from unet.devices import pick_device
from unet.documents.confidence import Calibration
from unet.documents.expected import document_of
from unet.documents.field_plan import with_settings
from unet.errors import InputError, counted, some
from unet.evaluation.classes import Aligned, align_classes
from unet.evaluation.evaluator import Evaluator
from unet.evaluation.metrics import Metrics
from unet.evaluation.object_metrics import ObjectMetrics
from unet.evaluation.review import Review
from unet.files import atomic_file
from unet.imaging.canvas import load_sample
from unet.inference.engine import Result
from unet.inference.objects import cleaned
from unet.inference.predictor import Options
from unet.inference.tiling import default_batch_size
from unet.model.checkpoints import Trained
from unet.model.network import JointUNet
from unet.settings import Data
from unet.structures.prediction import MaskDetail
from unet.structures.records import Record
from unet.structures.scores import Scores
from unet.workflows.load import open_run
from unet.workflows.split_selection import reading_config, select_images

logger = logging.getLogger(__name__)

DEFAULT_OPTIONS = Options()


@dataclass(frozen=True)
class RecallTarget:
    recall: float
    of: Literal["objects", "images"] = "objects"


@dataclass(frozen=True)
class Assessment:
    split: str
    images: int
    scores: Scores
    objects: ObjectMetrics
    unknown_classes: dict[str, list[str]]  # 'masks', 'boxes' -> what the data has and the model lacks
    notes: list[str]  # what the data was, then anything that qualifies the scores
    review: Review | None
    field_caveats: dict[str, int]  # how many true fields each caveat touches; empty unless the model reads words
    seen_in_training: int  # images of the split
    calibration: Calibration


def assess(
    run: str,
    data: Sequence[str] = (),
    split: str | None = None,
    config_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    device: str | None = None,
    batch_size: int | None = None,
    with_review: bool = False,
    options: Options = DEFAULT_OPTIONS,
    target: RecallTarget | None = None,
) -> Assessment:
    trained = open_run(run)
    with tempfile.TemporaryDirectory() as scratch:
        config = reading_config(trained, config_files, gin_params, data, Path(scratch))
        chosen = pick_device(device or config.experiment.device)
        selection = select_images(trained, config.data, split)
        aligned = align_classes(selection.dataset, selection.records, with_settings(trained.model.spec, config.fields))
        notes = list(selection.notes)
        for kind, names in aligned.unknown.items():
            notes += [f"The model lacks these classes of {kind}, which score 0: {some(names, 30)}."] if names else []
        for note in notes:
            logger.warning("%s", note)
        scorer = _Scorer(trained.model.to(chosen), chosen, batch_size, options)
        threshold = options.threshold
        if target:
            threshold = _threshold_on_validation(trained, config.data, scorer, target)
        elif threshold is None:
            threshold = trained.score_threshold if "found_boxes" in trained.model.output_axes else 0.0
        review = (
            Review(trained.model.tasks, aligned.spec, threshold, {each.id: each for each in aligned.records})
            if with_review
            else None
        )
        objects = ObjectMetrics(threshold)
        total = scorer.score(aligned, objects, review)
    scores, fields = total.scores() | objects.scores(), total.fields
    for note in fields.notes():
        logger.warning("%s", note)
    source = "the demo" if config.data.path == str(Path(scratch, "demo")) else config.data.path
    if not scores.metrics:
        raise InputError(
            f"The split '{selection.split}' of {source} has no labels that this model predicts. Check --data."
        )
    summary = f"{counted(len(aligned.records), 'image')} of {source}, split '{selection.split}'."
    summary += f" Seen in training: {selection.seen_in_training:,}."
    if len(objects):
        chosen_for = f", chosen on validation for {target.recall:g} of the {target.of}" if target else ""
        summary += f" Objects count from a score of {threshold:.6g}{chosen_for}."
    notes, caveats = (
        [summary, *notes, *fields.notes()],
        dict(fields.caveats) if aligned.spec.text_unit == "words" else {},
    )
    images, seen = len(aligned.records), selection.seen_in_training
    calibration = trained.calibration or Calibration()
    return Assessment(
        selection.split, images, scores, objects, aligned.unknown, notes, review, caveats, seen, calibration
    )


def write_report(result: Assessment, title: str, page: Path, table: Path) -> None:
    from unet.reporting.report import render_report
    from unet.reporting.spreadsheet import image_table

    assert result.review is not None
    measured = {name for image in result.review.images for name in image.metrics}
    columns = [name for name in result.scores.metrics if name in measured]
    contents = {
        page: render_report(title, result.notes, result.scores, result.review, result.objects, result.calibration),
        table: image_table(result.review.worst_first(), columns),
    }
    for path, content in contents.items():
        with atomic_file(path) as file:
            file.write(content)


@dataclass(frozen=True)
class _Scorer:
    model: JointUNet
    device: torch.device
    batch_size: int | None
    options: Options

    def score(self, aligned: Aligned, objects: ObjectMetrics, review: Review | None = None) -> Metrics:
        """Adds each image to all that is given."""
        spec, tasks = aligned.spec, self.model.tasks
        load = partial(load_sample, preprocessing=spec.preprocessing)
        results = Evaluator(aligned.records, load, spec, self.device, kept_bytes=0).results(
            self.model, self.batch_size or default_batch_size(spec.preprocessing, self.device), MaskDetail.CONFIDENCE
        )
        total = Metrics(tasks, spec, with_ceiling=True)
        shown = tqdm(results, total=len(aligned.records), unit="image", disable=None, leave=False)
        for document in _by_document(shown, aligned.records):
            metrics, pages = Metrics(tasks, spec, with_ceiling=True), []
            for result in document:
                truth = result.image.source
                prediction = cleaned(result.prediction(), self.options.min_confidence, self.options.min_area)
                metrics.add(truth, prediction)
                named = replace(prediction, mask_classes=spec.mask_classes, box_classes=spec.box_classes)
                pages.append((result.image, prediction, objects.add(truth, named)))
            total.merge(metrics)
            if review:
                scores = metrics.scores()
                for image, prediction, outcomes in pages:
                    review.add(image, prediction, scores, outcomes)
        return total


def _by_document(results: Iterable[Result], records: Sequence[Record]) -> Iterator[list[Result]]:
    """Pages finish in any order."""
    sizes, waiting = Counter(map(document_of, records)), defaultdict[str, list[Result]](list)
    for result in results:
        name = document_of(result.image.source)
        waiting[name].append(result)
        if len(waiting[name]) == sizes[name]:
            yield waiting.pop(name)


def _threshold_on_validation(trained: Trained, settings: Data, scorer: _Scorer, target: RecallTarget) -> float:
    """Never on the test split, which is then free to say what the threshold gives."""
    try:
        selection = select_images(trained, settings, "valid")
    except InputError as error:
        raise InputError(f"--target-recall needs validation images. {error}") from error
    objects = ObjectMetrics(0.0)
    scorer.score(align_classes(selection.dataset, selection.records, trained.model.spec), objects)
    threshold, best = objects.threshold_for(target.recall, target.of) if len(objects) else (None, 0.0)
    if threshold is None:
        cure = ", or pass --recall-of images if it is enough to flag an image" if target.of == "objects" else ""
        raise InputError(
            f"No threshold finds {target.recall:g} of the {target.of} in the validation split; the most is "
            f"{math.floor(best * 1000) / 1000:g}. Lower --target-recall{cure}."
        )
    return math.floor(threshold * 1e5) / 1e5  # as it is printed, and clear of rounding in another batch size
