"""A trained model labels the unlabelled images, for another to learn from."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from unet import tasks
from unet.data.pseudo_labels import labels_path, with_labels, write_labels
from unet.errors import InputError, counted, some
from unet.imaging.canvas import load_scaled_image
from unet.inference.consensus import UNSURE_BOX, consensus
from unet.inference.runner import Runner
from unet.inference.views import predict_views
from unet.model.checkpoints import read_checkpoint, spec_of
from unet.parallel import map_ahead
from unet.settings import Config
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import Record
from unet.structures.spec import ModelSpec
from unet.training.distributed import Ranks
from unet.workflows.load import open_run

logger = logging.getLogger(__name__)

_AHEAD = 3  # images that are being decoded, and as many that are being stored
_LEAST_THRESHOLD = 0.05  # validation may choose 0 for a model that has learnt nothing


def check_teaching(config: Config, student: ModelSpec) -> None:
    heads = [task for task in tasks.TASKS if task.name in student.heads]
    if not {"mask_logits", "found_boxes"} & {name for task in heads for name in task.outputs(student)}:
        raise InputError(
            "Data.unlabelled_path teaches masks and where boxes are, but this model predicts neither. Remove it, or "
            "raise Criterion.segmentation_weight or Criterion.detection_weight."
        )
    if not config.experiment.teacher:
        return
    teacher = spec_of(read_checkpoint(config.experiment.teacher))
    if teacher.reads_text or teacher.preprocessing.channels > max(student.preprocessing.channels, 3):
        raise InputError("Experiment.teacher needs text or bands that these images lack. Name another run.")
    if lacking := [task for task in heads if task.name not in teacher.heads]:
        raise InputError(
            f"Experiment.teacher lacks this model's head for {lacking[0].title}. Name another run, or set "
            f"Criterion.{lacking[0].weight_setting} = 0."
        )
    for theirs, ours in ((teacher.mask_classes, student.mask_classes), (teacher.box_classes, student.box_classes)):
        if ours and theirs != ours:
            differing = some(sorted({*theirs} ^ {*ours})) if {*theirs} != {*ours} else "their order differs"
            raise InputError(f"Experiment.teacher has other classes than this data: {differing}. Train it on these.")


def labelled_by(teacher: str | Path, records: Sequence[Record], folder: Path, ranks: Ranks) -> list[Record]:
    """Labels that are in `folder` are kept. Each image is labelled by itself, so a stop changes nothing."""
    missing = ranks.from_leader(
        lambda: [i for i, each in enumerate(records) if not labels_path(folder, each).is_file()]
    )
    if missing:
        logger.info("Labelling %s with %s.", counted(len(missing), "image"), teacher)
        folder.mkdir(parents=True, exist_ok=True)
        _label(teacher, [records[index] for index in missing[ranks.rank :: ranks.size]], folder, ranks)
    ranks.gather([])
    return with_labels(records, folder)


def _label(teacher: str | Path, records: Sequence[Record], folder: Path, ranks: Ranks) -> None:
    trained = open_run(teacher)
    model, threshold = trained.model.to(ranks.device), max(trained.score_threshold, _LEAST_THRESHOLD)
    runner = Runner(model, ranks.device, graphs=True)

    def store(viewed: tuple[Record, Size, list[Prediction]]) -> None:
        record, size, views = viewed
        write_labels(labels_path(folder, record), consensus(views, size, threshold))

    images = map_ahead(lambda record: load_scaled_image(record, model.spec.preprocessing), records, _AHEAD)
    viewed = (
        (record, image.shape[:2], predict_views(runner, record.id, image, UNSURE_BOX * threshold))
        for record, image in zip(records, images, strict=True)
    )
    is_shown = ranks.leads and logger.isEnabledFor(logging.INFO)
    stored = map_ahead(store, viewed, _AHEAD)
    for _ in tqdm(stored, total=len(records), unit="image", leave=False, disable=None if is_shown else True):
        pass
