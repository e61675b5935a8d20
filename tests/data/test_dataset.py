import re
import shutil
import sys
from pathlib import Path

import pytest

from tests import dataset_writers as w
from unet.config import load_config
from unet.data.dataset import describe_splits, load_dataset
from unet.errors import InputError
from unet.settings import Data


def test_the_demo_loads_cleanly(invoices):
    dataset = w.load(invoices)
    assert (len(dataset.mask_classes), len(dataset.box_classes), len(w.records(dataset))) == (9, 14, 5)
    assert all(any(record.boxes.texts) and record.mask is not None for record in w.records(dataset))
    assert describe_splits(dataset)[0] == "Dataset: coco, 14 box classes, 9 mask classes"


def test_identical_images_stay_on_one_side(tmp_path):
    w.write_voc(tmp_path, [f"{name}{number}" for name in ("scan", "zz copy ") for number in range(15)])
    for number in range(15):
        shutil.copy(tmp_path / "JPEGImages" / f"scan{number}.png", tmp_path / "JPEGImages" / f"zz copy {number}.png")
    valid = w.stems(w.load(tmp_path))["valid"]
    assert valid
    assert {name[8:] for name in valid if "copy" in name} == {name[4:] for name in valid if "scan" in name}


def test_pages_of_one_document_stay_on_one_side(tmp_path):
    w.write_voc(tmp_path, [f"inv{number}_page{page}" for number in range(10) for page in range(3)])
    sides = w.stems(w.load(tmp_path, group_by=r"(.*)_page"))
    train, valid = ({name.partition("_")[0] for name in sides[side]} for side in ("train", "valid"))
    assert (len(train | valid), train & valid) == (10, set())


def test_warns_of_classes_that_validation_lacks(tmp_path, log):
    w.write_coco(tmp_path / "train", "ab")
    w.write_coco(tmp_path / "val", "c", [{"category_id": 3, "bbox": [1, 1, 5, 5]}])
    notes = w.notes(w.load(tmp_path))
    assert all(line in log.text for line in notes.splitlines())
    assert "valid split lacks, which are not scored: dög" in notes


def test_several_datasets_share_their_class_tables(tmp_path):
    w.write_yolo(tmp_path / "boxes", "ab")
    w.write_masks(tmp_path / "x", {"a": w.stripes(0, 1)}, "background\nsky\nroad")
    w.write_masks(tmp_path / "y", {"a": w.stripes(0, 1)}, "_background_\nroad")
    dataset = w.load([tmp_path / name for name in ("boxes", "x", "y")])
    assert (dataset.format, dataset.mask_classes) == ("yolo+masks", ("background", "sky", "road"))
    kinds = [(each.id, each.boxes is not None, each.mask and w.mask_of(each).max()) for each in w.records(dataset)]
    assert kinds[1:] == [("boxes/images/b.png", True, None), ("x/images/a.png", False, 1), ("y/images/a.png", False, 2)]


def test_settings_name_each_part(tmp_path):
    for name in ("one", "two", "three"):
        w.write_coco(tmp_path / "set" / name, [f"{name}1", f"{name}2"])
    parts = {"valid_path": str(tmp_path / "set" / "two"), "test_path": str(tmp_path / "set" / "three")}
    assert w.stems(w.load(tmp_path / "set", **parts)) == {
        "train": ["one1", "one2"],
        "valid": ["two1", "two2"],
        "test": ["three1", "three2"],
    }
    w.write_image(tmp_path / "far" / "a.png")
    w.write_image(tmp_path / "own" / "painted" / "a.png", w.stripes(0, 1))
    w.write(tmp_path / "own" / "legend.txt", "background\nrust")
    dataset = w.load(tmp_path / "own", images_dir="../far", masks_dir="painted", class_file="legend.txt")
    assert (dataset.mask_classes, w.records(dataset)[0].image) == (("background", "rust"), tmp_path / "far" / "a.png")


@pytest.mark.parametrize(
    ("path", "valid_path", "test_path", "setting"),
    [
        ("one", "two", "two", "Data.valid_path"),
        ("one", "link", "two", "Data.valid_path"),
        ("one", "two/annotations.json", "two", "Data.valid_path"),
        ("one", None, "one", "Data.path"),
        ("one", None, ".", "Data.path"),
        (["one", "test"], "test", None, "Data.valid_path"),
    ],
)
def test_the_test_split_cannot_double_as_another(tmp_path, monkeypatch, path, valid_path, test_path, setting):
    monkeypatch.chdir(tmp_path)
    for name in ("one", "two", "test"):
        w.write_coco(tmp_path / name, [f"{name}1", f"{name}2"])
    (tmp_path / "link").symlink_to("two")
    with pytest.raises(InputError, match=f"{setting} names .* belongs to the test split"):
        load_dataset(Data(path, valid_path=valid_path, test_path=test_path), 0, ("train", "valid"))


def test_a_file_of_everything_beside_the_splits_is_not_trained_on(tmp_path):
    w.write_coco(tmp_path, "abc")
    w.write(tmp_path / "train.json", w.coco_document("ab"))
    w.write(tmp_path / "test.json", w.coco_document("c"))
    assert [record.image.stem for record in w.records(w.load(tmp_path, ("train", "valid")))] == ["a", "b"]


def test_unnamed_data_can_be_one_whole_split(tmp_path):
    w.write_coco(tmp_path / "test", "abc")
    settings = Data(path=str(tmp_path / "test"))
    assert load_dataset(settings, 0, ("test",)).splits == {}
    assert w.stems(load_dataset(settings, 0, ("test",), unnamed="test")) == {"test": ["a", "b", "c"]}


def test_training_needs_two_images_and_a_path(tmp_path):
    w.write_coco(tmp_path, "a")
    with pytest.raises(InputError, match="too few"):
        w.load(tmp_path, ("train", "valid"))
    with pytest.raises(InputError, match="gone: does not exist"):
        w.load(tmp_path / "gone")


def test_the_digest_follows_the_labels(tmp_path):
    digests = set()
    for text, value in (("a", 1), ("b", 1), ("b", 0)):
        w.write_coco(tmp_path, "a", [{"category_id": 3, "bbox": [1, 1, 5, 5], "text": text}])
        w.write_image(tmp_path / "masks" / "a.png", w.stripes(0, 1, value))
        digests.add(w.records(w.load(tmp_path))[0].digest)
    assert len(digests) == 3


def test_the_reader_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    section = (
        (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8").partition("## Your own reader")[2]
    )
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    w.write(tmp_path / "my_reader.py", blocks["python"])
    w.write(tmp_path / "set" / "labels.csv", blocks["csv"])
    for name in ("a", "b"):
        w.write_image(tmp_path / "set" / "scans" / f"{name}.png")
    config = load_config([w.write(tmp_path / "own.gin", blocks["gin"])], data=str(tmp_path / "set"))
    dataset = load_dataset(config.data, 0)
    assert w.stems(dataset) == {"train": ["a"], "valid": ["b"]}
    assert w.named_boxes(dataset, dataset.splits["train"][0]) == (("total", (4, 2, 20, 12)), ("date", (22, 2, 38, 12)))
    assert dataset.splits["train"][0].boxes.texts == ("12.50", "1 May")
