import numpy as np

from unet.loading.crops import CropChooser
from unet.structures.boxes import Boxes
from unet.structures.records import IGNORE, Sample

IMAGE = np.zeros((1000, 1501, 1), np.uint8)


def centres(sample):
    chooser, rng = CropChooser(sample, (128, 128)), np.random.default_rng(0)
    return np.array([chooser.centre(rng) for _ in range(600)])


def share_holding(point, centres):
    return (np.abs(centres - point) < 64).all(axis=1).mean()


def test_a_single_pixel_is_seen_as_often_as_a_large_class_and_ignored_regions_are_not_sought():
    mask = np.zeros(IMAGE.shape[:2], np.uint8)
    mask[:300, :300], mask[999, 1500], mask[800:810, 100:110] = 1, 2, IGNORE
    chosen = centres(Sample("a", IMAGE, mask))
    assert 0.28 < share_holding((1500, 999), chosen) < 0.4
    assert share_holding((105, 805), chosen) < 0.02


def test_crops_favour_boxes_of_rare_classes():
    boxes = Boxes.of([[10, 10, 20, 20]] * 50 + [[1200, 400, 1210, 410]], [0] * 50 + [1])
    assert 0.28 < share_holding((1205, 405), centres(Sample("a", IMAGE, None, boxes))) < 0.4


def test_crops_of_an_empty_image_fall_everywhere():
    chosen = centres(Sample("a", IMAGE, np.zeros(IMAGE.shape[:2], np.uint8), Boxes.of()))
    assert np.histogram2d(*chosen.T, bins=3, range=[(0, 1501), (0, 1000)])[0].min() > 40
