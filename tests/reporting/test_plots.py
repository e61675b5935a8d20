import numpy as np
import pytest

from unet.reporting.plots import bar_chart, box_size_plot, confusion_plot
from unet.structures.scores import Confusion

pytestmark = pytest.mark.filterwarnings("error")


def painted(picture, colour):
    return (picture == colour).all(axis=2)


def test_confusion_rows_are_shares_of_the_true_class():
    counts = np.array([[3, 1], [2, 2]])
    plain, rows_scaled, columns_scaled = (
        confusion_plot(Confusion(("a", "b"), counts * factor)) for factor in (1, [[1], [50]], [1, 50])
    )
    assert np.array_equal(plain, rows_scaled) and not np.array_equal(plain, columns_scaled)


def test_truth_runs_down_and_an_absent_class_is_grey():
    picture = confusion_plot(Confusion(("a", "b"), np.array([[0, 9], [0, 0]])))
    full, absent = (np.median(np.argwhere(painted(picture, c)), axis=0) for c in ((8, 56, 130), (226, 226, 226)))
    assert full[0] < absent[0] and full[1] > absent[1]


@pytest.mark.parametrize("count", [1, 80, 1200])
def test_a_confusion_matrix_stays_a_sensible_size(count):
    picture = confusion_plot(Confusion(tuple(f"class {i}" for i in range(count)), np.eye(count, dtype=np.int64)))
    assert picture.dtype == np.uint8 and 150 < picture.shape[0] < 1700


def test_bars_are_in_proportion_whatever_their_names():
    picture = bar_chart({r"$\nonsense{$": 30, "_請": 10, "unknown": float("nan")}, r"$\title{$")
    lengths = painted(picture, (0x2F, 0x6F, 0xC0)).sum(axis=1)
    lengths = lengths[lengths > 0]
    assert lengths[0] / lengths[-1] == pytest.approx(3, rel=0.03)


def test_wide_boxes_lie_right_of_and_below_tall_ones():
    def dot(corners):
        picture = box_size_plot([corners]).astype(int)
        return np.argwhere(picture[..., 2] - picture[..., 0] > 60).mean(axis=0)

    assert (dot((5, 5, 205, 15)) > dot((5, 5, 15, 205)) + 100).all()


def test_empty_charts_are_drawn():
    assert bar_chart({}, "Nothing").shape[2] == box_size_plot(np.empty((0, 4))).shape[2] == 3
