import json

import pytest
from click.testing import CliRunner

from tests import dataset_writers as w
from tests.document_builders import tsv
from unet.cli import main
from unet.structures.links import FIELD, KEYS, NONE, ROW

LINKS = FIELD, KEYS, ROW
KEY, VALUE, FAR = (0, 0, 10, 8), (12, 0, 38, 8), (0, 12, 10, 20)


def links(path, **settings):
    """Of the first record: each box's field, first key and row."""
    extras = w.records(w.load(path, **settings))[0].boxes.extras
    return {name: (ids[:, 0] if name == KEYS else ids).tolist() for name, ids in extras.items() if name in LINKS}


def annotation(number, box, **more):
    left, top, right, bottom = box
    return {"id": number, "category_id": 3, "bbox": [left, top, right - left, bottom - top], "text": "a", **more}


def test_funsd_links_reach_entities_and_their_words(tmp_path):
    def entity(number, label, box, *words):
        words = [{"box": each, "text": "a"} for each in words]
        return {"id": number, "label": label, "box": box, "text": "a", "words": words, "linking": [[7, 3]]}

    # The value's box holds the key's word too, so only the file can say whose that is.
    form = [
        entity(3, "answer", (0, 0, 38, 8), (12, 0, 20, 8), (22, 0, 38, 8)),
        entity(7, "answer", (0, 0, 40, 10), KEY),
        entity(0, "other", FAR, FAR),
    ]
    w.write(w.write_funsd(tmp_path, ["a"])[0], {"form": form})
    assert links(tmp_path) == {FIELD: [1, 2, 3], KEYS: [2, NONE, NONE]}
    assert links(tmp_path, ocr="dataset") == {FIELD: [1, 1, 2, 3], KEYS: [2, 2, NONE, NONE]}


def test_words_of_an_ocr_inherit_the_links_of_coco(tmp_path):
    w.write_coco(tmp_path, ["a"], [annotation(5, KEY, row_id="x"), annotation(9, VALUE, key_ids=["5", 4], row_id="x")])
    w.write(tmp_path / "ocr/a.tsv", tsv((w.HEIGHT, w.WIDTH), [(*box, "a") for box in (VALUE, FAR, KEY)]))
    assert links(tmp_path, ocr="ocr") == {FIELD: [2, NONE, 1], KEYS: [1, NONE, NONE], ROW: [1, NONE, 1]}
    assert w.records(w.load(tmp_path, ocr="ocr"))[0].fields.boxes.extras[KEYS][:, 0].tolist() == [NONE, 1]


@pytest.mark.parametrize(("direction", "keys"), [("right", [NONE, 1]), ("left", [2, NONE])])
def test_an_arrow_of_label_studio_points_at_the_value(tmp_path, direction, keys):
    results = [{"type": "relation", "from_id": "a", "to_id": "b", "direction": direction}]
    for name, x in (("a", 0), ("b", 50)):
        box = {"x": x, "y": 0, "width": 40, "height": 50}
        results.append(w.label_studio_result("rectanglelabels", box | {"rectanglelabels": ["cat"]}, name))
        results.append(w.label_studio_result("textarea", box | {"text": [name]}, name))
    w.write_label_studio(tmp_path, ["a"], results)
    assert links(tmp_path)[KEYS] == keys


@pytest.mark.parametrize(("text", "expected"), [("a", {FIELD: [1, 2, 3], ROW: [1, 1, NONE]}), ("", {})])
def test_groups_are_rows_only_among_texts(tmp_path, text, expected):
    boxes = [("cat", KEY, 4), ("dög", VALUE, 4), ("cat", FAR, None)]
    shapes = [
        {"label": label, "shape_type": "rectangle", "points": [box[:2], box[2:]], "group_id": group, "text": text}
        for label, box, group in boxes
    ]
    w.write_labelme(tmp_path / "labelme", ["a"], shapes)
    element = '<box label="{}" group_id="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}">'
    element += '<attribute name="text">{}</attribute></box>'
    w.write_cvat(tmp_path / "cvat", ["a"], "".join(element.format(n, g or 0, *box, text) for n, box, g in boxes))
    assert links(tmp_path / "labelme") == links(tmp_path / "cvat") == expected


@pytest.mark.parametrize("ocr", [None, "ocr"])
def test_check_counts_pairs_and_rows_of_fields_and_not_of_words(tmp_path, ocr):
    linked = [annotation(1, KEY, row_id=7), annotation(2, VALUE, key_ids=[1, 3], row_id=7), annotation(3, FAR)]
    words = tsv((w.HEIGHT, w.WIDTH), [(*box, "a") for box in (KEY, (12, 0, 20, 8), (22, 0, 38, 8), FAR)])
    w.write_coco(tmp_path, "abc", linked)
    for name in "abc":
        w.write(tmp_path / f"ocr/{name}.tsv", words)
    command = ["check", str(tmp_path), "--gin-param", f"Data.ocr = {ocr!r}"]
    report = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert (report["pairs"], report["rows"]) == (6, 3)
    assert "4 pairs, 2 rows" in CliRunner().invoke(main, command).stdout


def test_links_leave_the_digests_of_stored_runs_alone(tmp_path):
    digests = []
    for more in ({}, {"key_ids": [1], "row_id": 1}):
        w.write_coco(tmp_path, ["a"], [annotation(1, KEY, **more), annotation(2, VALUE, **more)])
        digests.append(w.records(w.load(tmp_path))[0].digest)
    assert digests[0] == digests[1]
