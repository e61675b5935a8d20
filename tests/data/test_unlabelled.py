from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests import dataset_writers as w
from tests.pictures import as_jpeg, exposed, photo, photos, write_set
from unet.data.dataset import load_dataset
from unet.data.pseudo_labels import PseudoLabels, with_labels, write_labels
from unet.data.unlabelled import find_unlabelled
from unet.errors import InputError
from unet.loading.order import Order
from unet.settings import Data
from unet.structures.boxes import TO_ORIGINAL, Boxes
from unet.structures.object_masks import ObjectMask, masks_of, with_masks
from unet.structures.records import IGNORE, Record


def found(root, pictures, **settings):
    for split, seeds in {"train": (0, 1), "valid": (2,), "test": (3,)}.items():
        write_set(root / "set" / split, photos(seeds))
    for name, pixels in pictures.items():
        w.write_image(root / "more" / name, pixels)
    data = Data(path=str(root / "set"), unlabelled_path=[str(root / "more")], **settings)
    return find_unlabelled(data, load_dataset(data, 0, ["train", "valid"]))


def test_copies_of_labelled_and_held_out_images_are_left_out(tmp_path):
    copies = {"a.png": as_jpeg(photo(0)), "b.png": as_jpeg(photo(2)), "c.png": as_jpeg(photo(3))}
    others = {"d.png": photo(9), "e.png": photo(9), "f.png": exposed(photo(3), 1.2), "masks/g.png": photo(8)}
    unlabelled = found(tmp_path, copies | others)
    assert [record.image.name for record in unlabelled.records] == ["d.png"]
    assert {Path(name).name: reason for name, reason in unlabelled.left_out.items()} == {
        "a.png": "labelled already",
        "b.png": "held out for validation",
        "c.png": "held out for testing",
        "e.png": "repeated",
        "f.png": "very like a held-out image",
    }


def test_a_folder_without_a_new_image_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no new image.*1 labelled already"):
        found(tmp_path, photos([0]))


def test_a_damaged_image_stops_the_run_unless_it_may_be_skipped(tmp_path):
    w.write(tmp_path / "more/broken.png", "no image")
    with pytest.raises(InputError, match=r"(?s)broken\.png.*skip_bad_samples"):
        found(tmp_path, photos([9]))
    unlabelled = found(tmp_path, photos([8, 9]), skip_bad_samples=True)
    assert unlabelled.at_most(1).describe() == (
        "Unlabelled: 1 image; left out: 1 unreadable, 1 more than Trainer.epochs has room for"
    )


def test_stored_labels_come_back_at_the_size_of_the_image(tmp_path):
    mask = np.array([[0, 1, 0], [2, 2, 0]], np.uint8)
    outlines = [ObjectMask.of(mask[:, 1:] == 1, 1, 0, (2, 3)), ObjectMask.of(mask[1:] == 2, 0, 1, (2, 3))]
    boxes = with_masks(Boxes.of([(1, 0, 2, 1), (0, 1, 2, 2)], [0, 1]), outlines)
    write_labels(tmp_path / "a.npz", PseudoLabels((2, 3), mask, np.ones((2, 3)), boxes, Boxes.of([(2, 0, 3, 1)])))
    [record] = with_labels([Record("a", tmp_path, 4, 6, 3, 8, "a")], tmp_path)
    assert np.array_equal(record.mask.render(4, 6), mask.repeat(2, 0).repeat(2, 1))
    assert (record.boxes.corners.tolist(), record.boxes.labels.tolist()) == ([[2, 0, 4, 2], [0, 2, 4, 4]], [0, 1])
    assert record.crowd.corners.tolist() == [[4, 0, 6, 2]]
    assert np.array_equal([np.asarray(each) for each in masks_of(record.boxes)], [mask == 1, mask == 2])
    assert (record.boxes.extras[TO_ORIGINAL][0] @ (4, 2, 1)).tolist() == [2, 1, 1]


def test_unsure_pixels_are_ignored_but_a_hard_class_keeps_its_surer_half(tmp_path):
    mask = np.array([[0, 0, 1, 1]], np.uint8)
    for name, confidence in {"a": [0.9, 0.5, 0.2, 0.3], "b": [0.9, 0.7, 0.4, 0.5]}.items():
        write_labels(tmp_path / f"{name}.npz", PseudoLabels((1, 4), mask, np.array([confidence])))
    records = with_labels([Record(name, tmp_path, 1, 4, 3, 8, name) for name in "ab"], tmp_path)
    assert [each.mask.render(1, 4)[0].tolist() for each in records] == [[0, IGNORE, IGNORE, IGNORE], [0, 0, 1, 1]]
    assert records[0].boxes is None


@pytest.mark.parametrize("crops", [1, 4])
def test_an_epoch_has_every_labelled_image_and_the_others_take_turns(crops):
    order = Order(seed=1, images=2, step_size=3, crops_per_visit=crops, unlabelled=10)
    visits = Counter(image for step in range(10 * order.steps_per_epoch) for image in order.images_at(step))
    assert visits == dict.fromkeys(range(2), 10 * crops) | dict.fromkeys(range(2, 12), 4 * crops)
