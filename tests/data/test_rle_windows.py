import numpy as np
import pytest

from unet.data.readers.entry import Bitmap, Shape
from unet.data.shapes import compressed, encoded, rasterise


@pytest.mark.parametrize("origin", [None, (-2, 3), (4, -3)])
def test_an_rle_is_drawn_in_a_window_around_its_pixels(origin):
    rng, (x, y) = np.random.default_rng(0), origin or (0, 0)
    for _ in range(200):
        pixels = np.zeros((7, 9), bool)
        (top, bottom), (left, right) = np.sort(rng.integers(0, 8, 2)), np.sort(rng.integers(0, 10, 2))
        pixels[top:bottom, left:right] = rng.random((bottom - top, right - left)) < rng.choice([0.3, 0.8, 1])
        [(window, inside)] = rasterise(Shape("a", bitmaps=[Bitmap(encoded(pixels), origin)]), 7, 9)
        drawn = np.zeros((7, 9), bool)
        drawn[window] = inside
        np.testing.assert_array_equal(drawn, np.pad(pixels, 9)[9 - y : 16 - y, 9 - x : 18 - x])
        assert inside.shape[0] <= bottom - top and inside.shape[1] <= right - left


def test_runs_of_no_length_draw_nothing():
    bitmap = compressed(Bitmap({"size": [3, 3], "counts": [1, 0, 3, 1, 0, 1, 3, 0]}))
    [(window, inside)] = rasterise(Shape("a", bitmaps=[bitmap]), 3, 3)
    assert window == (slice(1, 3), slice(1, 2)) and inside.all()
