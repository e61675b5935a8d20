import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from unet.data.readers import Bitmap, Shape
from unet.data.shapes import compressed, rasterise

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def painted(shape, height, width):
    mask = np.zeros((height, width), bool)
    for window, inside in rasterise(shape, height, width):
        mask[window] |= inside
    return mask


@quick
@given(st.lists(st.tuples(st.floats(-10, 70), st.floats(-10, 50)), min_size=3, max_size=8))
def test_a_polygon_in_its_window_is_what_pycocotools_draws_on_the_whole_image(points):
    polygon = [value for point in points for value in point]
    whole = coco_mask.decode(coco_mask.frPyObjects([polygon], 40, 60))[..., 0]
    assert (painted(Shape("a", polygons=[polygon]), 40, 60) == whole).all()


@quick
@given(arrays(np.uint8, (30, 50), elements=st.integers(0, 1)))
def test_every_sound_rle_passes_the_check_of_its_runs(pixels):
    bitmap = compressed(Bitmap(coco_mask.encode(np.asfortranarray(pixels))))
    assert (painted(Shape("a", bitmaps=[bitmap]), 30, 50) == pixels).all()
