"""What labelling tools and public datasets really write, beyond each format's plain form."""

import re

import pytest

from tests import dataset_writers as w
from unet.errors import InputError
from unet.files import parsing as documents

TRAINING = ("train", "valid")


def trained_on(dataset):
    return "".join(record.image.stem for record in w.records(dataset))


def write_lists(folder, **lists):
    for name, images in lists.items():
        w.write(folder / f"{name}.txt", "\n".join(images))


def test_voc_tasks_that_disagree_put_no_image_on_two_sides(tmp_path):
    w.write_voc(tmp_path, "abcdef")
    write_lists(tmp_path / "ImageSets" / "Main", trainval="abcde", test="f")
    write_lists(tmp_path / "ImageSets" / "Layout", train="f")
    write_lists(tmp_path / "ImageSets" / "Segmentation", train="ac", val="b")
    write_lists(tmp_path / "ImageSets" / "Other", train="bf", val="c")
    assert w.stems(w.load(tmp_path)) == {"train": ["a", "d", "e"], "valid": ["b", "c"], "test": ["f"]}


@pytest.mark.parametrize(("valid", "test"), ["xx", "yy", "xy"])
def test_a_yolo_split_that_repeats_another_is_not_validated_on(tmp_path, valid, test):
    w.write_yolo(tmp_path / "x", "abc")
    w.write_yolo(tmp_path / "y", "de")
    w.write(tmp_path / "data.yaml", f"train: x/images\nval: {valid}/images\ntest: {test}/images\nnames: [a, b]")
    dataset = w.load(tmp_path, TRAINING)
    assert (trained_on(dataset), len(dataset.splits["valid"])) == ("abc", 1)


@pytest.mark.parametrize("name", ["annotations", "trainval"])
def test_splits_cut_from_a_coco_file_of_everything_are_not_trained_on(tmp_path, name):
    whole = w.write_coco(tmp_path, "abcde")[0].rename(tmp_path / f"{name}.json")
    test = w.write(tmp_path / "test.json", w.coco_document("de"))
    assert trained_on(w.load(whole, TRAINING, test_path=str(test))) == "abc"
    w.write(tmp_path / "val.json", w.coco_document("c"))
    assert w.stems(w.load(tmp_path, TRAINING)) == {"train": ["a", "b"], "valid": ["c"]}


def test_images_in_a_coco_test_file_leave_the_training_and_validation_files(tmp_path):
    w.write_coco(tmp_path, "abcdef")[0].unlink()
    train, valid, test = (
        w.write(tmp_path / f"{split}.json", w.coco_document(names))
        for split, names in {"train": "abe", "val": "cdf", "test": "ef"}.items()
    )
    for dataset in (
        w.load(tmp_path, TRAINING),
        w.load([train, valid, test], TRAINING),
        w.load(train, TRAINING, valid_path=str(valid), test_path=str(test)),
    ):
        assert w.stems(dataset) == {"train": ["a", "b"], "valid": ["c", "d"]}
    assert w.stems(w.load([train, valid, test], ["test"])) == {"test": ["e", "f"]}
    w.write(test, train.read_text())
    with pytest.raises(InputError, match=r"train\.json: lists only images that are also test images"):
        w.load(tmp_path, TRAINING)


@pytest.mark.parametrize(
    ("folders", "tested"),
    [
        (["cars_train", "cars_test"], "cd"),
        (["train", "final_test"], "cd"),
        (["photos", "test_images_v2"], "cd"),
        (["training_data/train", "training_data/test"], "cd"),
        (["train/bus", "test/train"], "cd"),
        (["train/train_station", "test/train_station"], "cd"),
        (["my_training_forms/a", "my_training_forms/b"], ""),
    ],
)
def test_names_that_their_neighbours_make_clear(tmp_path, folders, tested):
    for folder, names in zip(folders, ("ab", "cd"), strict=True):
        w.write_labelme(tmp_path / folder, names)
    assert w.stems(w.load(tmp_path)).get("test", []) == list(tested)
    assert trained_on(w.load(tmp_path, TRAINING)) == "abcd".removesuffix(tested)


@pytest.mark.parametrize("doubted", ["train_station", "train/test_tubes", "blood_test"])
def test_names_that_nothing_makes_clear(tmp_path, doubted):
    w.write_labelme(tmp_path / doubted, "ab")
    w.write_labelme((tmp_path / doubted).with_name("other"), "cd")
    name = doubted.rpartition("/")[2]
    with pytest.raises(InputError, match=f"{name}: such a name may or may not mean"):
        w.load(tmp_path, TRAINING)
    assert sorted(trained_on(w.load(tmp_path, TRAINING, split_names={name: None}))) == list("abcd")


def test_doubtful_names_of_coco_files_and_of_the_folders_that_they_list(tmp_path):
    w.write_coco(tmp_path, ["a", "b", "test_tubes/c"])[0].rename(tmp_path / "lab.json")
    with pytest.raises(InputError, match="test_tubes: such a name may"):
        w.load(tmp_path, TRAINING)
    (tmp_path / "lab.json").rename(tmp_path / "blood_test.json")
    with pytest.raises(InputError, match=r"\{'blood_test.json': None\}"):
        w.load(tmp_path, TRAINING)
    (tmp_path / "blood_test.json").rename(tmp_path / "train.json")
    assert trained_on(w.load(tmp_path, TRAINING)) == "abc"


@pytest.mark.parametrize(
    ("folders", "answer"),
    [
        (["bus_station", "train_station", "test"], {"train_station": None}),
        (["beakers", "test_tubes", "val"], {"test_tubes": None}),
        (["photos", "final_test/train"], {"final_test": None}),
        (["beakers", "blood_test", "test_tubes"], {"blood_test": None, "test_tubes": None}),
    ],
)
def test_one_question_covers_every_doubt(tmp_path, folders, answer):
    for folder, names in zip(folders, ("ab", "cd", "ef"), strict=False):
        w.write_labelme(tmp_path / folder, names)
    with pytest.raises(InputError, match=re.escape(str({folders[0]: None} | answer))):
        w.load(tmp_path, TRAINING, split_names={folders[0]: None})


def test_names_in_a_list_of_paths(tmp_path):
    for folder, names in {"train": "ab", "beakers": "cd", "test_images": "e", "blood_test": "f"}.items():
        w.write_labelme(tmp_path / folder, names)
    assert trained_on(w.load([tmp_path / "train", tmp_path / "test_images"], TRAINING)) == "ab"
    with pytest.raises(InputError, match="blood_test: such a name"):
        w.load([tmp_path / "beakers", tmp_path / "blood_test"], TRAINING)


def test_listed_coco_files_take_the_split_of_their_folders(tmp_path):
    files = [*w.write_coco(tmp_path / "train", "ab"), *w.write_coco(tmp_path / "test", "c")]
    assert trained_on(w.load(files, TRAINING)) == "ab"


def test_a_stated_test_folder_overrules_a_list(tmp_path):
    w.write_yolo(tmp_path / "all" / "main", "ab")
    w.write_yolo(tmp_path / "all" / "holdout", "c")
    w.write(tmp_path / "data.yaml", "names: [cat, dog]\ntrain: all")
    assert trained_on(w.load(tmp_path, TRAINING, split_names={"holdout": "test"})) == "ab"


def test_a_development_folder_holds_its_own_splits(tmp_path):
    for folder, name in {"dev/train": "a", "dev/val": "b", "test/train": "c", "test/val": "d"}.items():
        w.write_labelme(tmp_path / folder, name)
    assert w.stems(w.load(tmp_path)) == {"train": ["a"], "valid": ["b"], "test": ["c", "d"]}


@pytest.mark.parametrize("name", ["holdout.v2", "Holdout.V2/"])
def test_a_name_of_your_own_can_mean_a_split(tmp_path, name):
    w.write_yolo(tmp_path / "main", "ab")
    w.write_yolo(tmp_path / "holdout.v2" / "train", "c")
    for path in (tmp_path, [tmp_path / "main", tmp_path / "holdout.v2"]):
        assert w.stems(w.load(path, split_names={name: "test"}))["test"] == ["c"]
        with pytest.raises(InputError, match="has 'holdout', but the data has no folder"):
            w.load(path, TRAINING, split_names={"holdout": "test"})


@pytest.mark.parametrize("name", ["holdout", "holdout.json"])
def test_a_coco_file_is_named_with_or_without_its_suffix(tmp_path, name):
    w.write_coco(tmp_path, "abc")
    w.write(tmp_path / "holdout.json", w.coco_document("c"))
    assert trained_on(w.load(tmp_path, TRAINING, split_names={name: "test"})) == "ab"


def test_a_coco_test_file_in_its_own_folder_takes_shared_images_if_it_labels_them(tmp_path):
    w.write_coco(tmp_path, "abc")[0].unlink()
    train = w.write(tmp_path / "train" / "annotations.json", w.coco_document("abc"))
    test = w.write(tmp_path / "test" / "annotations.json", w.coco_document("c"))
    assert trained_on(w.load(tmp_path, TRAINING)) == "ab"
    assert trained_on(w.load(train, TRAINING, test_path=str(test.parent))) == "ab"
    w.write(test, w.coco_document("abc", []))
    assert trained_on(w.load(tmp_path, TRAINING)) == "abc"


def test_a_yolo_description_above_a_folder_of_labels(tmp_path):
    for name in "ab":
        w.write_image(tmp_path / "images" / "train" / f"{name}.png")
        w.write(tmp_path / "labels" / "train" / f"{name}.txt", "0 0.5 0.5 0.5 0.5 0.3 0.3 0.6 0.7")
    w.write(tmp_path / "tiger-pose.yaml", "names: [tiger]\nkpt_shape: [2, 2]")
    dataset = w.load(tmp_path / "labels" / "train")
    assert w.named_boxes(dataset, w.records(dataset)[0]) == (("tiger", (10, 6, 30, 18)),)


@pytest.mark.parametrize(
    ("keypoints", "description"),
    [("0.3 0.3 0.6 0.7", "kpt_shape: [2, 2]"), ("0.3 0.3 2 0 0 0", ""), ("0.3 0.3 1", "")],
)
def test_yolo_keypoints_are_no_polygon(tmp_path, keypoints, description):
    for file in w.write_yolo(tmp_path / "train", "ab"):
        w.write(file, f"0 0.5 0.5 0.5 0.5 {keypoints}")
    w.write(tmp_path / "data.yaml", f"names: [cat, dog]\n{description}")
    dataset = w.load(tmp_path / "train")
    assert [record.boxes.corners.tolist() for record in w.records(dataset)] == [[[10, 6, 30, 18]]] * 2
    assert not dataset.mask_classes


def test_namesakes_in_a_test_file_elsewhere_cost_no_training_image(tmp_path):
    w.write_coco(tmp_path / "one", "abc")
    (test,) = w.write_coco(tmp_path / "two", "ab")
    assert trained_on(w.load(tmp_path / "one", TRAINING, test_path=str(test))) == "abc"


def test_a_test_split_with_its_labels_withheld_is_not_empty_scenes(tmp_path):
    w.write_coco(tmp_path / "train", "ab")
    w.write_coco(tmp_path / "test", "c", [])
    dataset = w.load(tmp_path)
    assert trained_on(dataset) == "ab"
    assert "Left out 1 image without labels: c.png" in w.notes(dataset)


def test_a_folder_of_images_without_labels_is_reported(tmp_path):
    w.write_yolo(tmp_path, "ab")
    w.write_image(tmp_path / "images" / "later" / "c.png")
    assert "Left out 1 image without labels: c.png" in w.notes(w.load(tmp_path))


def test_yolo_exports_side_by_side_and_a_yaml_away_from_its_data(tmp_path):
    text = "train: day/images\nval: night/images\nnames: [a, b]\n"
    for export, names in (("x", "ab"), ("y", "cd")):
        w.write_yolo(tmp_path / "sets" / export / "day", names[0])
        w.write_yolo(tmp_path / "sets" / export / "night", names[1])
        w.write(tmp_path / "sets" / export / "data.yaml", f"{text}path: {tmp_path / 'sets' / 'x'}")
    assert w.stems(w.load(tmp_path / "sets")) == {"train": ["a", "c"], "valid": ["b", "d"]}
    assert trained_on(w.load(tmp_path / "sets" / "y" / "data.yaml")) == "cd"
    away = w.write(tmp_path / "configs" / "pets.yaml", f"{text}path: ../sets/y")
    assert w.stems(w.load(away)) == {"train": ["c"], "valid": ["d"]}


def test_cvat_rotated_boxes_and_deleted_objects(tmp_path):
    attributes = {"occluded": False, "rotation": 270.0}
    w.write_coco(tmp_path / "coco", "a", [{"category_id": 3, "bbox": [10, 10, 20, 4], "attributes": attributes}])
    box = "<name>cat</name><bndbox><xmin>10</xmin><ymin>10</ymin><xmax>30</xmax><ymax>14</ymax></bndbox>"
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    objects = f"<object>{box}{turn}</object><object>{box}<deleted>1</deleted></object>"
    w.write(w.write_voc(tmp_path / "voc", "a")[0], f"<annotation>{objects}</annotation>")
    for name in ("coco", "voc"):
        dataset = w.load(tmp_path / name)
        assert w.named_boxes(dataset, w.records(dataset)[0]) == (("cat", (18, 2, 22, 22)),)


def test_image_names_written_as_in_a_url(tmp_path):
    w.write_image(tmp_path / "images" / "a é.png")
    w.write(tmp_path / "result.json", w.coco_document(["/data/upload/1/a%20%C3%A9"]))
    assert trained_on(w.load(tmp_path)) == "a é"


def test_a_yaml_split_must_be_paths(tmp_path):
    w.write_yolo(tmp_path, "ab")
    w.write(tmp_path / "data.yaml", "train: [[images]]\nnames: [a, b]")
    with pytest.raises(InputError, match="`train` must be a path"):
        w.load(tmp_path)
    w.write(tmp_path / "data.yaml", f"train: {'x' * 300}\nnames: [a, b]")
    assert "were not found" in w.notes(w.load(tmp_path))


@pytest.mark.parametrize("read", [documents.read_json, documents.read_yaml])
def test_the_stated_nesting_is_read(tmp_path, read):
    text = "[" * 100 + "]" * 100
    assert str(read(w.write(tmp_path / "deep", text))) == text
