import csv
import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from tests.builders import tiny_spec
from tests.inference_builders import ColourModel, random_model
from tests.inference_datasets import unet_command, write_coco
from unet.data.dataset import load_dataset
from unet.files.guard import replacing_files
from unet.model import checkpoints
from unet.settings import Data
from unet.workflows import evaluate as assessment
from unet.workflows import load
from unet.workflows import split_selection as selection

pytestmark = pytest.mark.usefixtures("narrow_model")

HOSTILE = "=<script>alert(1)</script>"


@pytest.fixture(scope="module")
def weights():
    return random_model().state_dict()


@pytest.fixture
def train(tmp_path, weights, monkeypatch):
    """Writes a run as if trained on `data`. Its model is replaced by one that is right about painted boxes."""

    def open_run(run):
        return replace(load.open_run(run), model=ColourModel())

    def train(path, needs_reader=False, is_demo=False, **settings):
        data = Data(str(path), **settings)
        saved = Data() if is_demo else data
        splits = load_dataset(data, 7, ["train", "valid"]).splits
        digests = {name: {record.id: record.digest for record in records} for name, records in splits.items()}
        extras = {"model": weights, "score_threshold": 0.5, "needs_reader": needs_reader}
        checkpoints.write_checkpoint(
            tmp_path / "best.pt", checkpoints.describe_run(tiny_spec(), saved, 7, digests) | extras
        )
        return tmp_path / "best.pt"

    monkeypatch.setattr(assessment, "open_run", open_run)
    return train


@pytest.fixture
def run(train, tmp_path):
    return train(write_coco(tmp_path / "own", 10))


def evaluate(*arguments):
    result = unet_command("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def test_the_default_split_is_test_else_validation(train, tmp_path):
    for name, first, count in ("train", 0, 4), ("val", 4, 2), ("test", 6, 3):
        write_coco(tmp_path / "data" / name, count, first)
    run = train(tmp_path / "data")
    scores = evaluate(run)[0]
    assert (scores["split"], scores["images"], scores["ap"], scores["miou"]) == ("test", 3, 1, 1)
    assert scores["per_class"]["f1"] == {"plain": 1, "total": 1}
    assert [evaluate(run, "--split", name)[0]["images"] for name in ("train", "validation", "all")] == [4, 2, 9]
    shutil.rmtree(tmp_path / "data/test")
    assert evaluate(run)[0]["split"] == "valid"
    result = unet_command("evaluate", run, "--split", "test")
    assert (result.exit_code, "no images in the split 'test'" in result.stderr) == (2, True)


def test_validation_is_the_runs_own_after_the_data_moved_and_grew(run, tmp_path):
    write_coco(tmp_path / "moved", 16)
    for index, data in enumerate([(), ("--data", tmp_path / "moved")]):
        scores, log = evaluate(run, *data, "--out", tmp_path / str(index), "--gin-param", "Data.valid_fraction = 0.7")
        rows = csv.DictReader((tmp_path / f"{index}/images.csv").read_text("utf-8-sig").splitlines())
        assert {row["image"] for row in rows} == set(load.open_run(run).digests["valid"])
        assert (scores["split"], "too good" in log) == ("valid", False)


def test_the_demo_is_generated_again(train, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "write_demo", lambda folder: write_coco(folder, 10))
    run = train(write_coco(tmp_path / "demo", 10), is_demo=True)
    shutil.rmtree(tmp_path / "demo")
    assert unet_command("evaluate", run).stdout.startswith("2 images of the demo, split 'valid'.")


def test_another_dataset_without_splits_is_scored_whole(run, tmp_path):
    scores, log = evaluate(run, "--data", write_coco(tmp_path / "other", 5, first=10))
    assert (scores["split"], scores["images"], "all of it is scored" in log) == ("all", 5, True)
    assert "Seen in training: 8 of 10" in evaluate(run, "--split", "all")[1]


def test_classes_are_matched_by_name_and_unknown_ones_are_misses(run, tmp_path):
    other = write_coco(tmp_path / "other", 2, 10, categories=((3, "stamp"), (8, "plain")), labels=(1, 0))
    (other / "masks/classes.txt").write_text("paper\nright\nlogo\n")
    scores, log = evaluate(run, "--data", other)
    assert scores["per_class"]["iou"] == {"background": 1, "right": 0, "logo": 0}
    for metric in ("f1", "ap", "object_recall"):
        assert scores["per_class"][metric] == {"plain": 1, "stamp": 0}
    assert (scores["unknown_classes"], "stamp" in log) == ({"masks": ["logo"], "boxes": ["stamp"]}, True)


def test_the_runs_reading_settings_apply_until_the_user_binds_others(train, tmp_path):
    shutil.rmtree(write_coco(tmp_path / "own", 5) / "masks")
    labels = tmp_path / "own/annotations.json"
    labels.write_text(labels.read_text().replace("mask_file", "comment"))
    run = train(tmp_path / "own", masks_from_boxes=True)
    assert "miou" in evaluate(run)[0]
    assert "miou" not in evaluate(run, "--gin-param", "Data.masks_from_boxes = False")[0]


def test_a_run_that_needs_its_reader_asks_for_it(train, tmp_path):
    result = unet_command("evaluate", train(write_coco(tmp_path / "own"), needs_reader=True))
    assert (result.exit_code, "--config-file" in result.stderr) == (2, True)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_shows_disputes_and_keeps_text_as_text(run, tmp_path):
    other = write_coco(tmp_path / "other", 1, 10, ((1, "plain"), (2, HOSTILE)), text=HOSTILE + "!", labels=(1, 0))
    (other / "page10.png").rename(other / "=1+1.png")
    (other / "masks/page10.png").rename(other / "masks/=1+1.png")
    (other / "annotations.json").write_text((other / "annotations.json").read_text().replace("page10", "=1+1"))
    result = unet_command("evaluate", run, "--data", other, "--out", tmp_path / "out")
    assert "box_accuracy" in result.stdout and HOSTILE in result.stdout

    page = Page(tmp_path / "out/report.html")
    assert "script" not in page.tags and {HOSTILE, HOSTILE + "!"} <= set(page.texts)
    assert [source[:15] for source in page.sources] == ["data:image/jpeg"]
    [row] = csv.DictReader((tmp_path / "out/images.csv").read_text("utf-8-sig").splitlines())
    assert (row["image"], row["box_accuracy"], row["disputed"]) == ("'=1+1.png", "0.0000", "1")
    assert (
        row["disputed_labels"]
        == f"box at (42, 34, 54, 58) reading '{HOSTILE}!': labelled 'plain', predicted 'total' (1.00)"
    )

    again = unet_command("evaluate", run, "--out", tmp_path / "out")
    assert (again.exit_code, "--overwrite" in again.stderr) == (2, True)


def test_a_report_replaces_neither_a_users_table_nor_one_being_written(run, tmp_path):
    out = tmp_path / "out"
    with replacing_files(out, "evaluate", ["report.html"], overwrite=False):
        rival = unet_command("evaluate", run, "--out", out, "--overwrite")
    assert (rival.exit_code, "Another process" in rival.stderr, out.exists()) == (2, True, False)
    out.mkdir()
    (out / "images.csv").write_text("mine")
    assert unet_command("evaluate", run, "--out", out, "--overwrite").exit_code == 2
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_overwriting_leaves_a_users_own_report(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    result = unet_command("evaluate", run, "--out", tmp_path / "out", "--overwrite")
    assert (result.exit_code, (tmp_path / "out/report.html").read_text()) == (2, "mine")
