"""No list or file that holds images out is passed over."""

import json

import pytest

from tests import dataset_writers as w
from unet.errors import InputError

TRAINING = ("train", "valid")


def trained_on(path, **settings):
    return "".join(record.image.stem for record in w.records(w.load(path, TRAINING, **settings)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test_list.txt", "images/a.png\nimages/b.png\n"),
        ("splits/test_ids.txt", "a\nb\n"),
        ("testlist.txt", "filename\na.png\nb.png\n"),
        ("test.txt", "images/a.png,1\nimages/b.png,0\n"),
        ("test.txt", "a 1\nb -1\n"),
        ("test.csv", ',label,image\n0,"cat, big",a.png\n1,dog,b.png\n'),
        ("test.csv", "Our test set\n\nimage;weight\na.png;1,5\nb.png;2,0\n;\n"),
        ("test.tsv", "7\ta.png\n8\tb.png\n"),
        ("test.json", '["a.png", "b.png"]'),
        ("splits.json", '{"train": ["c", "d", "e"], "test": ["a", "b"]}'),
        ("splits.yaml", "train: [c, d, e]\ntest:\n  - a\n  - b\n"),
        ("split.json", '{"a": "test", "b": "test", "c": "train", "d": "train", "e": "train"}'),
        ("metadata.csv", "file,Split\na.png,test\nb.png,test\nc.png,train\nd.png,train\ne.png,train\n"),
    ],
)
def test_lists_of_any_usual_name_and_shape_are_used(tmp_path, name, content):
    w.write_yolo(tmp_path, "abcde")
    w.write(tmp_path / name, content)
    assert trained_on(tmp_path) == "cde"
    assert w.stems(w.load(tmp_path))["test"] == ["a", "b"]


@pytest.mark.parametrize("content", ["a.png\nb.png".encode("utf-16"), b"images/a.png\nimag", b"1001\n1002\n"])
@pytest.mark.parametrize("description", ["", "names: [cat, dog]\ntrain: images\ntest: test.txt"])
def test_training_stops_at_a_test_list_that_check_stops_at(tmp_path, content, description):
    w.write_yolo(tmp_path, "abcd")
    (tmp_path / "test.txt").write_bytes(content)
    if description:
        w.write(tmp_path / "data.yaml", description)
    for splits in (None, TRAINING):
        with pytest.raises(InputError, match=r"1 fault:\n.*test\.txt"):
            w.load(tmp_path, splits)


@pytest.mark.parametrize("cut", [5, 60])
def test_training_stops_at_a_damaged_coco_test_file(tmp_path, cut):
    (whole,) = w.write_coco(tmp_path, "abcd")
    test = w.write(tmp_path / "test.json", json.dumps(w.coco_document("ab"))[:cut])
    for path, settings in ((tmp_path, {}), (whole, {"test_path": str(test)})):
        with pytest.raises(InputError, match=r"test\.json: is not valid JSON"):
            w.load(path, TRAINING, skip_bad_samples=True, **settings)


def test_a_test_list_counts_beside_a_yaml_file_and_a_named_coco_file(tmp_path):
    w.write_yolo(tmp_path / "yolo", "abcd")
    w.write(tmp_path / "yolo" / "data.yaml", "names: [cat, dog]\ntrain: images")
    (coco,) = w.write_coco(tmp_path / "coco", "abcd")
    for folder, path in ((tmp_path / "yolo",) * 2, (coco.parent, coco)):
        w.write(folder / "test.txt", "a.png")
        assert trained_on(path) == "bcd"


@pytest.mark.parametrize("name", ["test_tubes.txt", "holdout.csv"])
def test_a_list_with_a_doubtful_name_is_asked_about(tmp_path, name):
    w.write_yolo(tmp_path, "abcd")
    w.write(tmp_path / name, "a.png")
    w.write(tmp_path / "test_scores.csv", "epoch,loss\n1,0.5")
    with pytest.raises(InputError, match=f"{{'{name}': 'test'}} if it does, or {{'{name}': None}}"):
        trained_on(tmp_path)
    assert trained_on(tmp_path, split_names={name: "test"}) == "bcd"
    assert trained_on(tmp_path, split_names={name: None}) == "abcd"


def test_folds_are_not_merged(tmp_path):
    w.write_yolo(tmp_path, "abcd")
    for name, images in {"train1": "cd", "val1": "ab", "train2": "ab", "val2": "cd"}.items():
        w.write(tmp_path / f"{name}.txt", "\n".join(images))
    answer = {"train1.txt": "train", "train2.txt": None, "val1.txt": "valid", "val2.txt": None}
    with pytest.raises(InputError, match=str(answer)):
        w.load(tmp_path)
    assert w.stems(w.load(tmp_path, split_names=answer)) == {"train": ["c", "d"], "valid": ["a", "b"]}


@pytest.mark.parametrize("row", ["masks/{0}.png images/{0}.png", "images/{0}.png\tmasks/{0}.png"])
def test_a_column_of_masks_names_no_images(tmp_path, row):
    w.write_masks(tmp_path, dict.fromkeys("abc", w.stripes(0, 1)))
    w.write(tmp_path / "val.txt", row.format("a"))
    assert w.stems(w.load(tmp_path)) == {"train": ["b", "c"], "valid": ["a"]}


def test_a_yaml_file_that_lists_images(tmp_path):
    w.write_yolo(tmp_path, "abcd")
    w.write(tmp_path / "data.yaml", "train: [images/a.png, images/b.png]\nvalidation: [images/c.png]\nnames: [x, y]")
    assert w.stems(w.load(tmp_path)) == {"train": ["a", "b"], "valid": ["c"]}


@pytest.mark.parametrize("content", [json.dumps(w.coco_document("a")), '["a.png", "b.p'])
def test_training_stops_at_a_test_file_in_another_format(tmp_path, content):
    w.write_yolo(tmp_path, "abcd")
    w.write(tmp_path / "test.json", content)
    for splits in (None, TRAINING):
        with pytest.raises(InputError, match=r"several formats|test\.json: is not valid JSON"):
            w.load(tmp_path, splits)


@pytest.mark.parametrize("name", ["test.jsonl", "test_ids.xlsx", "splits.pkl"])
def test_a_list_in_a_format_that_is_not_read_is_asked_about(tmp_path, name):
    w.write_yolo(tmp_path, "abcde")
    w.write(tmp_path / name, "a")
    with pytest.raises(InputError, match=f"{{'{name}': None}}"):
        trained_on(tmp_path)
    assert trained_on(tmp_path, split_names={name: None}) == "abcde"
    w.write(
        (tmp_path / name).with_suffix(".csv"),
        "image,split\na.png,test\n" + "".join(f"{n}.png,train\n" for n in "bcde") if "splits" in name else "a.png\n",
    )
    assert trained_on(tmp_path) == "bcde"


def test_the_end_of_a_list_that_is_cut_off_cannot_be_skipped(tmp_path):
    w.write_yolo(tmp_path, "abcde")
    w.write(tmp_path / "test.txt", "images/a.png\nimag")
    with pytest.raises(InputError, match="may be cut off"):
        trained_on(tmp_path, skip_bad_samples=True)
