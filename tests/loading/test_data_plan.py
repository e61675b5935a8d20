from dataclasses import replace

import numpy as np
import pytest

from tests.pipeline_samples import described, numbered_boxes, planned, stored
from unet.config import format_config, load_config, settings_of
from unet.errors import InputError
from unet.loading.data_plan import plan_data
from unet.settings import Augmentation, Config, Criterion, Data, UNet
from unet.structures.boxes import Boxes
from unet.structures.records import Dataset


def images(size, box, text=False, count=10):
    boxes = numbered_boxes([[0, 0, box[1], box[0]]], text)
    return [described(f"image{n}", size, boxes) for n in range(count)]


def masks_only(size, side):
    return [replace(described("a", size, numbered_boxes([[9, 9, 9 + side, 9 + side]]), masked=True), boxes=None)]


CASES = {
    "photos": (images((3000, 4000), (400, 600)), (384, 512), (288, 384)),
    "small photos": (images((150, 200), (50, 50)), (160, 224), (160, 224)),
    "small things": (images((1200, 1600), (25, 25)), (576, 768), (288, 384)),
    "thin to begin with": (images((300, 300), (6, 6)), (608, 608), (320, 320)),
    "forms": (images((1000, 770), (14, 80), text=True), (1024, 800), (384, 320)),
    "invoices": (images((768, 576), (12, 60), text=True), (768, 576), (384, 288)),
    "scanned pages": (images((7000, 5000), (20, 200), text=True), (1024, 736), (640, 480)),
    "large regions": (masks_only((2000, 2000), 500), (512, 512), (384, 384)),
}


@pytest.mark.parametrize(("records", "on_gpu", "on_cpu"), CASES.values(), ids=CASES)
def test_whole_images_are_sized_by_their_labels(records, on_gpu, on_cpu):
    plans = [planned(records, accelerated).preprocessing for accelerated in (True, False)]
    assert [plan.canvas for plan in plans] == [on_gpu, on_cpu] and not any(plan.tiled for plan in plans)


@pytest.mark.parametrize(
    ("records", "scale"),
    [(images((6000, 6000), (15, 15)), 1), (images((15000, 15000), (50, 50)), 0.5), (masks_only((2000, 2000), 8), 1)],
)
def test_labels_that_shrinking_would_destroy_get_crops(records, scale):
    plan = planned(records, accelerated=True)
    assert (plan.preprocessing.fit, plan.preprocessing.canvas) == (None, (512, 512))
    assert plan.preprocessing.tile_scale == scale and plan.batch_size == 8
    assert plan.samples_per_epoch >= 8 * len(records) and "Crops" in plan.describe()[0]


@pytest.mark.parametrize("accelerated", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (24, 40), (63, 63), (64, 64), (8, 9000), (15000, 15000)])
def test_a_planned_run_can_read_its_own_settings_back(tmp_path, size, accelerated):
    plan = planned(images(size, np.minimum(size, 20)), accelerated)
    written = Config(data=plan.resolved_data(Data()), augmentation=plan.augmentation)
    (tmp_path / "config.gin").write_text(format_config(written, {}))
    assert settings_of(load_config([tmp_path / "config.gin"])) == settings_of(written)


def test_a_rare_class_of_small_things_counts_but_a_stray_speck_does_not():
    large, speck = [[0, 0, 900, 900]] * 20, [[0, 0, 9, 9]]
    for speck_class, tiled in (0, False), (1, True):
        record = described("a", (4000, 4000), Boxes.of(large + speck, [0] * 20 + [speck_class]))
        assert planned([record], accelerated=True).preprocessing.tiled == tiled


def test_batches_suit_the_canvas_and_the_set():
    assert [planned(CASES[name][0], accelerated=True).batch_size for name in ("photos", "forms")] == [8, 4]
    assert planned(CASES["photos"][0]).batch_size == 2
    assert planned(CASES["photos"][0][:3], accelerated=True).batch_size == 3


def test_the_canvas_covers_every_training_image():
    records = [described("wide", (100, 400)), described("tall", (300, 200)), described("tiny", (4, 8))]
    assert planned(records, image_size=100).preprocessing.canvas == (128, 128)
    assert planned(records[:1], image_size=100).preprocessing.canvas == (32, 128)
    pair = planned(records[:1], image_size=(90, 200)).preprocessing
    assert (pair.fit, pair.canvas) == ((90, 200), (96, 224))


def test_what_the_user_binds_wins():
    scans = images((6000, 6000), (15, 15))
    assert planned(scans, image_size=300).preprocessing.fit == (300, 300)
    assert planned(scans, accelerated=True, crops=False).preprocessing.fit == (1024, 1024)
    crops = planned(CASES["forms"][0], crop_scale=0.5, image_size=(64, 128), batch_size=99)
    assert (crops.preprocessing.canvas, crops.preprocessing.tile_scale, crops.batch_size) == ((64, 128), 0.5, 99)
    assert crops.preprocessing.tiled
    bound = Augmentation(scale=0, shift=0.5, mirror="both")
    assert planned(scans, augmentation=bound).augmentation == Augmentation(0, 0.5, mirror="both", splice=0)
    with pytest.raises(InputError, match=r"Augmentation\.splice .* crops"):
        planned(scans, augmentation=Augmentation(splice=0.5), crops=True)
    config = Config(unet=UNet(max_detections=7), criterion=Criterion(box_weight=0))
    plan = plan_data(Dataset("test", {"train": CASES["forms"][0]}, (), (), ()), config, False)
    assert plan.max_detections == 7 and not plan.reads_text


def test_pages_are_read_and_moved_gently():
    page, photo = planned(CASES["forms"][0]), planned(CASES["photos"][0])
    assert page.reads_text and not photo.reads_text
    assert page.augmentation.scale < photo.augmentation.scale and not photo.augmentation.transforms


def test_only_the_training_split_counts(monkeypatch):
    monkeypatch.setattr("unet.loading.data_plan.scene_variety", lambda *_: 0.0)
    other = images((9000, 50), (2, 2), text=True)
    dataset = Dataset("test", {"train": CASES["photos"][0], "valid": other, "test": other}, (), (), ())
    assert plan_data(dataset, Config(), True) == planned(CASES["photos"][0], accelerated=True)


def test_box_limits_follow_the_fullest_image_or_crop():
    grid = np.array([[x, y, x + 10, y + 10] for x in range(0, 6000, 200) for y in range(0, 6000, 200)])
    records = [described("a", (6000, 6000), Boxes.of(grid))]
    assert planned(records, crops=False).max_boxes == 900 and planned(records).max_detections == 1350
    assert 16 <= planned(records, accelerated=True).max_boxes <= 25  # zoomed out, a crop spans 640 px
    assert planned(CASES["photos"][0]).max_detections == 100


@pytest.fixture
def deep(tmp_path):
    noise = np.random.default_rng(0).normal(0, 50, (200, 200, 1))
    ramps = [np.linspace(low, low + 2000, 200)[:, None] for low in (10000, 20000)]
    return [stored(tmp_path, f"deep{n}", (ramp + noise).astype(np.uint16)) for n, ramp in enumerate(ramps)]


def test_16_bit_images_get_a_range_and_a_gain(deep):
    plan = planned(deep).preprocessing
    assert (plan.channels, plan.bits) == (1, 16)
    assert plan.intensity_range == pytest.approx((10000, 22000), abs=150)
    assert plan.detail_gain == pytest.approx(12000 / (4 * 50), rel=0.12)
    assert planned(deep, image_size=100).preprocessing.detail_gain > 1.5 * plan.detail_gain  # shrinking halves noise
    assert planned(deep, intensity_range=(0, 60000)).preprocessing.detail_gain == pytest.approx(300, rel=0.12)
    assert planned(deep, detail_gain=0).preprocessing.detail_gain == 0


@pytest.mark.parametrize("value", [0, 65535])
def test_blank_16_bit_images_get_a_usable_range(tmp_path, value):
    plan = planned([stored(tmp_path, "blank", np.full((40, 40, 1), value, np.uint16))]).preprocessing
    assert 0 <= plan.intensity_range[0] < plan.intensity_range[1] <= 65535 and np.isfinite(plan.detail_gain)


def test_mixed_sets_keep_the_most_channels_and_depth(deep, tmp_path):
    plan = planned([*deep, stored(tmp_path, "white", np.full((50, 50, 3), 255, np.uint8))]).preprocessing
    assert (plan.channels, plan.bits, plan.intensity_range[1]) == (3, 16, 65535)


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("bound", [{}, {"image_size": (100, 70)}, {"crops": True}, {"crops": True, "image_size": 70}])
def test_resolved_settings_give_the_same_plan_on_another_device(deep, accelerated, bound):
    for records in deep, images((6000, 6000), (15, 15)), CASES["forms"][0], CASES["small photos"][0]:
        plan = planned(records, accelerated, **bound)
        assert planned(records, not accelerated, **vars(plan.resolved_data(Data(**bound)))) == plan


@pytest.mark.parametrize(
    "bound", [{"intensity_range": (9, 9)}, {"intensity_range": (0, 4095)}, {"crop_scale": 1, "crops": False}]
)
def test_impossible_settings_are_named(bound):
    with pytest.raises(InputError, match=f"Data.{next(iter(bound))}"):
        planned(CASES["photos"][0], **bound)
