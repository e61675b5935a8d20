import ast
import re

import pytest

from tests import dataset_writers as w
from unet.data.dataset import inspect_dataset
from unet.errors import InputError
from unet.settings import Data

TRIANGLE = {"label": "cat", "points": [[0, 0], [40, 0], [0, 24]]}
SMALL = {"label": "spot", "points": [[2, 2], [9, 2], [2, 9]]}
BOX = {"label": "dog", "shape_type": "rectangle", "points": [[30, 14], [38, 22]]}


def test_each_answer_about_a_void_class_works(tmp_path):
    w.write_masks(tmp_path, {"a": w.stripes(0, 1, 2)}, "background\ncar\nVoid")
    with pytest.raises(InputError) as question:
        w.load(tmp_path, class_map={"car": "van"})
    answers = map(ast.literal_eval, re.findall(r"Data\.class_map = (\{.*\})", str(question.value)))
    datasets = [w.load(tmp_path, class_map=answer) for answer in answers]
    assert [w.mask_of(w.records(dataset)[0])[0, 15] for dataset in datasets] == [255, 0, 2]
    assert [dataset.mask_classes[1:] for dataset in datasets] == [("van",), ("van",), ("van", "Void")]


def test_a_mistyped_class_stops_a_training_but_a_scored_dataset_may_lack_one(tmp_path):
    w.write_coco(tmp_path, "ab")
    with pytest.raises(InputError, match=r"has 'dog'.* 'cat', 'dög'"):
        w.load(tmp_path, class_map={"dog": "cat"})
    scored, _ = inspect_dataset(Data(path=str(tmp_path), class_map={"dog": "cat"}), 0, to_train=False)
    assert scored.box_classes == w.CLASSES


def test_a_dropped_outline_is_background(tmp_path):
    w.write_labelme(tmp_path, "a", [TRIANGLE, SMALL, BOX])
    dataset = w.load(tmp_path, class_map={"spot": None, "dog": None})
    mask = w.mask_of(w.records(dataset)[0])
    assert (dataset.box_classes, dataset.mask_classes) == (("cat",), ("background", "cat"))
    assert (mask[3, 3], mask[10, 10], mask[20, 34]) == (0, 1, 0)


def test_the_words_of_a_dropped_class_are_in_no_field(tmp_path):
    (file,) = w.write_funsd(tmp_path, "a")
    w.write(file, {"form": [{"box": b, "label": n, "words": [{"box": b, "text": n}]} for n, b in w.BOXES]})
    dataset = w.load(tmp_path, ocr="dataset", class_map={"cat": None})
    (record,) = w.records(dataset)
    assert ([name for name, _ in w.named_boxes(dataset, record)], len(record.fields.boxes)) == (["other", "dög"], 1)


def test_stray_outlines_add_no_mask_head(tmp_path):
    w.write_labelme(tmp_path, "ab", [BOX | {"text": text} for text in "12345"])
    w.write_labelme(tmp_path, "c", [TRIANGLE])
    dataset = w.load(tmp_path)
    assert (dataset.mask_classes, [each.mask for each in w.records(dataset)]) == ((), [None] * 3)
    assert w.named_boxes(dataset, w.records(dataset)[2]) == (("cat", (0, 0, 40, 24)),)
    assert "c.json: Took 1 outline among 11 objects as boxes" in w.notes(dataset)


def test_an_image_without_outlines_is_not_background_unless_it_is_empty(tmp_path):
    w.write_labelme(tmp_path, "a", [TRIANGLE])
    w.write_labelme(tmp_path, "b", [BOX])
    w.write_image(tmp_path / "c.png")
    _, boxed, empty = w.records(w.load(tmp_path, missing_labels="empty"))
    assert (boxed.mask, empty.mask_pixels.tolist()) == (None, [960, 0])


def test_comments_blank_lines_and_a_total_do_not_shift_the_classes_of_yolo(tmp_path):
    w.write_yolo(tmp_path, "a")
    w.write(tmp_path / "classes.txt", "# pets\n#1 cat\n\ndog: big\n\nTotal: 2")
    assert w.load(tmp_path).box_classes == ("#1 cat", "dog: big")
    w.write(tmp_path / "classes.txt", "cat\n\ndog\nhen")
    w.write(tmp_path / "labels" / "a.txt", "2 .5 .5 .2 .2")
    with pytest.raises(InputError, match=r"classes\.txt: has a blank line"):
        w.load(tmp_path)
