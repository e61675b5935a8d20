import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from tests import dataset_writers as w
from unet.data.readers.given import read_given_boxes
from unet.data.readers.layout import split_named
from unet.errors import InputError
from unet.files import parsing as documents
from unet.imaging.images import load_image
from unet.structures.records import IGNORE

TRIANGLE = [2, 2, 18, 2, 2, 18]


def one_coco_record(folder, annotations, **settings):
    w.write_coco(folder, ["a"], annotations)
    dataset = w.load(folder, **settings)
    return dataset, w.records(dataset)[0]


@pytest.mark.parametrize(
    ("name", "split"),
    {
        "trainingset": "train", "obj_train_data": "train", "instances_val2017": "valid", "Validation": "valid",
        "testing_data": "test", "testImages": "test", "trainval": "train", "latest": None, "valve": None,
        "constraints": None, "train_test_split": None,
    }.items(),
)  # fmt: skip
def test_split_names(name, split):
    assert split_named(name) == split


def test_coco_crowds_are_ignored_and_small_shapes_lie_on_top(tmp_path):
    crowd = np.zeros((24, 40), np.uint8, order="F")
    crowd[20:, 30:] = 1
    rle = coco_mask.encode(crowd)
    dataset, record = one_coco_record(
        tmp_path,
        [
            {"category_id": 7, "segmentation": [[3, 3, 9, 3, 3, 9]], "text": "small"},
            {"category_id": "3", "segmentation": [TRIANGLE]},
            {"category_id": 3, "iscrowd": 1, "segmentation": {**rle, "counts": rle["counts"].decode()}},
        ],
    )
    mask = w.mask_of(record)
    assert (mask[4, 4], mask[3, 12], mask[20, 20]) == (2, 1, 0)
    assert ((mask == IGNORE) == crowd).all()
    assert w.named_boxes(dataset, record) == (("dög", (3, 3, 9, 9)), ("cat", (2, 2, 18, 18)))
    assert record.boxes.texts == ("small", "")
    assert record.crowd.corners.tolist() == [[30, 20, 40, 24]]
    assert record.mask_pixels.tolist() == np.bincount(mask.ravel())[:3].tolist()
    assert dataset.category_ids == (3, 7)


def test_rectangles_are_boxes_until_masks_are_asked_for(tmp_path):
    annotations = [{"category_id": 3, "bbox": [2, 2, 4, 4], "segmentation": [[2, 2, 6, 2, 6, 6, 2, 6]]}]
    assert one_coco_record(tmp_path, annotations)[1].mask is None
    assert one_coco_record(tmp_path, annotations, masks_from_boxes=True)[1].mask_pixels.tolist() == [944, 16, 0]


def test_a_box_without_an_outline_is_not_background_in_its_class(tmp_path):
    dataset, record = one_coco_record(
        tmp_path,
        [
            {"category_id": 3, "segmentation": [TRIANGLE]},
            {"category_id": 3, "bbox": [30, 2, 4, 4], "segmentation": []},
            {"category_id": 7, "bbox": [30, 12, 4, 4]},
        ],
    )
    assert dataset.mask_classes == ("background", "cat")
    assert (w.mask_of(record)[3, 31], w.mask_of(record)[13, 31]) == (IGNORE, 0)


def test_repairs_are_counted(tmp_path):
    boxes = [[-1, 2, 10, 23], [20, 12, -16, -10], [5, 5, 0, 3]]
    dataset, record = one_coco_record(tmp_path, [{"category_id": 3, "bbox": box} for box in boxes])
    assert record.boxes.corners.tolist() == [[0, 2, 9, 24], [4, 2, 20, 12]]
    for repair in ("clipped to the image: 1", "put in order: 1", "no area left out: 1"):
        assert repair in w.notes(dataset)


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ([{"category_id": 9, "bbox": [1, 1, 2, 2]}], "category id 9"),
        ([{"category_id": 3, "bbox": [100, 1, 20, 2]}], "far outside"),
        ([{"category_id": 3, "bbox": [0.1, 0.2, 0.5, 0.5]}], "in pixels"),
        ([{"category_id": 3, "bbox": [float("nan"), 1, 2, 2]}], "finite"),
        ([{"category_id": 3, "bbox": [1, 2, 3]}], "does not allow"),
        ([{"category_id": 3}], "neither"),
        ([{"category_id": 3, "segmentation": [[0, 0, 1e12, 0, 5, 5]]}], "far outside"),
        ([{"category_id": 3, "segmentation": {"size": [24, 40], "counts": [5, 5]}}], "do not add up"),
        ([{"category_id": 3, "segmentation": {"size": [2, 5], "counts": [5, 5]}}], "RLE of 5 x 2"),
        ([{"category_id": 3, "bbox": [1, 1, 2, 2], "image_id": 99}], "image ids 99"),
        ([{"category_id": 3, "bbox": [1, 1, 2, 2]}] * 5001, "limit of 5,000"),
    ],
)
def test_coco_faults(tmp_path, annotations, message):
    with pytest.raises(InputError, match=message):
        one_coco_record(tmp_path, annotations)


def test_a_resized_image_is_a_fault(tmp_path):
    w.write_coco(tmp_path, ["a"])
    w.write_image(tmp_path / "images" / "a.png", np.zeros((48, 80), np.uint8))
    with pytest.raises(InputError, match=r"a\.png: is 80 x 48 pixels, but the size of its labels is 40 x 24"):
        w.load(tmp_path)


def test_limits_on_size_and_nesting(tmp_path, monkeypatch):
    file = w.write(tmp_path / "annotations.json", '{"images": ' + "[" * 100_000)
    with pytest.raises(InputError, match="nested"):
        w.load(tmp_path)
    with pytest.raises(InputError, match="entities"):
        documents.read_xml(w.write(tmp_path / "a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>'))
    monkeypatch.setattr(documents, "MAX_JSON_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        w.load(file)


def test_the_official_coco_layout_with_other_ids_in_each_split(tmp_path):
    for split in ("train", "val", "test"):
        document = w.coco_document(["1", "2"])
        if split != "train":
            document["categories"] = [{"id": 7, "name": "cat"}, {"id": 3, "name": f"{split} only"}]
        w.write(tmp_path / "annotations" / f"instances_{split}2017.json", document)
        w.write(tmp_path / "annotations" / f"captions_{split}2017.json", {**document, "annotations": []})
        for name in "12":
            w.write_image(tmp_path / f"{split}2017" / f"{name}.png")
    dataset = w.load(tmp_path)
    assert (dataset.box_classes, dataset.category_ids) == (("cat", "dög", "val only", "test only"), (3, 7, 8, 9))
    assert w.load(tmp_path, ("train", "valid")).box_classes == ("cat", "dög", "val only")
    assert [split[0].id for split in dataset.splits.values()] == ["train2017/1.png", "val2017/1.png", "test2017/1.png"]
    assert dataset.splits["valid"][0].boxes.labels.tolist() == [2, 0]
    alone = w.load(tmp_path / "annotations" / "instances_val2017.json")
    assert [record.id for record in w.records(alone)] == ["val2017/1.png", "val2017/2.png"]


def test_roboflow_coco_drops_its_grouping_category(tmp_path):
    document = w.coco_document(["a"])
    document["categories"] = [
        {"id": 0, "name": "pets"},
        *({**c, "supercategory": "pets"} for c in document["categories"]),
    ]
    for split in ("train", "valid"):
        w.write(tmp_path / split / "_annotations.coco.json", document)
        w.write_image(tmp_path / split / "a.png")
    assert w.load(tmp_path).box_classes == w.CLASSES


def test_a_folder_of_predictions_loads(tmp_path):
    images = [w.write_image(tmp_path / folder / "scan.png") for folder in ("x", "y")]
    out = tmp_path / "out"
    entries = [
        {"id": 1, "file_name": str(images[0]), "mask_file": "masks/scan.png"},
        {"id": 2, "file_name": "../y/scan.png", "mask_file": "masks/scan-2.png"},
    ]
    w.write(out / "predictions.json", {"images": entries, "annotations": [], "categories": []})
    for name, value in (("scan", 1), ("scan-2", 2)):
        w.write_image(out / "masks" / f"{name}.png", w.stripes(0, value))
        w.write_image(out / "overlays" / f"{name}.jpg")
    w.write(out / "masks" / "classes.txt", "background\na\nb\n")
    first, second = w.records(w.load(out))
    assert (first.image, first.boxes, first.mask_pixels.tolist()) == (images[0], None, [720, 240, 0])
    assert (second.image, second.mask_pixels.tolist()) == (images[1], [720, 0, 240])


def test_voc_image_sets_and_images_with_only_a_mask(tmp_path):
    w.write_voc(tmp_path, ["a", "b", "c", "unlisted"])
    w.write_image(tmp_path / "JPEGImages" / "m.png")
    w.write_image(tmp_path / "SegmentationClass" / "m.png", w.stripes(0, 1))
    w.write_image(tmp_path / "SegmentationObject" / "m.png", w.stripes(0, 9))
    for name, text in {"trainval": "a\nb\nm", "val": "b", "test": "c", "cat_train": "c -1"}.items():
        w.write(tmp_path / "ImageSets" / "Main" / f"{name}.txt", text)
    dataset = w.load(tmp_path)
    assert w.stems(dataset) == {"train": ["a", "m"], "valid": ["b"], "test": ["c"]}
    assert dataset.splits["train"][1].boxes is None
    assert "unlisted.png" in w.notes(dataset)
    w.write(tmp_path / "Annotations" / "c.xml", "<damaged")
    assert w.stems(w.load(tmp_path, ("train", "valid"))) == {"train": ["a", "m"], "valid": ["b"]}


@pytest.mark.parametrize("start", ["../", "D:\\my data\\set\\", "/home/other/set/"])
def test_yolo_yaml_with_foreign_paths(tmp_path, start):
    for folder in ("day", "night"):
        w.write_image(tmp_path / folder / "images" / "1.png")
        w.write(tmp_path / folder / "labels" / "1.txt", "1 0.05 0.25 0.5 0.25 0.05 0.75\n")
    text = f"train: {start}day/images\nval: {start}night/images\ntest: gone\nnames:\n  0: no\n  1: 007\n"
    for path in (tmp_path, w.write(tmp_path / "data.yaml", text)):
        dataset = w.load(path)
        assert [split[0].id for split in dataset.splits.values()] == ["day/images/1.png", "night/images/1.png"]
        assert w.named_boxes(dataset, dataset.splits["train"][0]) == (("007", (2, 6, 20, 18)),)
        assert dataset.mask_classes == ("background", "no", "007")


def test_darknet_lists_and_a_sibling_image_folder(tmp_path):
    for name in "abc":
        w.write_image(tmp_path / "images" / f"{name}.png")
        w.write(tmp_path / "export" / "obj_train_data" / f"{name}.txt", "0 0.5 0.5 0.5 0.5")
    w.write(tmp_path / "export" / "obj.names", "cat")
    w.write(tmp_path / "export" / "train.txt", "data/obj_train_data/a.png\ndata/obj_train_data/c.png")
    w.write(tmp_path / "export" / "valid.txt", "data/obj_train_data/b.png")
    assert w.stems(w.load(tmp_path / "export")) == {"train": ["a", "c"], "valid": ["b"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [("2 0.5 0.5 0.1 0.1", "class 2"), ("0 20 12 8 8", "far outside"), ("0 0,5 0,5 0,1 0,1", "decimal point")],
)
def test_yolo_faults(tmp_path, line, message):
    w.write(w.write_yolo(tmp_path, "ab")[0], line)
    with pytest.raises(InputError, match=message):
        w.load(tmp_path)


def test_labelme_shapes(tmp_path):
    patch = io.BytesIO()
    Image.fromarray(np.eye(4, dtype=bool)).save(patch, "PNG")
    encoded = base64.b64encode(patch.getvalue()).decode()
    shapes = [
        {"label": "disc", "shape_type": "circle", "points": [[10, 10], [10, 18]]},
        {"label": "pair", "group_id": 1, "points": [[20, 0], [24, 0], [20, 4]]},
        {"label": "pair", "group_id": 1, "points": [[30, 0], [34, 0], [30, 6]]},
        {"label": "dots", "shape_type": "mask", "points": [[30, 10], [33, 13]], "mask": encoded},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[40, 24], [36, 20]]},
        {"label": "edge", "shape_type": "line", "points": [[0, 0], [5, 5]]},
    ]  # fmt: skip
    w.write_labelme(tmp_path, ["a"], shapes)
    dataset = w.load(tmp_path)
    (record,) = w.records(dataset)
    assert w.named_boxes(dataset, record) == (
        ("disc", (2, 2, 18, 18)),
        ("pair", (20, 0, 34, 6)),
        ("dots", (30, 10, 34, 14)),
    )
    assert dataset.mask_classes == ("background", "disc", "dots", "pair")
    assert record.mask_pixels[1] == pytest.approx(np.pi * 64, rel=0.05)
    assert (w.mask_of(record)[10:14, 30:34] == 2 * np.eye(4)).all()
    assert (w.mask_of(record) == IGNORE).sum() == 16
    assert record.crowd.labels.tolist() == [0, 1, 2]


def test_labelme_with_only_an_embedded_image(tmp_path):
    (file,) = w.write_labelme(tmp_path, ["a"])
    image = tmp_path / "a.png"
    pixels = load_image(image)
    w.write(file, {**json.loads(file.read_bytes()), "imageData": base64.b64encode(image.read_bytes()).decode()})
    image.unlink()
    assert (load_image(w.records(w.load(tmp_path))[0].image) == pixels).all()


def test_competing_formats_are_listed_until_one_is_chosen(tmp_path):
    w.write_yolo(tmp_path, "ab")
    w.write_coco(tmp_path, "ab")
    with pytest.raises(InputError, match=r"(?s)coco: .*yolo: .*Data\.format"):
        w.load(tmp_path)
    assert w.load(tmp_path, format="yolo").format == "yolo"


def test_given_boxes_come_whole_and_in_order(tmp_path):
    annotations = [{"bbox": [9, 9, 0, 0], "text": "b"}, {"bbox": [-5, 0, 500, 2], "text": 12, "iscrowd": 1}]
    document = {
        "images": [{"id": 1, "file_name": "x/a.png"}],
        "annotations": [{"image_id": 1, **a} for a in annotations],
    }
    boxes = read_given_boxes(w.write(tmp_path / "boxes.json", document))["x/a.png"].boxes
    assert (boxes.corners.tolist(), boxes.texts) == ([[9, 9, 9, 9], [-5, 0, 495, 2]], ("b", "12"))
    w.write(tmp_path / "pages" / "p.1.json", {"form": [{"box": [5, 2, 1, 4]}]})
    assert read_given_boxes(tmp_path / "pages")["p.1"].boxes.corners.tolist() == [[1, 2, 5, 4]]
    with pytest.raises(InputError, match=r"bad\.json: lacks the field 'box'"):
        read_given_boxes(w.write(tmp_path / "bad.json", {"form": [{"text": "a"}]}))


def test_brush_masks_marked_as_crowds_are_asked_about(tmp_path):
    rle = {"size": [24, 40], "counts": [0, 48, 912]}
    annotations = [{"category_id": 3, "iscrowd": 1, "segmentation": rle, "attributes": {"occluded": False}}]
    with pytest.raises(InputError, match=r"Data\.crowds_are_objects"):
        one_coco_record(tmp_path, annotations)
    assert one_coco_record(tmp_path, annotations, crowds_are_objects=True)[1].boxes.corners.tolist() == [[0, 0, 2, 24]]
    assert len(one_coco_record(tmp_path, annotations, crowds_are_objects=False)[1].crowd) == 1


def test_a_namesake_in_another_folder_is_no_substitute(tmp_path):
    w.write(tmp_path / "annotations.json", w.coco_document(["day/1", "day/2"]))
    for name in ("day/1.png", "night/2.png"):
        w.write_image(tmp_path / name)
    with pytest.raises(InputError, match=r"'day/2\.png' is missing"):
        w.load(tmp_path)


def test_many_folders_that_number_their_images_alike(tmp_path):
    for clip in range(20):
        w.write_image(tmp_path / "images" / f"clip{clip:02}" / "1.png")
        w.write(tmp_path / "labels" / f"clip{clip:02}" / "1.txt", f"{clip} 0.5 0.5 0.5 0.5")
    assert [record.boxes.labels[0] for record in w.records(w.load(tmp_path))] == list(range(20))
