import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.loading.splicing import band_of, splice, stack_bands
from unet.structures.boxes import Boxes
from unet.structures.records import IGNORE, Sample

FILL = 99


def page(height, width, corners, first_label=0):
    """Each box is painted with its label plus 1, in the image and in the mask."""
    labels = first_label + np.arange(len(corners))
    mask = np.zeros((height, width), np.uint8)
    for (left, top, right, bottom), label in zip(corners, labels, strict=True):
        mask[top:bottom, left:right] = label + 1
    return Sample("page", mask[..., None], mask, Boxes.of(corners, labels, [f"box {label}" for label in labels]))


def test_a_band_keeps_ignores_or_drops_each_box_by_what_is_left():
    band = band_of(page(100, 40, [[0, 0, 5, 10], [5, 12, 10, 22], [10, 18, 15, 28], [15, 55, 20, 65]]), 20, 60)
    assert (band.boxes.corners.tolist(), band.boxes.texts) == ([[10, 0, 15, 8]], ("box 2",))
    assert band.crowd.corners.tolist() == [[5, 0, 10, 2], [15, 35, 20, 40]]


def test_an_unlabelled_band_is_ignored_and_a_narrow_one_is_padded():
    labelled, blank = page(10, 6, [[1, 2, 3, 4]]), Sample("blank", np.zeros((5, 8, 1), np.uint8))
    both = stack_bands(blank, labelled, FILL)
    assert (both.boxes.corners.tolist(), both.crowd.corners.tolist()) == ([[1, 7, 3, 9]], [[0, 0, 8, 5]])
    assert (both.mask[:5] == IGNORE).all() and (both.mask[5:, 6:] == IGNORE).all()
    assert (both.image[5:, 6:] == FILL).all()
    neither = stack_bands(blank, blank, FILL)
    assert neither.boxes is None and neither.mask is None


@st.composite
def pages(draw, first_label):
    height = draw(st.integers(1, 200))
    rows = draw(st.lists(st.lists(st.integers(0, height), min_size=2, max_size=2, unique=True), max_size=8))
    corners = [[4 * column, min(pair), 4 * column + 3, max(pair)] for column, pair in enumerate(rows)]
    return page(height, draw(st.integers(32, 50)), corners, first_label)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(pages(0), pages(10), st.integers(0, 999))
def test_boxes_and_texts_stay_on_their_pixels_and_every_label_is_covered(top, bottom, seed):
    spliced = splice(top, bottom, FILL, np.random.default_rng(seed))
    np.testing.assert_array_equal(np.where(spliced.mask == IGNORE, FILL, spliced.mask), spliced.image[..., 0])
    covered = np.isin(spliced.mask, (0, IGNORE))
    for left, upper, right, lower in np.vstack([spliced.boxes.corners, spliced.crowd.corners]).astype(int):
        covered[upper:lower, left:right] = True
    assert covered.all()
    for corners, label, text in zip(spliced.boxes.corners, spliced.boxes.labels, spliced.boxes.texts, strict=True):
        rows, columns = np.nonzero(spliced.mask == label + 1)
        assert corners.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert text == f"box {label}"
