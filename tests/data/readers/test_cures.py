"""Where a guess could change a label, there is one question, and each answer that it prints works when pasted."""

import ast
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from tests import dataset_writers as w
from unet.errors import InputError

BOX = [10, 6, 30, 18]
_SETTING = re.compile(r"Data\.(\w+) = ('[^']*'|\{[^}]*\}|\w+)")


def question(path):
    with pytest.raises(InputError) as raised:
        w.load(path)
    return str(raised.value)


def boxes_of(path, **settings):
    return w.records(w.load(path, **settings))[0].boxes.corners.astype(float).round(3).tolist()


def rows(text):
    def write(folder):
        for file in w.write_yolo(folder, "ab"):
            w.write(file, text)

    return write


def turn(image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    w.write_image(image, exif=exif)


def half_turn(folder):
    w.write_coco(folder, "ab", [{"category_id": 3, "bbox": [0, 0, 8, 4]}])
    turn(folder / "images" / "a.png", 3)


def few_label_files(folder):
    for file in w.write_yolo(folder, "abcde")[2:]:
        file.unlink()


def two_annotators(folder):
    box = {"x": 0, "y": 0, "height": 50, "rectanglelabels": ["cat"]}
    w.write_label_studio(folder, "ab", *([w.label_studio_result("", box | {"width": n}, "a")] for n in (25, 50)))


def list_of_numbers(folder):
    rows("0 .5 .5 .5 .5")(folder)
    w.write(folder / "test.csv", "1001\n1002")


def two_class_lists(folder):
    rows("0 .5 .5 .5 .5")(folder)
    w.write(folder / "labels" / "classes.txt", "ant")


def moved_image(folder):
    w.write_coco(folder, "ab", [{"category_id": 3, "bbox": [0, 0, 8, 4]}])
    w.write_image(folder / "later" / "a.png")
    (folder / "images" / "a.png").unlink()


@pytest.mark.parametrize(
    ("write", "answers"),
    [
        (rows("0 .5 .5 .5 .5 90"), [[[14, 2, 26, 22]], [BOX]]),
        (rows(f"0 .5 .5 .5 .5 {np.pi / 2}"), [[[14, 2, 26, 22]], [BOX]]),
        (rows("0 .5 .5 .2 .25 .45 .42 .55 .58"), [[[16, 9, 24, 15]], [[8, 6, 22, 13.92]]]),
        (rows("0 .5 .5 .5 .5 .9 1"), [[BOX], [[20, 12, 36, 24]]]),
        (rows("0 .25 .25 .75 .25 .5 .75 .9"), [[[0, 3, 25, 9]], [BOX]]),
        (half_turn, [[[0, 0, 8, 4]], [[32, 20, 40, 24]]]),
        (few_label_files, [[list(box) for _, box in w.BOXES]]),
        (two_annotators, [[[0, 0, 20, 12]]]),
        (list_of_numbers, [[BOX]]),
        (two_class_lists, [[BOX]]),
        (moved_image, [[[0, 0, 8, 4]]]),
    ],
)
def test_each_printed_answer_works(tmp_path, write, answers):
    write(tmp_path)
    printed = [pair for pair in _SETTING.findall(question(tmp_path)) if pair[0] != "skip_bad_samples"]
    assert [boxes_of(tmp_path, **{name: ast.literal_eval(value)}) for name, value in printed] == answers


@pytest.mark.parametrize(
    ("text", "expected", "has_mask"),
    [
        ("0 .5 .5 .5 .5 .9", [BOX], False),
        ("0 .5 .5 .5 .5 .9 1\n0 .5 .5 .5 .5 .8 2", [BOX], False),
        ("0 .5 .5 .5 .5\n0 0.50 0.5 0.5 0.5\n1 .5 .5 .5 .5", [BOX, BOX], False),
        ("0 .25 .25 .75 .25 .5 .75 .9 7", [BOX], True),
        ("0 .5 .25 .75 .5 .5 .75 .25 .5", [BOX], True),
        ("0 .5 .5 .6 .5 .625 .625 .5 .6", [[20, 12, 25, 15]], True),
    ],
)
def test_yolo_rows_that_explain_themselves(tmp_path, text, expected, has_mask):
    rows(text)(tmp_path)
    assert (boxes_of(tmp_path), bool(w.load(tmp_path).mask_classes)) == (expected, has_mask)


def test_roboflows_oriented_boxes_in_pixels(tmp_path):
    for split in ("train", "valid"):
        w.write_image(tmp_path / split / "images" / "a.png")
        w.write(tmp_path / split / "labelTxt" / "a.txt", "20 6 30 12 20 18 10 12 small-car 0\n")
    w.write(tmp_path / "data.yaml", "train: train/images\nval: valid/images\nnames: {0: bus, 1: small car}")
    dataset = w.load(tmp_path)
    assert [w.named_boxes(dataset, each) for each in w.records(dataset)] == [(("small car", tuple(BOX)),)] * 2


@pytest.mark.parametrize(("stated", "expected"), [((24, 40), [32, 20, 40, 24]), ((40, 24), [0, 0, 8, 4])])
def test_other_photos_settle_a_half_turn(tmp_path, stated, expected):
    half_turn(tmp_path)
    turn(tmp_path / "images" / "b.png", 6)
    document = w.coco_document("ab", [{"category_id": 3, "bbox": [0, 0, 8, 4]}])
    document["images"][1] |= dict(zip(("height", "width"), stated, strict=True))
    w.write(tmp_path / "annotations.json", document)
    assert boxes_of(tmp_path) == [expected]


@pytest.mark.parametrize("writer", [w.write_labelme, w.write_cvat, w.write_label_studio])
def test_a_tool_that_shows_photos_upright_settles_a_half_turn(tmp_path, writer):
    writer(tmp_path, "a")
    turn(next(tmp_path.rglob("a.png")), 3)
    assert boxes_of(tmp_path)[0] == [4, 2, 20, 12]


@pytest.mark.parametrize(
    ("header", "left", "settings", "expected"),
    [
        ("", 1, {}, [0, 2, 40, 24]),
        ("<source><database>The VOC2007 Database</database></source>", 5, {}, [4, 2, 40, 24]),
        ("", 0, {}, [0, 3, 40, 24]),
        ("<path>a.png</path><source><database>Unknown</database></source>", 1, {}, [1, 3, 40, 24]),
        ("", 1, {"voc_origin": 0}, [1, 3, 40, 24]),
    ],
)
def test_voc_corners(tmp_path, header, left, settings, expected):
    box = f"<bndbox><xmin>{left}</xmin><ymin>3</ymin><xmax>40</xmax><ymax>24</ymax></bndbox>"
    w.write(w.write_voc(tmp_path, "a")[0], f"<annotation>{header}<object><name>a</name>{box}</object></annotation>")
    assert boxes_of(tmp_path, **settings) == [expected]


@pytest.mark.parametrize("folder", ["masks", "semantic"])
def test_a_semantic_yaml_file(tmp_path, folder):
    for split in ("train", "val"):
        w.write_image(tmp_path / "images" / split / "a.png")
        w.write_image(tmp_path / folder / split / "a.png", w.stripes(8, 7, 9, 4))
    text = f"train: images/train\nval: images/val\nmasks_dir: {folder}\nnames: {{0: road, 1: kerb}}\n"
    w.write(tmp_path / "data.yaml", text + "label_mapping: {4: ignore_label, 9: 1, 8: 1, 7: 0}")
    dataset = w.load(tmp_path)
    assert dataset.mask_classes == ("road", "kerb")
    assert [each.mask_pixels.tolist() for each in w.records(dataset)] == [[240, 480]] * 2


@pytest.mark.parametrize("other", [w.write_yolo, w.write_coco])
def test_each_listed_dataset_loads(tmp_path, other):
    w.write_yolo(tmp_path / "my cats", "ab")
    other(tmp_path / "dogs", "ab")
    w.write(tmp_path / "my cats" / "data.yaml", "names: [lion, tiger]")
    w.write(tmp_path / "dogs" / "data.yaml", "names: [pug, boxer]")
    paths = [shlex.split(line.partition("--data ")[2])[0] for line in question(tmp_path).splitlines()[1:]]
    assert paths == [str(tmp_path / "dogs"), str(tmp_path / "my cats")]
    assert [len(w.records(w.load(path))) for path in paths] == [2, 2]


def test_a_damaged_yaml_file_of_one_dataset_does_not_hide_the_others(tmp_path):
    w.write_yolo(tmp_path / "detect", "ab")
    w.write_coco(tmp_path / "segment", "ab")
    w.write(tmp_path / "pose" / "data.yaml", "names: [")
    assert "yaml" not in question(tmp_path).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("via.json", '{"a.png1": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator"),
        ("_annotations.csv", "filename,class,xmin,ymin,xmax,ymax\n", "a table of boxes"),
        ("a.txt", "Car 0 0 0 1 2 3 4 0 0 0 0 0 0 0", "KITTI"),
        ("export.zip", "", "Unpack it"),
    ],
)
def test_a_known_format_that_is_not_read_is_named(tmp_path, name, content, said):
    w.write_image(tmp_path / "a.png")
    w.write(tmp_path / name, content)
    assert re.search(f"{name} is .*{said}", question(tmp_path))


def test_one_cause_is_one_message(tmp_path):
    document = w.coco_document(
        [f"scan {n}" for n in range(300)] + ["a"], [{"id": 7, "category_id": 3, "bbox": [500] * 4}]
    )
    w.write(tmp_path / "annotations.json", document)
    w.write_image(tmp_path / "a.png")
    title, missing, outside, *cures = question(tmp_path).splitlines()
    assert ("301 faults" in title, len(cures)) == (True, 2)
    assert re.search(r"'scan 0\.png' is missing.* 299 more: scan 1\.png, .* and 294 more", missing)
    assert "a.png: annotation 7 ('cat') lies at (500, 500)" in outside


def test_a_repair_names_the_image(tmp_path):
    w.write_coco(tmp_path, "ab", [{"category_id": 3, "bbox": [1, 1, 5, 5], "segmentation": [[1, 1, 5, 5]]}])
    assert "Polygons with fewer than three points left out: 2, in 2 files: a.png, b.png." in w.notes(w.load(tmp_path))


def test_box_only_rows_among_polygons_are_named(tmp_path):
    rows("0 .1 .1 .4 .1 .4 .5 .2 .6\n\n0 .7 .7 .2 .2")(tmp_path)
    assert "have outlines: annotation 3 of a.txt, annotation 3 of b.txt." in w.notes(w.load(tmp_path))
