"""The labels get the image that they were drawn on, or none."""

import base64
import json

import pytest

from tests import dataset_writers as w
from unet.errors import InputError
from unet.imaging.images import load_image


@pytest.mark.parametrize(
    ("named", "present"),
    [
        (["day1/a", "day2/b"], ["day2/a", "day2/b"]),
        (["day1/images/a", "day2/images/b"], ["day2/images/a", "day2/images/b"]),
        (["a", "b"], ["thumbnails/a", "images/b"]),
    ],
)
def test_a_namesake_does_not_stand_in_for_a_coco_image(tmp_path, named, present):
    w.write(tmp_path / "annotations.json", w.coco_document(named))
    for name in present:
        w.write_image(tmp_path / f"{name}.png")
    with pytest.raises(InputError, match=r"1 fault:\n.*a\.png' is missing"):
        w.load(tmp_path)
    assert len(w.records(w.load(tmp_path, images_dir="."))) == 2


@pytest.mark.parametrize("writer", [w.write_yolo, w.write_voc, w.write_labelme, w.write_funsd])
def test_a_namesake_does_not_stand_in_for_the_image_of_a_label_file(tmp_path, writer):
    writer(tmp_path / "day1", "a")
    writer(tmp_path / "day2", "b")
    next((tmp_path / "day1").rglob("a.png")).unlink()
    w.write_image(next(tmp_path.rglob("b.png")).with_name("a.png"))
    with pytest.raises(InputError, match=r"day1.*a\.png' is missing"):
        w.load(tmp_path)


def test_images_of_one_foreign_folder_may_lie_in_several(tmp_path):
    w.write(tmp_path / "annotations.json", w.coco_document(["C:/photos/a", "C:/photos/b"]))
    images = [w.write_image(tmp_path / name) for name in ("cats/a.png", "dogs/b.png")]
    assert [record.image for record in w.records(w.load(tmp_path))] == images


def test_an_embedded_image_wins_over_a_namesake_but_not_over_itself(tmp_path):
    (file,) = w.write_labelme(tmp_path / "set" / "labels", "a")
    image, other = file.with_suffix(".png"), tmp_path / "set" / "images" / "a.png"
    pixels = load_image(image)
    w.write(file, {**json.loads(file.read_bytes()), "imageData": base64.b64encode(image.read_bytes()).decode()})
    image.unlink()
    w.write_image(other)
    assert w.records(w.load(tmp_path / "set"))[0].image == file
    w.write_image(other, pixels)
    assert w.records(w.load(tmp_path / "set"))[0].image == other


@pytest.mark.parametrize("writer", [w.write_coco, w.write_yolo, w.write_voc, w.write_labelme])
def test_a_labelled_image_is_no_mask_whatever_its_name(tmp_path, writer):
    writer(tmp_path, ["wine", "wine_label", "gin"])
    dataset = w.load(tmp_path)
    assert (len(w.records(dataset)), dataset.mask_classes) == (3, ())
    w.write(tmp_path / "test.txt", "wine_label.png")
    assert not w.load(tmp_path, ("train", "valid")).mask_classes
