"""Which images `unet evaluate` and `unet compare` score."""

import logging
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from unet.config import format_config, load_config
from unet.data.dataset import inspect_dataset
from unet.data.demo import write_demo
from unet.data.problems import DatasetError, by_cause
from unet.data.readers.entry import OWN_WORDS
from unet.data.seen import Seen
from unet.data.splits import StoredSplit
from unet.documents.sources import NAMED_SOURCES
from unet.errors import InputError, counted, some
from unet.files import path_list
from unet.model.checkpoints import Trained
from unet.settings import Config, Data
from unet.structures.records import Dataset, Record, TextUnit
from unet.workflows.seen_images import seen_by, stored_split

logger = logging.getLogger(__name__)

_OF_ONE_DATASET = (
    *("valid_path", "test_path", "images_dir", "masks_dir", "class_file", "format", "group_by"),
    *("pairs", "masks_hold", "yolo_rows", "voc_origin", "corrections"),
)
_MOST_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Selection:
    split: str  # or 'all'
    dataset: Dataset
    records: list[Record]
    notes: tuple[str, ...] = ()
    seen_in_training: int = 0  # images of the split, whether or not they are among the records

    def noting(self, note: str) -> "Selection":
        return replace(self, notes=(*self.notes, note))


def reading_config(
    trained: Trained, files: Sequence[str], params: Sequence[str], data: Sequence[str], scratch: Path
) -> Config:
    """The run's reading settings under the user's. With no path, the demo is written into `scratch`."""
    path = load_config(files, params, data).data.path or trained.data.path
    saved, is_own = trained.data, is_same_data(path, trained.data.path)
    if not is_own:
        saved = replace(saved, **dict.fromkeys(_OF_ONE_DATASET))  # type: ignore[arg-type]
        saved = replace(saved, ocr=saved.ocr if saved.ocr in (*NAMED_SOURCES, OWN_WORDS) else None)
    (scratch / "run.gin").write_text(format_config(Config(data=saved), {}), encoding="utf-8")
    config = load_config([scratch / "run.gin", *files], params)
    if is_own and trained.needs_reader and config.data.reader is None:
        raise InputError(f"This run's data needs Data.reader. Pass --config-file {trained.folder / 'config.gin'}")
    if path is None:
        write_demo(scratch / "demo")
    return replace(config, data=replace(config.data, path=path or str(scratch / "demo")))


def name_of_data(settings: Data, scratch: Path) -> str:
    """`scratch` is that of `reading_config`."""
    return "the demo" if settings.path == str(scratch / "demo") else ", ".join(map(str, path_list(settings.path)))


def select_images(trained: Trained, settings: Data, split: str | None) -> Selection:
    """Without a `split`: test, else validation. Another dataset without named splits is taken whole."""
    if settings.ocr:
        _refuse_other_unit(trained, "words")  # before the OCR runs
    selection = _select(trained, settings, split)
    if not selection.records:
        cure = "Choose another --split, or leave it out." if split else "Check --data."
        raise InputError(f"{settings.path} has no images in the split '{selection.split}'. {cure}")
    _refuse_other_unit(trained, selection.dataset.text_unit)
    _log_problems(selection.dataset)
    return _without_seen(selection, seen_by(trained.description, settings), keeps=split in ("train", "all"))


def select_unseen(models: Sequence[Trained], settings: Sequence[Data]) -> list[Selection]:
    """The same images for each model, read with its own `settings`: the test split, else all that none trained on."""
    first, readings = models[0], list[Selection]()
    for model, own in zip(models, settings, strict=True):
        if own.ocr:
            _refuse_other_unit(model, "words")
        if (earlier := settings.index(own)) < len(readings):
            reading = readings[earlier]
        elif not (reading := _select(first, own, "test")).records:
            reading = _select(first, own, "all")
        _refuse_other_unit(model, reading.dataset.text_unit)
        readings.append(reading)
    _log_problems(readings[0].dataset)
    split, count = readings[0].split, len(readings[0].records)
    seen = set[str]()
    for model, own, reading in zip(models, settings, readings, strict=True):
        seen |= {each.id for each in compress(reading.records, seen_by(model.description, own).among(reading.records))}
    kept = set.intersection(*({each.id for each in reading.records} for reading in readings)) - seen
    if not kept:
        raise InputError(
            f"Of {counted(count, 'image')} in the split '{split}' of {settings[0].path}, there is none that no run "
            "trained on. Name other images with --data."
        )
    notes = [f"Seen in training by a run: {len(seen):,} of {counted(count, 'image')}. They are left out."] * bool(seen)
    validated = {digest for model in models for digest in model.digests["valid"].values()}
    if chose := sum(each.id in kept and each.digest in validated for each in readings[0].records):
        notes.append(
            f"{chose:,} of {counted(len(kept), 'image')} chose a run's best model in validation, which flatters that "
            "run. A test split is fairer."
        )
    return [
        Selection(split, each.dataset, [one for one in each.records if one.id in kept], tuple(notes), len(seen))
        for each in readings
    ]


def _log_problems(dataset: Dataset) -> None:
    problems = by_cause(dataset.problems)
    for problem in problems[:_MOST_PROBLEMS_SHOWN]:
        logger.warning("%s: %s", problem.file, problem.message)
    if len(problems) > _MOST_PROBLEMS_SHOWN:
        logger.warning("`unet check` lists %d more such notes.", len(problems) - _MOST_PROBLEMS_SHOWN)


def _without_seen(selection: Selection, seen: Seen, keeps: bool) -> Selection:
    """Counts the images that the model was trained on. `keeps` is for a user who asked to score them."""
    unseen = [
        record for record, known in zip(selection.records, seen.among(selection.records), strict=True) if not known
    ]
    count = len(selection.records) - len(unseen)
    selection = replace(selection, seen_in_training=count)
    if not count:
        return selection
    note = f"Seen in training: {count:,} of {counted(len(selection.records), 'image')}"
    if keeps:
        return selection.noting(f"{note}, so these scores are too good.")
    if not unseen:
        raise InputError(
            f"{note} of the split '{selection.split}', so none is left to score. Name other images with --data. "
            "To score these all the same, pass --split all or --split train."
        )
    return replace(selection, records=unseen).noting(f"{note}. They are left out of the scores.")


def _refuse_other_unit(trained: Trained, unit: TextUnit) -> None:
    if trained.model.spec.text_unit == "words" and unit == "entities":
        raise InputError(
            "This model learned from words, so it cannot be scored on whole entities. Say where this dataset's words "
            "come from: --gin-param \"Data.ocr = 'auto'\", or its folder of word files."
        )
    if trained.model.spec.text_unit == "entities" and unit == "words":
        raise InputError(
            "This model learned from whole entities, so it cannot be scored on words. Unset Data.ocr, and name a "
            "dataset with boxes."
        )


def _select(trained: Trained, settings: Data, split: str | None) -> Selection:
    digests, own_split = trained.digests, stored_split(trained.description)

    def read(
        name: str, splits: Collection[str] | None, unnamed: str = "train", stored: StoredSplit | None = None
    ) -> Selection:
        dataset, faults = inspect_dataset(settings, trained.seed, splits, unnamed, stored, to_train=False)
        if faults:
            raise DatasetError(faults)
        return Selection(name, dataset, [record for records in dataset.splits.values() for record in records])

    def is_copy(selection: Selection) -> bool:
        """Of the training data, which may have been moved."""
        present = {(record.id, record.digest) for record in selection.records}
        return any(pair in present for pair in digests["train"].items()) and present >= digests["valid"].items()

    is_own = is_same_data(settings.path, trained.data.path) and settings.valid_path == trained.data.valid_path
    if split == "all":
        return read("all", None, stored=own_split if is_own else None)
    if split in (None, "test") or not is_own:
        test = read("test", ["test"])
        if not test.records and not is_own:
            whole = read("all", ["test"], unnamed="test")
            if whole.records and not is_copy(whole):
                return whole.noting("This dataset has no named splits, so all of it is scored.")
        if split == "test" or (split is None and test.records):
            return test
    both = read(split or "valid", ["train", "valid"], stored=own_split)
    if is_own or is_copy(both):
        return _as_in_training(both, digests[both.split].keys())
    both = read(both.split, ["train", "valid"])
    return replace(both, records=both.dataset.splits.get(both.split, []))


def _as_in_training(selection: Selection, ids: Set[str]) -> Selection:
    """By the run's own list, which holds even if the dataset has grown since."""
    selection = replace(selection, records=[record for record in selection.records if record.id in ids])
    if gone := sorted(ids - {record.id for record in selection.records}):
        return selection.noting(f"The dataset has lost {counted(len(gone), 'image')} of this split: {some(gone)}.")
    return selection


def is_same_data(first: str | list[str] | None, second: str | list[str] | None) -> bool:
    return _places(first) == _places(second)


def _places(paths: str | list[str] | None) -> list[Path]:
    return [Path(path).expanduser().resolve() for path in path_list(paths)]
