import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.reporting.captions import legible, shortened, text_ink
from unet.reporting.drawing import class_colours, draw_overlay, grid, side_by_side
from unet.structures.boxes import Boxes
from unet.structures.records import IGNORE


def plain(height, width, value=200):
    return np.full((height, width, 3), value, np.uint8)


def has_colour(picture, label):
    return (picture == class_colours(label + 1)[label]).all(axis=2)


def test_colours_are_stable_and_distinct():
    assert np.array_equal(class_colours(300)[:5], class_colours(5))
    assert len(np.unique(class_colours(256), axis=0)) == 256
    first = class_colours(30).astype(float)
    distances = np.linalg.norm(first[:, None] - first, axis=2)
    assert distances[~np.eye(30, dtype=bool)].min() > 45


def test_classes_are_tinted_but_background_and_ignored_pixels_are_not():
    image, mask = plain(60, 90), np.repeat(np.array([0, 2, IGNORE], np.uint8), 30)[None].repeat(60, axis=0)
    picture = draw_overlay(image, mask=mask)
    assert picture[30, 45] == pytest.approx(0.7 * 200 + 0.3 * class_colours(3)[2], abs=1)
    assert (picture[mask != 2] == 200).all()
    assert (image == 200).all()


def test_an_outline_lies_on_the_edge_pixels_of_its_box():
    expected = np.zeros((64, 64), bool)
    expected[20:30, 10:40] = True
    expected[21:29, 11:39] = False
    assert np.array_equal(has_colour(draw_overlay(plain(64, 64), boxes=Boxes.of([10, 20, 40, 30], [3])), 3), expected)


def test_a_box_has_the_colour_of_the_mask_class_of_its_name_and_of_no_other():
    boxes = Boxes.of([[10, 100, 60, 150], [200, 100, 250, 150]], [0, 1])
    picture = draw_overlay(plain(300, 300), mask_classes=("bg", "sky", "cat"), boxes=boxes, box_classes=("cat", "dog"))
    assert has_colour(picture, 2)[140, 10] and has_colour(picture, 3)[140, 200]
    assert not has_colour(picture, 0).any() and not has_colour(picture, 1).any()


def test_a_tag_sits_above_its_box_and_shows_name_and_score():
    def draw(name, score):
        return draw_overlay(plain(300, 300), boxes=Boxes.of([100, 100, 200, 200]), box_classes=[name], scores=[score])

    for other in (draw("dog", 0.9), draw("cat", 0.4)):
        rows, columns = np.nonzero((other != draw("cat", 0.9)).any(axis=2))
        assert 85 <= rows.min() <= rows.max() < 100 <= columns.min()


@pytest.mark.parametrize("keep_size", [True, False])
def test_a_crowded_page_gets_a_legend_along_its_bottom_edge(keep_size):
    corners = [(x, y, x + 40, y + 12) for x in range(20, 520, 50) for y in range(10, 410, 20)]
    boxes = Boxes.of(corners, np.arange(200) % 4)
    bare = draw_overlay(plain(600, 540), boxes=boxes)
    named = draw_overlay(plain(600, 540), boxes=boxes, box_classes="abcd", keep_size=keep_size)
    top = 580 if keep_size else 600
    assert (named.shape == bare.shape) == keep_size and np.array_equal(bare[:top], named[:top])
    assert all(has_colour(named[top:], label).any() for label in range(4))


def test_a_legend_of_many_classes_leaves_most_of_the_image():
    mask, names = np.arange(300 * 300).reshape(300, 300) // 450, [f"class {number}" for number in range(200)]
    bare, named = (draw_overlay(plain(300, 300), mask=mask, mask_classes=each) for each in ((), names))
    assert np.array_equal(bare[:250], named[:250]) and not np.array_equal(bare, named)


def test_the_legend_names_only_the_mask_classes_present():
    mask = np.zeros((300, 300), np.uint8)
    mask[100:200, 100:200] = 2
    first, absent_renamed, present_renamed = (
        draw_overlay(plain(300, 300), mask=mask, mask_classes=names) for names in ("abc", "xyc", "abz")
    )
    assert np.array_equal(first, absent_renamed) and not np.array_equal(first, present_renamed)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(1, 260),
    st.integers(1, 260),
    st.lists(st.tuples(*[st.floats(-50, 300) | st.sampled_from([np.nan, np.inf, 1e30])] * 4), max_size=30),
    st.lists(st.text("aW é\n$", max_size=50), min_size=1, max_size=6),
)
def test_any_boxes_and_names_fit_any_image(height, width, corners, names):
    mask = (np.indices((height, width)).sum(axis=0) // 9 % 8).astype(np.uint8)
    boxes = Boxes.of(corners, np.arange(len(corners)) % 7)
    picture = draw_overlay(
        plain(height, width), mask=mask, mask_classes=names, boxes=boxes, box_classes=names, scores=np.ones(len(boxes))
    )
    assert picture.shape == (height, width, 3) and picture.dtype == np.uint8


def test_threads_draw_what_one_thread_draws():
    def draw(number):
        return draw_overlay(plain(200, 200), boxes=Boxes.of([50, 50, 150, 150]), box_classes=[f"class {number}"])

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(draw, range(24)))
    text_ink.cache_clear()
    assert np.array_equal(together, [draw(number) for number in range(24)])


def test_names_stay_legible_and_apart():
    assert legible("Straße\nщит")[0] == "Straße щит"
    assert not np.array_equal(text_ink("請", 12), text_ink("書", 12))
    assert shortened("a_very_long_name_left", 11) == "a_ver…_left"
    assert text_ink("W" * 40, 12, 100).shape[1] <= 100


def test_grid_places_images_of_different_sizes_unchanged():
    sheet = grid([plain(10, 20, 1), plain(15, 5, 2), plain(8, 30, 3)], columns=2)
    assert sheet.shape == (15 + 6 + 8, 30 + 6 + 5, 3)
    assert (sheet[:10, :20] == 1).all() and (sheet[:15, 36:] == 2).all() and (sheet[21:, :30] == 3).all()


def test_side_by_side_puts_each_title_over_its_image():
    sheet = side_by_side([plain(40, 80, 1), plain(40, 80, 2)], ["", "a title far too long for its image"])
    assert (sheet[-40:, :80] == 1).all() and (sheet[-40:, -80:] == 2).all()
    assert sheet[:-40, :80].min() == 255 and sheet[:-40, -80:].min() < 128


def test_importing_needs_neither_torch_nor_matplotlib():
    code = "import sys, unet.reporting.drawing, unet.reporting.plots; print({'torch', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_neither_tags_nor_the_legend_cover_print():
    page = plain(600, 600, 255)
    page[70:96, 100:300:3] = page[585:595, 5:300:3] = 0  # a caption above the first field, and a footer
    page[385:398, 0:600:3] = page[422:435, 0:600:3] = page[400:420, 0:90:3] = page[400:420, 210:600:3] = 0
    page[104:116, 104:196:3] = page[404:416, 104:196:3] = 0
    boxes = Boxes.of([(100, 100, 200, 120), (100, 405, 200, 415)], [1, 2], ["a", "b"])
    page[400:420, 90:210] = 255
    page[408:412, 104:196:3] = 0
    picture = draw_overlay(page, boxes=boxes, box_classes=["other", "total", "date"])
    assert (picture[:600][page == 0] == 0).all()
    assert has_colour(picture, 1)[100:120, 205:240].any() and len(picture) > 600
