import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests import dataset_writers as w
from unet.data.object_masks import objects_in
from unet.errors import InputError


def blocks(*values, dtype=np.uint8):
    mask = np.zeros((w.HEIGHT, w.WIDTH), dtype)
    for place, value in enumerate(values):
        mask[2:6, 4 * place : 4 * place + 3] = value
    return mask


def test_each_object_is_the_rle_that_pycocotools_gives_for_its_window():
    keys = np.random.default_rng(0).choice([0, 1, 255, 700], (9, 13))
    keys[:, :2], keys[3:5, 4:9] = 3, 4
    shapes = objects_in(keys, "cell", None)
    for value, shape in zip((1, 3, 4, 255, 700), shapes, strict=True):
        rows, columns = np.nonzero(keys == value)
        left, top, right, bottom = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        window = np.asfortranarray(keys[top:bottom, left:right] == value, np.uint8)
        assert (shape.label, shape.box) == ("cell", (left, top, right, bottom))
        assert [(each.rle, each.origin) for each in shape.bitmaps] == [(coco_mask.encode(window), (left, top))]


def test_numbered_objects_are_asked_about_and_give_boxes_and_a_mask(tmp_path):
    masks = {"a": blocks(1, 2, 3), "b": blocks(1), "c": blocks()}
    w.write_masks(tmp_path, masks)
    with pytest.raises(InputError, match=r"a\.png holds 4 values.*Data\.masks_hold = 'objects'"):
        w.load(tmp_path)
    assert len(w.load(tmp_path, masks_hold="classes").mask_classes) == 4
    w.write_image(tmp_path / "images" / "d.png")
    dataset = w.load(tmp_path, masks_hold="objects", missing_labels="empty")
    assert (dataset.box_classes, dataset.mask_classes) == (("object",), ("background", "object"))
    assert [record.boxes.corners.tolist() for record in w.records(dataset)] == [
        [[0, 2, 3, 6], [4, 2, 7, 6], [8, 2, 11, 6]], [[0, 2, 3, 6]], [], [],
    ]  # fmt: skip
    for record, mask in zip(w.records(dataset), [*masks.values(), blocks()], strict=True):
        assert (w.mask_of(record) == (mask > 0)).all()


def test_many_values_in_one_piece_each_are_asked_about_and_scattered_classes_are_not(tmp_path):
    w.write_masks(tmp_path / "ids", {"a": blocks(*range(300, 1000, 100), dtype=np.uint16)}, "cell")
    with pytest.raises(InputError, match=r"Data\.masks_hold"):
        w.load(tmp_path / "ids")
    w.write_masks(tmp_path / "classes", {"a": blocks(1, 2, 3, 1, 2, 3), "b": blocks(1, 1)})
    assert w.load(tmp_path / "classes").mask_classes == ("background", "class_1", "class_2", "class_3")


def test_the_rim_of_pascal_voc_is_no_object():
    assert [shape.label for shape in objects_in(blocks(1, 2, 255), "cat", None)] == ["cat", "cat", "__ignore__"]
    assert [shape.label for shape in objects_in(blocks(1, 2, 255), "cat", -1)] == ["cat"] * 3
