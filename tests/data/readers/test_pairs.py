"""Data.pairs, the layouts that need none, and the line that is proposed for the rest."""

import ast
import json
import re

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests import dataset_writers as w
from unet.errors import InputError

WHITE = w.stripes(0, 255)
SECOND = w.stripes(0, 0, 255)


def write_pairs(root, image, masks, **values):
    """Three images for each row of `values`. `masks` has the pixels for each pattern."""
    rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)] or [{}]
    for index, row in enumerate(rows * 3):
        w.write_image(root / image.format(name=f"p_{index}", **row))
        for pattern, pixels in masks.items():
            w.write_image(root / pattern.format(name=f"p_{index}", **row), pixels)


def pasted(root, **settings):
    """The settings that the refusal prints on lines of their own."""
    with pytest.raises(InputError) as refusal:
        w.load(root, **settings)
    lines = re.findall(r"^  Data\.(\w+) = (.*)$", str(refusal.value), re.MULTILINE)
    return {name: ast.literal_eval(value) for name, value in lines}


def test_the_split_in_a_path_is_the_split_and_the_test_split_stays_shut(tmp_path):
    pairs = ("photos/{split}-{name}.jpg", "truth/{name}/{split}_gt.png")
    write_pairs(tmp_path, pairs[0], {pairs[1]: WHITE}, split=("train", "val", "late"))
    with pytest.raises(InputError, match=r"Data\.split_names = \{'late': "):
        w.load(tmp_path, pairs=pairs)
    settings = {"pairs": pairs, "split_names": {"late": "test"}}
    assert w.stems(w.load(tmp_path, **settings))["test"] == ["late-p_2", "late-p_5", "late-p_8"]
    w.write(tmp_path / "truth" / "p_2" / "late_gt.png", "damaged")
    training = w.load(tmp_path, ("train", "valid"), **settings)
    assert {name: len(split) for name, split in training.splits.items()} == {"train": 3, "valid": 3}


def test_the_class_is_the_folder_and_images_without_masks_are_asked_about(tmp_path):
    write_pairs(tmp_path, "{kind}/{name}.jpg", {"{kind}/{name}.png": WHITE}, kind=("dent", "crack"))
    w.write_image(tmp_path / "good" / "q.jpg")
    pairs = ("{class}/{name}.jpg", "{class}/{name}.png")
    with pytest.raises(InputError, match=r"(?s)q\.jpg.*Data\.missing_labels"):
        w.load(tmp_path, pairs=pairs)
    dataset = w.load(tmp_path, pairs=pairs, missing_labels="empty")
    assert (dataset.mask_classes, dataset.box_classes) == (("background", "crack", "dent"), ())
    assert {each.image.parent.name: each.mask_pixels.tolist() for each in w.records(dataset)} == {
        "crack": [720, 240, 0],
        "dent": [720, 0, 240],
        "good": [960, 0, 0],
    }


def test_a_mask_for_each_class_whose_name_has_the_separator(tmp_path):
    write_pairs(tmp_path, "{name}.png", {"{name}_hard_spot.png": WHITE, "{name}_disc.png": w.stripes(0, 1, 1)})
    dataset = w.load(tmp_path, pairs=("{name}.png", "{name}_{class}.png"))
    assert dataset.mask_classes == ("background", "disc", "hard_spot")
    assert [(w.mask_of(each) == w.stripes(0, 2, 1)).all() for each in w.records(dataset)] == [True] * 3


def test_a_mask_for_each_object(tmp_path):
    write_pairs(tmp_path, "{name}/image.png", {"{name}/objects/a.png": WHITE, "{name}/objects/b.png": SECOND})
    pairs = ("{name}/image.png", "{name}/objects/*.png")
    dataset = w.load(tmp_path, pairs=pairs)
    assert w.named_boxes(dataset, w.records(dataset)[0]) == (("object", (0, 0, 10, 24)), ("object", (10, 0, 20, 24)))
    merged = w.records(w.load(tmp_path, pairs=pairs, masks_hold="classes"))[0]
    assert merged.boxes is None
    assert (w.mask_of(merged) == w.stripes(0, 1, 1)).all()
    w.write_image(tmp_path / "p_0" / "objects" / "b.png", w.stripes(0, 0, 1, 2))
    with pytest.raises(InputError, match=r"b\.png: should show one object.*Data\.masks_hold"):
        w.load(tmp_path, pairs=pairs)
    assert len(w.records(w.load(tmp_path, pairs=pairs, masks_hold="objects"))[0].boxes) == 3


def test_patterns_give_masks_to_another_format_from_a_folder_that_is_usually_passed_over(tmp_path):
    w.write_voc(tmp_path, "ab")
    w.write_image(tmp_path / "SegmentationObject" / "a.png", WHITE)
    first, second = w.records(w.load(tmp_path, pairs=("JPEGImages/{name}.*", "SegmentationObject/{name}.png")))
    assert (first.mask_pixels.tolist(), len(first.boxes), second.mask) == ([720, 240], 2, None)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (("/a/{name}.jpg", "{name}.png"), "relative to the dataset"),
        (("{name.jpg", "{name}.png"), "Write a placeholder"),
        (("{a}.jpg", "{b}.png"), "share a placeholder"),
        (("{name}.jpg", "truth/{name}.png"), r"(?s)matches no mask.*3 \.png.*\('\{name\}\.jpg', '\{name\}\.png'\)"),
        (("photos/{name}.jpg", "{name}.png"), r"(?s)3 masks without an image.*\('\{name\}\.jpg', "),
    ],
)
def test_wrong_patterns_are_refused(tmp_path, pairs, message):
    write_pairs(tmp_path, "{name}.jpg", {"{name}.png": WHITE})
    with pytest.raises(InputError, match=message):
        w.load(tmp_path, pairs=pairs)


@pytest.mark.parametrize(
    ("image", "masks", "values", "expected"),
    [
        ("{name}.jpg", {"{name}.png": WHITE}, {}, [720, 240]),
        ("{kind}/raw/{name}.jpg", {"{kind}/raw/{name}.png": WHITE}, {"kind": ("dent", "hole")}, [720, 240]),
        ("{s}/in/{name}_{s}.tif", {"{s}/1st/{name}_manual1.gif": WHITE}, {"s": ("training", "test")}, [720, 240]),
        ("images/{name}.png", {"masks/a/{name}.png": WHITE, "masks/b/{name}.png": SECOND}, {}, [480, 240, 240]),
        ("in/{name}.png", {"out/{name}_EX.png": WHITE, "out/{name}_MA.png": SECOND}, {}, [480, 240, 240]),
        ("{name}/images/{name}.png", {"{name}/masks/f1.png": WHITE, "{name}/masks/e2.png": SECOND}, {}, [480, 480]),
        ("{name}/in.png", {"{name}/a/1.png": WHITE, "{name}/b/2.png": SECOND}, {}, [480, 240, 240]),
        ("{name}.png", {"{name}_mask.png": WHITE, "{name}_mask_1.png": SECOND}, {}, [480, 480]),
        ("in/{name}.{e}", {"out/{name}.jpg": WHITE}, {"e": ("jpg", "png")}, [720, 240]),
    ],
)
def test_the_proposed_line_works_when_pasted(tmp_path, image, masks, values, expected):
    write_pairs(tmp_path, image, masks, **values)
    records = w.records(w.load(tmp_path, **pasted(tmp_path)))
    assert [each.mask_pixels.tolist() for each in records] == [expected] * (6 if values else 3)


def test_nothing_is_proposed_for_photos_alone(tmp_path):
    write_pairs(tmp_path, "day/{name}.jpg", {"night/{name}.png": None})
    with pytest.raises(InputError, match=r"day/: 3 \.jpg, such as p_0\.jpg"):
        w.load(tmp_path)
    assert pasted(tmp_path) == {}


def test_cellpose(tmp_path):
    write_pairs(tmp_path, "{name}_img.tif", {"{name}_masks.tif": w.stripes(0, 1, 2), "{name}_flows.tif": WHITE})
    assert [len(each.boxes) for each in w.records(w.load(tmp_path))] == [2, 2, 2]
    w.write_image(tmp_path / "p_0_masks.tif", WHITE)
    with pytest.raises(InputError, match=r"p_0_masks\.tif: .*Data\.masks_hold"):
        w.load(tmp_path)


def test_nnunet(tmp_path):
    write_pairs(tmp_path, "images{s}/{name}_0000.png", {"labels{s}/{name}.png": w.stripes(0, 1, 2)}, s=("Tr", "Ts"))
    w.write(tmp_path / "dataset.json", {"labels": {"ignore": 2, "crack": 1, "background": 0}, "file_ending": ".png"})
    dataset = w.load(tmp_path)
    assert (dataset.mask_classes, len(dataset.splits["test"])) == (("background", "crack"), 3)
    assert (w.mask_of(dataset.splits["test"][0]) == w.stripes(0, 1, 255)).all()
    w.write_image(tmp_path / "imagesTr" / "p_0_0001.png")
    with pytest.raises(InputError, match="a file for each channel"):
        w.load(tmp_path)


def test_cityscapes(tmp_path):
    for split, ids in (("train", w.stripes(7, 26, 4)), ("val", w.stripes(7, 26, 4)), ("test", w.stripes(0, 1, 3))):
        start = f"gtFine/{split}/ulm/{split[:2]}_{{name}}_gtFine_"
        masks = {f"{start}labelIds.png": ids, f"{start}color.png": None, f"{start}instanceIds.png": WHITE}
        write_pairs(tmp_path, f"leftImg8bit/{split}/ulm/{split[:2]}_{{name}}_leftImg8bit.png", masks)
        w.write(tmp_path / f"{start.format(name='p_0')}polygons.json", {"objects": []})
    dataset = w.load(tmp_path)
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 3, "valid": 3}
    assert (len(dataset.mask_classes), dataset.mask_classes[1], dataset.mask_classes[14]) == (20, "road", "car")
    assert (w.mask_of(dataset.splits["valid"][0]) == w.stripes(1, 14, 255)).all()


def write_panoptic(root):
    w.write_image(root / "train2017" / "a.jpg")
    w.write_image(root / "annotations/panoptic_train2017/a.png", w.stripes((1, 2, 3), (9, 0, 0), (0, 0, 0), (0, 1, 0)))
    segments = [(1 + 2 * 256 + 3 * 65536, 50, 0), (9, 3, 0), (256, 3, 1)]
    segments = [{"id": id_, "category_id": category, "iscrowd": crowd} for id_, category, crowd in segments]
    document = {
        "images": [{"id": 5, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 5, "file_name": "a.png", "segments_info": segments}],
        "categories": [{"id": 3, "name": "cat", "isthing": 1}, {"id": 50, "name": "sky", "isthing": 0}],
    }
    return w.write(root / "annotations" / "panoptic_train2017.json", document)


def test_coco_panoptic(tmp_path):
    for path in (write_panoptic(tmp_path), tmp_path):
        dataset = w.load(path)
        (record,) = w.records(dataset)
        assert (dataset.mask_classes, dataset.category_ids) == (("background", "cat", "sky"), (3,))
        assert w.named_boxes(dataset, record) == (("cat", (0, 0, 10, 24)),)
        assert record.crowd.corners.tolist() == [[20, 0, 30, 24]]
        assert (w.mask_of(record) == w.stripes(2, 1, 255, 255)).all()


def test_panoptic_pictures_are_not_the_masks_of_another_coco_file(tmp_path):
    document = json.loads(write_panoptic(tmp_path).read_text())
    rle = coco_mask.encode(np.asfortranarray(SECOND // 255))
    document["annotations"] = [
        {"image_id": 5, "category_id": 3, "segmentation": rle | {"counts": rle["counts"].decode()}}
    ]
    for path in (w.write(tmp_path / "annotations" / "instances_train2017.json", document), tmp_path):
        assert (w.mask_of(w.records(w.load(path))[0]) == SECOND // 255).all()
