"""Cross-validation: a grid whose trials differ only in the images that validate."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from unet.data.dataset import lack_for_training, load_dataset
from unet.data.folds import deal_folds
from unet.data.seen import NOTHING_SEEN
from unet.data.splits import StoredSplit
from unet.errors import InputError, counted
from unet.files import write_text
from unet.reporting.spreadsheet import csv_lines
from unet.settings import Data
from unet.structures.records import Dataset
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import IMAGE_TABLE, Trial


@dataclass(frozen=True)
class Folds:
    pooled: StoredSplit  # all of whose images are dealt, whichever side they are on
    validating: dict[str, int]  # each image's fold, by id

    def split(self, fold: int) -> StoredSplit:
        digests: dict[str, dict[str, str]] = {"train": {}, "valid": {}}
        for name, digest in (self.pooled.digests["train"] | self.pooled.digests["valid"]).items():
            digests["valid" if self.validating.get(name) == fold else "train"][name] = digest
        return StoredSplit(digests, self.pooled.left_out)

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(asdict(self), indent=1) + "\n")


def plan_folds(plan: SweepPlan, folder: SweepFolder, data: Data) -> Folds:
    """Those that the folder began with, over the data as it is now; else new ones."""
    experiment, splits = plan.config.experiment, ("train", "valid")
    if folder.folds.exists():
        try:
            saved = TypeAdapter(Folds).validate_python(json.loads(folder.folds.read_bytes()))
        except ValueError as error:
            raise InputError(f"{folder.folds} is damaged. Restore it, or start anew in another --run-dir.") from error
        return replace(saved, pooled=StoredSplit.of(load_dataset(data, experiment.seed, splits, stored=saved.pooled)))
    seen = NOTHING_SEEN
    if experiment.init_from or experiment.teacher:
        from unet.workflows.seen_images import seen_before  # which imports torch

        seen = seen_before([experiment], data)
    dataset = load_dataset(data, experiment.seed, splits, seen=seen)
    records = sorted((record for name in splits for record in dataset.splits[name]), key=lambda record: record.id)
    folds = Folds(StoredSplit.of(dataset), deal_folds(records, plan.folds, experiment.seed, seen))
    for fold in range(plan.folds):
        _refuse_useless(dataset, folds.split(fold), fold)
    return folds


def _refuse_useless(dataset: Dataset, split: StoredSplit, fold: int) -> None:
    records = {record.id: record for records in dataset.splits.values() for record in records}
    splits = {name: [records[each] for each in ids] for name, ids in split.digests.items()}
    if lack := lack_for_training(replace(dataset, splits=splits)):
        raise InputError(f"Fold {fold} {lack} Or lower --folds.")


def join_image_tables(folder: SweepFolder, trials: Sequence[Trial]) -> tuple[bytes, str]:
    """The finished folds' tables as one, the most disputed images first, and a sentence about it."""
    rows = []
    for trial in trials:
        if trial.outcome and (path := folder.trial(trial.number) / IMAGE_TABLE).exists():
            text = path.read_bytes().decode("utf-8-sig", "replace")
            csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # one cell lists all of an image's disputes
            rows += [{"image": "", "fold": str(trial.number)} | row for row in csv.DictReader(io.StringIO(text))]
    rows.sort(key=lambda row: (-int(row["disputed"]), float(row["score"] or "inf"), row["image"]))
    last = ("disputed", "disputed_labels")
    header = [*dict.fromkeys(name for row in rows for name in row if name not in last), *last]
    counts = [int(row["disputed"]) for row in rows]
    sentence = (
        f"Disputed: {counted(sum(counts), 'label')} in {sum(map(bool, counts)):,} of {counted(len(rows), 'image')}, "
        f"each judged by a model that did not train on it. See {folder.path / IMAGE_TABLE}."
    )
    return csv_lines([header, *([row.get(name, "") for name in header] for row in rows)], "utf-8-sig"), sentence
