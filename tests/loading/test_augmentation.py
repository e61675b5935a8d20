from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pipeline_samples import SHADE, PaintedMask, described, numbered_boxes, painted, planned, stored
from unet.errors import InputError
from unet.imaging.canvas import scale_sample
from unet.loading.augmentation import A, Augmenter, preview_augmented
from unet.settings import Augmentation, Config
from unet.structures.boxes import Boxes
from unet.structures.records import IGNORE, Sample

STILL = Augmentation(scale=0, shift=0)
UPRIGHT = {
    "none": [],
    "flips": [A.HorizontalFlip(), A.VerticalFlip(), A.RandomRotate90(), A.Transpose()],
    "crop and pad": [A.Sequential([A.RandomCrop(70, 60), A.PadIfNeeded(90, 90, fill_mask=IGNORE)], p=1)],
    "resize": [A.OneOf([A.Resize(150, 200), A.RandomResizedCrop((80, 80), scale=(0.5, 1))], p=1)],
    "affine": [A.Affine(scale=(0.8, 1.2), translate_percent=(-0.2, 0.2), fill_mask=IGNORE, p=1)],
}
quick = settings(derandomize=True, deadline=None, max_examples=30)
seeds = st.integers(0, 2**32 - 1)


def sample_with(corners, size=(64, 64), channels=3, dtype=np.uint8):
    boxes = numbered_boxes(corners)
    mask = PaintedMask(boxes).render(*size)
    return Sample("a", np.repeat(mask[..., None].astype(dtype) * SHADE, channels, axis=2), mask, boxes)


@st.composite
def samples(draw):
    """Up to four boxes, each in its own quarter of the image."""
    half = np.array([draw(st.integers(24, 48)), draw(st.integers(24, 48))])
    corners = []
    for quarter in draw(st.lists(st.sampled_from([(0, 0), (0, 1), (1, 0), (1, 1)]), unique=True)):
        margins = np.array(draw(st.lists(st.integers(0, 6), min_size=4, max_size=4)))
        corners.append([*(half * quarter + margins[:2]), *(half * quarter + half - margins[2:])])
    pixels = draw(st.sampled_from([(3, np.uint8), (1, np.uint16), (6, np.uint8)]))
    return sample_with(corners, (2 * half[1], 2 * half[0]), *pixels)


def augmenter(sample, augmentation, canvas=(96, 96)):
    plan = planned([described("a", canvas)], augmentation=augmentation, image_size=canvas)
    pixels = {"channels": sample.image.shape[2], "bits": sample.image.itemsize * 8}
    return Augmenter(replace(plan, preprocessing=replace(plan.preprocessing, **pixels)))


def augment(sample, augmentation=STILL, seed=0, centre=None, canvas=(96, 96)):
    return augmenter(sample, augmentation, canvas)(sample, np.random.default_rng(seed), centre)


def outline(region):
    rows, columns = np.nonzero(region)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_pixels_follow_the_mask(result):
    """Two pixels from any edge, where interpolation mixes shades, the image shows the mask's class."""
    windows = np.lib.stride_tricks.sliding_window_view(result.mask, (5, 5))
    middle = result.mask[2:-2, 2:-2]
    flat = (windows.min(axis=(2, 3)) == windows.max(axis=(2, 3))) & (middle != IGNORE)
    difference = np.abs(result.image[2:-2, 2:-2][flat].astype(int) - middle[flat][:, None] * SHADE)
    assert difference.max(initial=0) <= SHADE // 2


@pytest.mark.parametrize("transforms", UPRIGHT.values(), ids=UPRIGHT)
@quick
@given(samples(), seeds, st.booleans())
def test_pixels_masks_boxes_and_text_stay_aligned(transforms, sample, seed, crop):
    centre = np.random.default_rng(seed).uniform(0, 96, 2) if crop else None
    result = augment(sample, Augmentation(0.4, 0.3, transforms=transforms), seed, centre)
    assert max(result.mask.shape) <= 96 and result.image.shape == (*result.mask.shape, sample.image.shape[2])
    assert result.image.dtype == sample.image.dtype
    assert_pixels_follow_the_mask(result)
    assert result.boxes.texts == tuple(f"box {label}" for label in result.boxes.labels)
    for value in set(np.unique(result.mask).tolist()) - {0, IGNORE}:
        kept = result.boxes.corners[result.boxes.labels == value - 1]
        candidates = kept if len(kept) else result.crowd.corners  # what is left of a box is never plain background
        assert np.abs(candidates - outline(result.mask == value)).max(axis=1).min() <= (1.8 if transforms else 0.51)
    assert set(result.boxes.labels + 1) <= set(np.unique(result.mask))


@quick
@given(samples(), seeds)
def test_rotated_boxes_enclose_their_regions(sample, seed):
    result = augment(sample, Augmentation(0.2, 0.1, rotate=180), seed)
    assert_pixels_follow_the_mask(result)
    for corners, label in zip(result.boxes.corners, result.boxes.labels, strict=True):
        slack = (outline(result.mask == label + 1) - corners) * (1, 1, -1, -1)
        uncut = corners.min() > 0 and corners.max() < 96
        assert slack.min() >= -0.51 and (slack.max() < 1.5 or not uncut)


@quick
@given(samples(), st.integers(40, 200), st.integers(40, 200))
def test_labels_come_back_to_the_original_size(sample, height, width):
    scaled = augment(scale_sample(sample, (height, width)), canvas=(224, 224))
    unpadded = replace(scaled, image=scaled.image[:height, :width], mask=scaled.mask[:height, :width])
    back = scale_sample(unpadded, sample.mask.shape)
    np.testing.assert_allclose(back.boxes.corners, sample.boxes.corners, atol=1e-3)
    assert back.boxes.texts == sample.boxes.texts
    pixel = max(1, sample.mask.shape[0] / height, sample.mask.shape[1] / width)
    for corners, label in zip(back.boxes.corners, back.boxes.labels, strict=True):
        assert np.abs(outline(back.mask == label + 1) - corners).max() <= pixel


def test_no_strength_leaves_the_image_as_inference_sees_it():
    sample = sample_with([[0, 0, 9, 9], [50, 40, 64, 64]])
    result = augment(sample)
    assert (result.image[:64, :64] == sample.image).all() and (result.image[64:] == 128).all()
    assert (result.mask[:64, :64] == sample.mask).all() and (result.mask[:, 64:] == IGNORE).all()


def test_the_default_zooms_over_its_range_uses_the_canvas_and_never_mirrors():
    sample = sample_with([[20, 20, 30, 30], [34, 34, 44, 44]])
    run, rng = augmenter(sample, Augmentation()), np.random.default_rng(0)
    results = [run(sample, rng) for _ in range(100)]
    distances = np.array([result.boxes.corners[1] - result.boxes.corners[0] for result in results]) / 14
    assert 0.44 < distances.min() < 0.55 and 1.45 < distances.max() < 1.7  # 0.5 to 1.5, and the aspect
    assert any((result.mask[80:, 80:] != IGNORE).any() for result in results)


def test_mostly_cut_boxes_become_ignored_regions_even_over_several_cuts():
    sample = sample_with([[0, 0, 10, 10], [15, 0, 25, 9], [18, 10, 28, 19], [10, 10, 30, 30], [40, 0, 50, 9]])
    sample = replace(sample, crowd=Boxes.of([[0, 12, 4, 16]]))
    result = augment(sample, replace(STILL, transforms=[A.Crop(0, 0, 20, 64), A.Crop(0, 0, 20, 20)]))
    assert result.boxes.texts == ("box 0", "box 1")
    np.testing.assert_allclose(result.boxes.corners, [[0, 0, 10, 10], [15, 0, 20, 9]], atol=1e-4)
    np.testing.assert_allclose(result.crowd.corners, [[18, 10, 20, 19], [10, 10, 20, 20], [0, 12, 4, 16]], atol=1e-4)


def test_unlabelled_stays_unlabelled_and_empty_stays_empty():
    sample = sample_with([])
    bare = augment(replace(sample, mask=None, boxes=None), Augmentation(transforms=[A.CoarseDropout(p=1)]))
    assert bare.mask is None and bare.boxes is None
    assert len(augment(sample, Augmentation()).boxes) == 0


def test_crops_come_from_anywhere_in_a_very_long_image():
    sample = sample_with([[39990, 10, 40000, 20]], (40, 40000), channels=1)
    result = augment(sample, centre=np.array([39995, 15]), canvas=(32, 32))
    assert outline(result.mask == 1).tolist() == result.boxes.corners[0].round().tolist() == [22, 10, 32, 20]


def test_transforms_draw_independently():
    sample = sample_with([[0, 0, 8, 8]])
    run = augmenter(sample, replace(STILL, transforms=[A.HorizontalFlip(), A.VerticalFlip()]))
    assert len({tuple(run(sample, np.random.default_rng(seed)).boxes.corners[0].round()) for seed in range(30)}) == 4


def test_a_users_resize_keeps_the_mask_on_the_image():
    sample = sample_with([[5, 5, 41, 41]], (96, 96))
    result = augment(sample, replace(STILL, transforms=[A.Resize(24, 24)]))
    assert ((result.mask == 1) == (result.image[..., 0] > SHADE // 2)).all()


@pytest.mark.filterwarnings("ignore:Argument")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: A.HorizontalFlip, "with brackets"),
        (lambda: A.Normalize(), "Remove Normalize"),
        (lambda: A.Rotate(mask_value=255), "mask_value"),
    ],
)
def test_unusable_transforms_are_explained(make, message):
    with pytest.raises(InputError, match=message):
        augment(sample_with([]), replace(STILL, transforms=[make()]))


def test_previews_are_seeded_rgb_with_colour_jitter(tmp_path):
    photo = painted(tmp_path, "photo", (64, 64), [[8, 8, 40, 40]])
    deep = stored(tmp_path, "deep", np.random.default_rng(0).integers(0, 4096, (99, 99, 1), np.uint16))
    state = torch.get_rng_state()
    for record, bound in (photo, {}), (deep, {"crops": True, "image_size": 64}):
        plan = planned([record], augmentation=STILL, **bound)
        first, again, other = (preview_augmented(record, plan, Config(), seed).image for seed in (0, 0, 1))
        assert first.shape == (64, 64, 3) and first.dtype == np.uint8
        assert (first == again).all() and (first != other).any()
    assert torch.equal(torch.get_rng_state(), state)


@quick
@given(samples(), st.booleans(), st.booleans())
def test_mirroring_moves_pixels_mask_and_boxes_exactly(sample, across, down):
    height, width = sample.mask.shape
    moved = augmenter(sample, STILL)(sample, np.random.default_rng(0), None, np.array([across, down]))
    flipped = slice(None, None, -1 if down else 1), slice(None, None, -1 if across else 1)
    assert np.array_equal(moved.image[:height, :width], sample.image[flipped])
    assert np.array_equal(moved.mask[:height, :width], sample.mask[flipped])
    assert np.array_equal(PaintedMask(moved.boxes).render(height, width), sample.mask[flipped])
