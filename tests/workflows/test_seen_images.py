"""What a model was trained on neither scores it nor validates the next, and a stored split holds."""

import json
import shutil

import pytest
import torch

import unet
from tests.builders import as_options, tiny_params
from tests.inference_datasets import unet_command
from tests.pictures import photo, photos, write_set
from unet.config import load_config
from unet.data.splits import StoredSplit
from unet.sweep.search import _shared_split
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import plan_sweep
from unet.training.distributed import Ranks
from unet.training.run_folder import RunFolder
from unet.workflows.run_builder import build_run

pytestmark = pytest.mark.usefixtures("quick_runs")


def train(root, name, *params):
    unet.train((), tiny_params("Trainer.epochs = 1", *params), data=root / f"{name}-data", run_dir=root / name)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The first trains on the photos 0 and 1. The second starts from it, and trains on 10 and 11."""
    root = tmp_path_factory.mktemp("runs")
    write_set(root / "first-data/train", photos([0, 1, 3]))
    write_set(root / "first-data/val", photos([2]))
    write_set(root / "first-data/test", {"t.jpg": photo(3)})
    train(root, "first")
    write_set(root / "second-data/train", photos([10, 11]))
    write_set(root / "second-data/val", {"known.jpg": photo(1), **photos([12])})
    train(root, "second", f"Experiment.init_from = {(root / 'first').as_posix()!r}")
    return root


def evaluate(*arguments):
    result = unet_command("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    scores = json.loads(result.stdout)
    return scores["images"], scores["seen_in_training"]


def without_fingerprints(run, folder, **changes):
    """As the first release wrote it."""
    checkpoint = torch.load(run / "best.pt")
    del checkpoint["seen"], checkpoint["left_out"]
    folder.mkdir(parents=True)
    torch.save(checkpoint | changes, folder / "best.pt")
    return folder


def split_of(config, folder):
    run = build_run(config, RunFolder(folder), Ranks(torch.device("cpu")))
    with run.loader:
        return StoredSplit.of(run.dataset)


def test_the_run_lists_what_it_left_out(runs):
    first, second = (json.loads((runs / name / "split.json").read_text()) for name in ("first", "second"))
    assert first["left_out"] == {"train/p3.png": "the same picture as the test image test/t.jpg"}
    assert (second["valid"], list(second["left_out"])) == (["val/p12.png"], ["val/known.jpg"])
    assert "honest: 1 image: train/p3.png" in (runs / "first/train.log").read_text()


@pytest.mark.parametrize("is_old", [False, True])
def test_seen_images_are_not_scored_whatever_their_names_and_labels(runs, tmp_path, is_old):
    run = without_fingerprints(runs / "second", tmp_path / "old") if is_old else runs / "second"
    data = write_set(tmp_path / "new", {f"{seed}.jpg": photo(seed) for seed in (0, 11, 2, 20, 21)}, label="dog")
    assert evaluate(run, "--data", data, "--out", tmp_path / "out") == (3, 2)
    assert "Seen in training: 2" in (tmp_path / "out/report.html").read_text("utf-8")
    assert evaluate(run, "--data", data, "--split", "all") == (5, 2)


def test_if_every_image_was_seen_the_option_is_named(runs):
    result = unet_command("evaluate", runs / "second", "--data", runs / "second-data/train")
    assert (result.exit_code, "none is left" in result.stderr, "--split all" in result.stderr) == (2, True, True)
    assert evaluate(runs / "second", "--split", "train") == (2, 2)


def test_an_old_run_whose_data_is_gone_goes_by_its_digests(runs, tmp_path):
    gone = torch.load(runs / "first/best.pt")["data"] | {"path": str(tmp_path / "gone")}
    run = without_fingerprints(runs / "first", tmp_path / "old", data=gone)
    assert evaluate(run, "--data", write_set(tmp_path / "new", photos([0, 20], "renamed"))) == (1, 1)


@pytest.mark.parametrize("seed", range(4))
def test_fine_tuning_holds_out_only_what_is_new(runs, tmp_path, seed):
    data = write_set(tmp_path / "data", {f"{index}.jpg": photo(index) for index in (0, 1, 10, 11, 20)})
    params = tiny_params(f"Experiment.init_from = {(runs / 'second').as_posix()!r}", f"Experiment.seed = {seed}")
    split = split_of(load_config([], params, data), tmp_path / "run").digests
    assert (list(split["valid"]), len(split["train"])) == (["20.jpg"], 4)


def test_check_refuses_a_fine_tuning_with_nothing_new(runs):
    params = tiny_params(f"Experiment.init_from = {(runs / 'second').as_posix()!r}")
    result = unet_command("check", runs / "second-data/train", *as_options(params))
    assert (result.exit_code, "Experiment.init_from" in result.stderr) == (2, True)


def test_resuming_needs_neither_the_test_images_nor_the_earlier_run(runs, tmp_path):
    for name in ("first", "second"):
        data = shutil.copytree(runs / f"{name}-data", tmp_path / name, ignore=shutil.ignore_patterns("test"))
        saved = torch.load(runs / name / "last.pt")
        params = tiny_params("Experiment.init_from = 'gone'", "UNet.foundation = False")
        split = split_of(load_config([], params, data), runs / name)
        assert split == StoredSplit(saved["digests"], saved["left_out"])


def test_an_old_run_and_an_old_sweep_keep_a_split_that_parts_copies(runs, tmp_path):
    data = write_set(tmp_path / "data", photos(range(4)) | {"copy.jpg": photo(0)})
    config = load_config([], tiny_params(), data)
    today = split_of(config, tmp_path / "new").digests
    everything = today["train"] | today["valid"]
    digests = {"valid": {"copy.jpg": everything.pop("copy.jpg")}, "train": everything}
    run = without_fingerprints(runs / "first", tmp_path / "sweep/trials/0000", digests=digests)
    assert split_of(config, run).digests == digests
    plan = plan_sweep([], ["Sweep.space = {'UNet.dropout': [0.0, 0.1]}"], [data])
    assert _shared_split(plan, SweepFolder(tmp_path / "sweep"), config.data).digests == digests
