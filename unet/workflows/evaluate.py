"""What `unet evaluate` does: read a split, score a trained model on it, and write the report."""

import logging
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from unet.evaluation.intervals import Part, Resampled
from unet.evaluation.metrics import SCORE, Metrics
from unet.evaluation.object_metrics import ObjectMetrics
from unet.evaluation.review import WORST_SHOWN, Review
from unet.files import atomic_file
from unet.imaging.canvas import load_sample
from unet.inference.engine import Result
from unet.inference.objects import cleaned
from unet.inference.options import Options
from unet.inference.tiling import default_batch_size
from unet.model.checkpoints import Trained
from unet.settings import Config, Data
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.records import Record
from unet.structures.scores import Scores
from unet.structures.statistics import Statistics
from unet.workflows.load import open_run
from unet.workflows.results.coco_results import coco_results
from unet.workflows.split_selection import Selection, name_of_data, reading_config, select_images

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
    resampled: Resampled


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
    coco_file: Path | None = None,
) -> Assessment:
    trained = open_run(run)
    with tempfile.TemporaryDirectory() as scratch:
        config = reading_config(trained, config_files, gin_params, data, Path(scratch))
        scorer = Scorer(trained, pick_device(device or config.experiment.device), batch_size, options)
        selection = select_images(trained, config.data, split)
        source = name_of_data(config.data, Path(scratch))
        shown = WORST_SHOWN if with_review else None
        if coco_file is None or "found_boxes" not in trained.model.output_axes:
            return scorer.assess(config, selection, source, shown, target)
        with coco_results(coco_file, selection.dataset, selection.records, trained.model.spec) as add:
            return replace(scorer, on_image=add).assess(config, selection, source, shown, target)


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
class Scorer:
    trained: Trained
    device: torch.device
    batch_size: int | None
    options: Options = DEFAULT_OPTIONS
    on_image: Callable[[str, Prediction], None] | None = None  # gets each record's id

    def assess(
        self, config: Config, selection: Selection, source: str, shown: int | None, target: RecallTarget | None = None
    ) -> Assessment:
        """The review has pictures of the worst `shown` images. With None there is no review."""
        model = self.trained.model
        aligned = align_classes(selection.dataset, selection.records, with_settings(model.spec, config.fields))
        notes = list(selection.notes)
        for kind, names in aligned.unknown.items():
            notes += [f"The model lacks these classes of {kind}, which score 0: {some(names, 30)}."] if names else []
        for note in notes:
            logger.warning("%s", note)
        threshold = self.options.threshold
        if target:
            threshold = _threshold_on_validation(config.data, replace(self, on_image=None), target)
        elif threshold is None:
            threshold = self.trained.score_threshold if "found_boxes" in model.output_axes else 0.0
        by_id = {each.id: each for each in aligned.records}
        review = None if shown is None else Review(model.tasks, aligned.spec, threshold, by_id, shown)
        objects = ObjectMetrics(threshold)
        total, statistics = self.score(aligned, objects, review)
        scores, fields = total.scores() | objects.scores(), total.fields
        if not scores.metrics:
            raise InputError(
                f"The split '{selection.split}' of {source} has no labels that this model predicts. Check --data."
            )
        of_objects, groups = objects.statistics(), {document_of(each): each.group for each in aligned.records}
        parts = {name: Part(groups[name] or name, each | of_objects.get(name, {})) for name, each in statistics.items()}
        resampled = Resampled.of(parts, scores.metrics)
        resampled = resampled.with_mean(SCORE, [name for task in model.tasks for name in task.headlines])
        if score := resampled.estimates.get(SCORE):
            scores |= Scores({SCORE: score.value}, meanings={SCORE: f"mean of {', '.join(score.sources)}"})
        for note in fields.notes():
            logger.warning("%s", note)
        images, seen = len(aligned.records), selection.seen_in_training
        summary = f"{counted(images, 'image')} of {source}, split '{selection.split}'. Seen in training: {seen:,}."
        if (count := len({part.group for part in parts.values()})) < images:
            summary += f" The intervals rest on {counted(count, 'group')} of images."
        if len(objects):
            chosen_for = f", chosen on validation for {target.recall:g} of the {target.of}" if target else ""
            summary += f" Objects count from a score of {threshold:.6g}{chosen_for}."
        return Assessment(
            selection.split,
            images,
            replace(scores, intervals=resampled.intervals()),
            objects,
            aligned.unknown,
            [summary, *notes, *fields.notes()],
            review,
            dict(fields.caveats) if aligned.spec.text_unit == "words" else {},
            seen,
            self.trained.calibration or Calibration(),
            resampled,
        )

    def score(
        self, aligned: Aligned, objects: ObjectMetrics, review: Review | None = None
    ) -> tuple[Metrics, dict[str, Statistics]]:
        """Adds each image to all that is given. Also returns each document's statistics."""
        model = self.trained.model.to(self.device)
        spec, tasks = aligned.spec, model.tasks
        load = partial(load_sample, preprocessing=spec.preprocessing)
        results = Evaluator(aligned.records, load, spec, self.device, kept_bytes=0).results(
            model, self.batch_size or default_batch_size(spec.preprocessing, self.device), MaskDetail.CONFIDENCE
        )
        total, statistics = Metrics(tasks, spec, with_ceiling=True), {}
        shown = tqdm(results, total=len(aligned.records), unit="image", disable=None, leave=False)
        for document in _by_document(shown, aligned.records):
            metrics, pages = Metrics(tasks, spec, with_ceiling=True), []
            for result in document:
                truth = result.image.source
                prediction = cleaned(result.prediction(), self.options.min_confidence, self.options.min_area)
                metrics.add(truth, prediction)
                if self.on_image:
                    self.on_image(truth.id, prediction)
                named = replace(prediction, mask_classes=spec.mask_classes, box_classes=spec.box_classes)
                pages.append((result.image, prediction, objects.add(truth, named)))
            total.merge(metrics)
            statistics[document_of(truth)] = metrics.statistics()
            if review:
                scores = metrics.scores()
                for image, prediction, outcomes in pages:
                    review.add(image, prediction, scores, outcomes)
        return total, statistics


def _by_document(results: Iterable[Result], records: Sequence[Record]) -> Iterator[list[Result]]:
    """Pages finish in any order."""
    sizes, waiting = Counter(map(document_of, records)), defaultdict[str, list[Result]](list)
    for result in results:
        name = document_of(result.image.source)
        waiting[name].append(result)
        if len(waiting[name]) == sizes[name]:
            yield waiting.pop(name)


def _threshold_on_validation(settings: Data, scorer: Scorer, target: RecallTarget) -> float:
    """Never on the test split, which is then free to say what the threshold gives."""
    try:
        selection = select_images(scorer.trained, settings, "valid")
    except InputError as error:
        raise InputError(f"--target-recall needs validation images. {error}") from error
    objects = ObjectMetrics(0.0)
    scorer.score(align_classes(selection.dataset, selection.records, scorer.trained.model.spec), objects)
    threshold, best = objects.threshold_for(target.recall, target.of) if len(objects) else (None, 0.0)
    if threshold is None:
        cure = ", or pass --recall-of images if it is enough to flag an image" if target.of == "objects" else ""
        raise InputError(
            f"No threshold finds {target.recall:g} of the {target.of} in the validation split; the most is "
            f"{math.floor(best * 1000) / 1000:g}. Lower --target-recall{cure}."
        )
    return math.floor(threshold * 1e5) / 1e5  # as it is printed, and clear of rounding in another batch size
