"""Cross-validation, and sweeps over the seed."""

import csv
import json
from collections import Counter
from dataclasses import replace

import pytest

from tests.builders import CLASSIFIER_ONLY, as_options, tiny_params
from tests.inference_datasets import unet_command
from tests.pictures import as_jpeg, photo, photos, write_set
from tests.sweep_parts import plan_of, read_rows, trial_of
from unet.data.dataset import load_dataset
from unet.data.folds import deal_folds
from unet.data.seen import NOTHING_SEEN, Seen
from unet.data.splits import StoredSplit
from unet.errors import InputError, RunError
from unet.settings import Data
from unet.sweep.folds import plan_folds
from unet.sweep.ranking import ranks, winner
from unet.sweep.search import run_sweep
from unet.sweep.spread import spread_figures
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import plan_sweep

pytestmark = pytest.mark.usefixtures("quick_sweeps")

QUICK = tiny_params(*CLASSIFIER_ONLY, "Trainer.epochs = 1")


def records_of(folder, **settings):
    return [record for split in load_dataset(Data(str(folder), **settings), 0).splits.values() for record in split]


def test_folds_keep_groups_and_copies_together_and_spread_each_class(tmp_path):
    pictures = {f"g{seed // 2:02}_{seed}.png": photo(seed) for seed in range(22)}
    pictures |= {"g11_0.png": as_jpeg(photo(0)), "g12_0.png": photo(99)}
    records = records_of(write_set(tmp_path, pictures), group_by=r"g\d+")
    rare = {"g03_6.png", "g05_10.png", "g07_14.png"}
    records = [replace(r, boxes=replace(r.boxes, labels=r.boxes.labels + (r.id in rare))) for r in records]
    for seed in range(5):
        folds = deal_folds(records, 3, seed, NOTHING_SEEN)
        assert folds.keys() == pictures.keys()
        assert len({(name[:3], fold) for name, fold in folds.items()}) == 13
        assert folds["g11_0.png"] == folds["g00_0.png"]
        assert {folds[name] for name in rare} == {0, 1, 2}
        assert all(7 <= size <= 9 for size in Counter(folds.values()).values())
    seen = Seen.of(record for record in records if record.id == "g02_4.png")
    assert pictures.keys() - deal_folds(records, 3, 0, seen) == {"g02_4.png", "g02_5.png"}
    with pytest.raises(InputError, match="has 12 such groups"):
        deal_folds(records, 13, 0, NOTHING_SEEN)


def test_folds_pool_training_and_validation_and_never_hold_a_test_image(tmp_path):
    write_set(tmp_path / "data/train", photos(range(5)) | {"copy.png": photo(8)})
    write_set(tmp_path / "data/valid", photos([5, 6]))
    write_set(tmp_path / "data/test", photos([7, 8]))
    data = Data(str(tmp_path / "data"))
    folds = plan_folds(plan_sweep([], [], [data.path], folds=3), SweepFolder(tmp_path / "cv"), data)
    wanted = [*(f"train/p{n}.png" for n in range(5)), "valid/p5.png", "valid/p6.png"]
    assert sorted(name for fold in range(3) for name in folds.split(fold).digests["valid"]) == wanted
    for split in map(folds.split, range(3)):
        assert sorted([*split.digests["train"], *split.digests["valid"]]) == wanted
        assert StoredSplit.of(load_dataset(data, 0, ["train", "valid"], stored=split)) == split


def test_a_cross_validation_reviews_every_image_and_resumes(invoices, tmp_path, monkeypatch):
    def full_after_one_fold(folder, trials):
        if folder.trial(0).exists():
            raise RunError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(SweepFolder, "require_disk_space", full_after_one_fold)
        options = as_options([*QUICK, "Sweep.trials_per_device = 1"])
        assert unet_command("train", "--folds", 2, "--data", invoices, "--run-dir", tmp_path, *options).exit_code == 1
    first = (tmp_path / "trials/0000/best.pt").stat().st_mtime_ns
    assert "has 2 folds" in unet_command("train", "--folds", 3, "--run-dir", tmp_path, "--resume").stderr
    result = unet_command("train", "--run-dir", tmp_path, "--resume")
    assert result.exit_code == 0, result.output
    assert (tmp_path / "trials/0000/best.pt").stat().st_mtime_ns == first

    rows = list(csv.DictReader((tmp_path / "images.csv").read_text("utf-8-sig").splitlines(keepends=True)))
    assert len({row["image"] for row in rows}) == len(rows) == 5
    for row in rows:
        split = json.loads((tmp_path / f"trials/000{row['fold']}/split.json").read_text())
        assert row["image"] in split["valid"] and row["image"] not in split["train"]
    a, b = (float(row["score"]) for row in read_rows(tmp_path))
    assert ["score", f"{(a + b) / 2:.4f}", f"{abs(a - b) / 2**0.5:.4f}"] in [
        line.split()[:3] for line in result.stdout.splitlines()
    ]
    assert not (tmp_path / "best.gin").exists()


def test_folds_search_nothing():
    with pytest.raises(InputError, match=r"Sweep\.space is set"):
        plan_sweep([], ["Sweep.space = {'Trainer.epochs': [1, 2]}"], [], folds=2)


def test_seeds_share_one_split_and_none_wins(invoices, tmp_path):
    splits = [StoredSplit.of(load_dataset(Data(str(invoices)), seed)) for seed in range(1, 9)]
    other = next(seed for seed, split in enumerate(splits, 1) if split != splits[0])
    result = run_sweep([], [*QUICK, f"Sweep.space = {{'Experiment.seed': [{other}, 1]}}"], [invoices], tmp_path)
    assert result.error is None and "rank" not in result.table and "std" in result.table
    assert len({path.read_text() for path in tmp_path.glob("trials/*/split.json")}) == 1
    assert "Experiment.seed = 1\n" in (tmp_path / "best.gin").read_text()
    assert json.loads((tmp_path / "spread.json").read_text())[0]["metrics"]["score"]["trials"] == 2


def test_settings_are_ranked_by_their_mean_over_the_seeds():
    plan = plan_of({"Experiment.seed": [10, 2], "Trainer.epochs": [1, 2]})
    cells = [("10", "1", 0.9), ("2", "1", 0.3), ("10", "2", 0.8), ("2", "2", 0.6)]
    trials = [
        trial_of(n, {"Experiment.seed": seed, "Trainer.epochs": epochs}, "complete", value, metrics={"score": value})
        for n, (seed, epochs, value) in enumerate(cells)
    ]
    assert not plan.prunes
    assert ranks(plan, trials) == {2: 1, 3: 1, 0: 2, 1: 2}
    assert winner(trials, plan.sign, plan.repeated).number == 3
    expected = {"mean": 0.7, "std": 0.02**0.5, "min": 0.6, "max": 0.8, "trials": 2}
    assert spread_figures(plan, trials)[0]["metrics"]["score"] == pytest.approx(expected)
    assert plan_of({"seed": [1, 2]}, "seed = 1", "Experiment.seed = %seed").repeated == "seed"
