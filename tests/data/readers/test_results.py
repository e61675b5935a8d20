"""Predictions become labels only when they are named, and corrections win."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests import dataset_writers as w
from unet.data.readers import results
from unet.errors import InputError

TRIANGLE = {"category_id": 3, "segmentation": [[2, 2, 18, 2, 2, 18]]}
PREDICTED = w.stripes(0, 1)


def write_results(folder, images, is_listed=True):
    """As `unet predict` leaves them: a cat in the first ten columns."""
    rle = coco_mask.encode(np.asfortranarray(PREDICTED))
    found = {"category_id": 3, "bbox": [0, 0, 10, 24], "segmentation": {**rle, "counts": rle["counts"].decode()}}
    document = {"info": {"description": results.DESCRIPTION}, **w.coco_document([p.stem for p in images], [found])}
    for entry, image in zip(document["images"], images, strict=True):
        entry |= {"file_name": str(image), "mask_file": f"masks/{image.name}"}
        entry |= {results.AS_PREDICTED: results.digests(PREDICTED, [found])} if is_listed else {}
        w.write_image(folder / entry["mask_file"], PREDICTED)
    w.write(folder / results.CLASS_FILE, "background\ncat\ndög\n")
    if is_listed:
        names = [results.COCO_FILE, results.CLASS_FILE, *(each["mask_file"] for each in document["images"])]
        w.write(folder / results.FILE_LIST, names)
    return w.write(folder / results.COCO_FILE, document)


def cat_pixels(path, **settings):
    return [int(record.mask_pixels[1]) for record in w.records(w.load(path, **settings))]


def edit(file, change):
    document = json.loads(file.read_bytes())
    change(document["annotations"])
    file.write_text(json.dumps(document, indent=1, sort_keys=True))


@pytest.fixture
def images(tmp_path):
    return [w.write_image(tmp_path / "images" / f"{name}.png") for name in "ab"]


@pytest.mark.parametrize("place", [".", "out"])
@pytest.mark.parametrize("is_listed", [True, False])
def test_results_in_a_dataset_are_read_only_when_named(tmp_path, images, place, is_listed):
    (labels,) = w.write_coco(tmp_path, "ab", [TRIANGLE])
    true = [record.digest for record in w.records(w.load(tmp_path))]
    file = write_results(tmp_path / place, images, is_listed)
    for path in (tmp_path, labels):
        assert [record.digest for record in w.records(w.load(path))] == true
    assert f"add {file} to --data" in w.notes(w.load(tmp_path))
    assert cat_pixels(file, corrections=None if is_listed else "masks") == [240, 240]


def test_a_named_folder_that_holds_only_results_is_read(tmp_path, images):
    write_results(tmp_path / "out", images)
    assert cat_pixels(tmp_path / "out") == [240, 240]
    with pytest.raises(InputError, match=r"predictions\.json"):
        w.load(tmp_path)


def test_a_corrected_outline_wins_over_the_stale_mask(tmp_path, images):
    file = write_results(tmp_path, images)
    edit(file, lambda found: found[0].update(segmentation=[[0, 0, 8, 0, 8, 4, 4, 4, 4, 8, 0, 8]], bbox=[0, 0, 8, 8]))
    assert cat_pixels(tmp_path) == [48, 240]
    edit(file, lambda found: found.pop())
    assert cat_pixels(tmp_path) == [48, 0]


def test_a_corrected_mask_wins_and_both_are_asked_about(tmp_path, images):
    file = write_results(tmp_path, images)
    w.write_image(tmp_path / "masks" / "a.png", w.stripes(0, 1, 1))
    assert cat_pixels(tmp_path) == [480, 240]
    edit(file, lambda found: found.pop(0))
    with pytest.raises(InputError, match=r"a\.png: has had both .* Data\.corrections"):
        w.load(tmp_path)
    assert cat_pixels(tmp_path, corrections="masks") == [480, 240]
    assert cat_pixels(tmp_path, corrections="outlines") == [0, 240]


@pytest.mark.parametrize(("description", "text"), [('{"score": 0.9, "text": "cat"}', ""), ("{12.50}", "{12.50}")])
def test_what_labelmes_ai_tool_wrote_is_no_text(tmp_path, description, text):
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[2, 2], [9, 9]], "description": description}
    w.write_labelme(tmp_path, "a", [shape])
    assert w.records(w.load(tmp_path))[0].boxes.texts == (text,)
