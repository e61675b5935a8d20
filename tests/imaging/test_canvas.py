import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pipeline_samples import SHADE, painted
from unet.errors import InputError
from unet.imaging.canvas import conform, load_sample, pad, padding_value, preview, resize_image, scale_mask
from unet.structures.preprocessing import Preprocessing

RGB = Preprocessing((32, 32), (32, 32))
DEEP = replace(RGB, channels=1, bits=16, intensity_range=(1000, 3000))
sides = st.integers(1, 90)


@pytest.mark.parametrize(
    ("pixel", "dtype", "channels", "bits", "expected"),
    [
        ([7], np.uint8, 3, 8, [7, 7, 7]),
        ([255, 0, 0], np.uint8, 1, 8, [76]),
        ([255, 1, 0], np.uint8, 3, 16, [65535, 257, 0]),
        ([65535, 400, 100], np.uint16, 3, 8, [255, 2, 0]),
        ([1, 2, 3, 4, 5], np.uint8, 3, 8, [1, 2, 3]),
        ([255, 0, 0, 9, 9], np.uint8, 1, 8, [76]),
    ],
)
def test_conform(pixel, dtype, channels, bits, expected):
    image = conform(np.full((2, 3, len(pixel)), pixel, dtype), replace(RGB, channels=channels, bits=bits))
    assert image.itemsize * 8 == bits and image.shape == (2, 3, channels) and (image == expected).all()


@pytest.mark.parametrize(("present", "wanted"), [(3, 5), (2, 3), (1, 4)])
def test_missing_bands_are_not_made_up(present, wanted):
    with pytest.raises(InputError, match=f"takes {wanted} channels, but an image has {present}"):
        conform(np.ones((2, 3, present), np.uint8), replace(RGB, channels=wanted))


@pytest.mark.parametrize("channels", [1, 3, 5, 9])
def test_shrinking_averages_at_full_depth(channels):
    image = np.random.default_rng(0).integers(0, 65536, (96, 48, channels), np.uint16)
    small = resize_image(image, replace(DEEP, channels=channels))
    np.testing.assert_allclose(small, image.reshape(32, 3, 16, 3, channels).mean(axis=(1, 3)), atol=0.51)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.tuples(sides, sides), st.tuples(sides, sides))
def test_masks_are_sampled_at_pixel_centres(old, new):
    rows, columns = np.indices(old).astype(np.uint8)
    for axis, mask in enumerate([rows, columns]):
        centres = (np.indices(new)[axis] + 0.5) * old[axis] / new[axis]
        assert np.abs(scale_mask(mask, new) + 0.5 - centres).max() <= 0.5 + 1e-9


def test_masks_are_scaled_as_torch_scales_them():
    mask = np.random.default_rng(0).integers(0, 9, (50, 70), np.uint8)
    expected = F.interpolate(torch.from_numpy(mask)[None, None], (16, 32), mode="nearest-exact")[0, 0]
    assert (scale_mask(mask, (16, 32)) == expected.numpy()).all()


def test_a_loaded_sample_is_scaled_as_a_whole(tmp_path):
    record = painted(tmp_path, "a", (64, 128), [[8, 4, 40, 24]])
    sample = load_sample(replace(record, crowd=record.boxes), RGB)
    expected = np.zeros((16, 32), np.uint8)
    expected[1:6, 2:10] = 1
    assert (sample.mask == expected).all() and (sample.image == expected[..., None] * SHADE).all()
    assert sample.boxes.corners.tolist() == sample.crowd.corners.tolist() == [[2, 1, 10, 6]]
    assert sample.boxes.texts == ("box 0",)


def test_an_image_that_changed_size_is_refused(tmp_path):
    record = painted(tmp_path, "a", (64, 128), [])
    cv2.imwrite(str(record.image), np.zeros((9, 9), np.uint8))
    with pytest.raises(InputError, match=r"a\.png has changed its size"):
        load_sample(record, RGB)


def test_padding_is_the_middle_of_the_range():
    padded = pad(np.full((1, 2, 1), 7, np.uint16), (2, 3), padding_value(DEEP))
    assert padded[..., 0].tolist() == [[7, 7, 2000], [2000, 2000, 2000]]


def test_previews_show_the_planned_range_or_else_the_images_own():
    image = np.array([[[0], [1400], [3000], [60000]]], np.uint16)
    assert preview(image, DEEP).tolist() == [[[value] * 3 for value in (0, 51, 255, 255)]]
    assert preview(np.array([[[500], [900]]], np.uint16), None)[0, :, 0].tolist() == [0, 255]
    assert preview(np.full((1, 1, 5), [1, 2, 3, 4, 5], np.uint8), DEEP).tolist() == [[[1, 2, 3]]]


def test_previews_show_detail_that_8_bits_would_lose():
    image = np.full((64, 64, 1), 30000, np.uint16)
    image[30:34, 30:34] += 60
    shown = preview(image, replace(DEEP, intensity_range=(0, 65535), detail_gain=400)).astype(int)
    assert shown[31, 31, 0] - shown[0, 0, 0] > 15


def test_planning_needs_neither_torch_nor_albumentations():
    code = "import sys, unet.loading.data_plan, unet.loading.cache; "
    code += "sys.exit('torch' in sys.modules or 'albucore' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
