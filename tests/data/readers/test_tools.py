"""CVAT's own XML and Label Studio's own JSON, against values worked out from their specifications."""

import json

import numpy as np
import pytest

from tests import dataset_writers as w
from unet.errors import InputError
from unet.structures.records import IGNORE

result = w.label_studio_result


def only_record(path, **settings):
    dataset = w.load(path, **settings)
    (record,) = w.records(dataset)
    return dataset, record


def test_cvat_shapes(tmp_path):
    shapes = """
        <box label="turned" xtl="10" ytl="10" xbr="30" ybr="14" rotation="90">
            <attribute name="colour">red</attribute><attribute name="text">12.50</attribute></box>
        <polygon label="pair" points="0,0;4,0;0,4" group_id="1"/>
        <polygon label="pair" points="6,0;9,0;6,5" group_id="1"/>
        <ellipse label="oval" cx="32" cy="8" rx="6" ry="2" rotation="90"/>
        <mask label="brush" rle="1, 3, 2" left="1" top="20" width="3" height="2"/>
        <polygon label="" points="36,20;40,20;40,24;36,24"/>
        <polyline label="edge" points="0,0;5,5"/><tag label="day"/>"""
    w.write_cvat(tmp_path, "a", shapes)
    dataset, record = only_record(tmp_path)
    boxes = {"turned": (18, 2, 22, 22), "pair": (0, 0, 9, 5), "oval": (30, 2, 34, 14), "brush": (1, 20, 4, 22)}
    assert dict(w.named_boxes(dataset, record)) == boxes
    assert record.boxes.texts == ("12.50", "", "", "")
    assert (w.mask_of(record)[20:22, 1:4] > 0).tolist() == [[False, True, True], [True, False, False]]
    assert (w.mask_of(record) == IGNORE).sum() == 16


def test_a_cvat_project_has_subsets_and_an_order_of_classes(tmp_path):
    images = ""
    for subset in ("Train", "Validation", "Test"):
        w.write_image(tmp_path / "images" / subset / "1.png")
        images += f'<image name="1.png" subset="{subset}"><box label="ant" xtl="1" ytl="1" xbr="5" ybr="5"/></image>'
    labels = "<labels><label><name>zebra</name></label><label><name>ant</name></label></labels>"
    file = w.write(
        tmp_path / "export.xml", f"<annotations><meta><project>{labels}</project></meta>{images}</annotations>"
    )
    for path in (tmp_path, file):
        dataset = w.load(path)
        assert dataset.box_classes == ("zebra", "ant")
        folders = {split: record.image.parent.name for split, (record,) in dataset.splits.items()}
        assert folders == {"train": "Train", "valid": "Validation", "test": "Test"}


def test_a_cvat_track_is_seen_until_it_is_outside(tmp_path):
    for frame in range(3):
        w.write_image(tmp_path / "images" / f"frame_00000{frame}.png")
    boxes = "".join(f'<box frame="{n}" outside="{n}" xtl="1" ytl="2" xbr="5" ybr="6"/>' for n in (0, 1))
    w.write(tmp_path / "annotations.xml", f'<annotations><track id="0" label="car">{boxes}</track></annotations>')
    assert [each.boxes.corners.tolist() for each in w.records(w.load(tmp_path))] == [[[1, 2, 5, 6]], [], []]


@pytest.mark.parametrize("writer", [w.write_cvat, w.write_label_studio])
def test_a_test_file_takes_its_images_from_a_file_of_everything(tmp_path, writer):
    (file,) = writer(tmp_path, "c")
    test = file.rename(file.with_stem("test"))
    writer(tmp_path, "abc")
    assert [record.image.stem for record in w.records(w.load(tmp_path, ("train", "valid")))] == ["a", "b"]
    w.write(test, test.read_text(encoding="utf-8")[:-9])
    with pytest.raises(InputError, match=f"{test.name}: is not valid"):
        w.load(tmp_path, ("train", "valid"))


def brush(*runs):
    """Label Studio's bits for runs of one byte, each (length, value), with 16 bits for a length."""
    bits = f"{4 * w.HEIGHT * w.WIDTH:032b}00111" + "0010001101111111"
    bits += "".join(
        f"111{length - 1:016b}{value:08b}" if length > 1 else f"000000{value:08b}" for length, value in runs
    )
    return np.packbits([int(bit) for bit in bits]).tolist()


def test_label_studio_shapes(tmp_path):
    box = {"x": 50, "y": 25, "width": 25, "height": 50, "rotation": 90}  # 10 by 12 pixels, turned about (20, 6)
    rle = brush((4 * 42, 0), (4 * 3, 255), (3, 0), (1, 255), (4 * (960 - 46), 0))
    results = [
        result("rectangle", box, "a"),
        result("labels", box | {"labels": ["total"]}, "a"),
        result("textarea", box | {"text": ["12.50"]}, "a"),
        result("polygonlabels", {"points": [[0, 50], [25, 50], [0, 100]], "polygonlabels": ["wedge"]}, "b"),
        result("brushlabels", {"format": "rle", "rle": rle, "brushlabels": ["stroke"]}, "c"),
        result("ellipselabels", {"x": 75, "y": 50, "radiusX": 10, "radiusY": 25, "ellipselabels": ["oval"]}, "d"),
        result("keypointlabels", {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]}, "e"),
        result("choices", {"choices": ["day"]}, "f"),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    w.write_label_studio(tmp_path, "a", results)
    dataset, record = only_record(tmp_path)
    boxes = {"total": (8, 6, 20, 16), "wedge": (0, 12, 10, 24), "stroke": (2, 1, 6, 2), "oval": (26, 6, 34, 18)}
    assert dict(w.named_boxes(dataset, record)) == boxes
    assert record.boxes.texts == ("12.50", "", "", "")


def test_only_what_was_submitted_in_label_studio_counts(tmp_path):
    (file,) = w.write_label_studio(tmp_path, "abcd")
    a, b, c, d = json.loads(file.read_bytes())
    a["data"] = {"scan": "/data/local-files/?d=my%20set/images/a.png", "note": "x"}
    a["annotations"].append({"result": []})
    a["annotations"][0]["ground_truth"] = True
    b["predictions"], b["annotations"] = b["annotations"], []
    c["annotations"][0]["was_cancelled"] = True
    d["annotations"] = [{"result": []}]
    w.write(file, [a, b, c, d])
    assert [(each.image.stem, len(each.boxes)) for each in w.records(w.load(tmp_path))] == [("a", 2), ("d", 0)]
