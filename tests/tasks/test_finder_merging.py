import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.structures.boxes import Boxes, box_areas, clip_boxes
from unet.structures.grid import Grid
from unet.structures.prediction import ScoredBoxes
from unet.structures.preprocessing import Preprocessing
from unet.tasks.finder.merging import merge_tiles

GRID = Grid.over((400, 500), Preprocessing((128, 128), None))


def scored(corners, labels, scores):
    return ScoredBoxes(Boxes.of(corners, labels), np.float32(scores), np.zeros((len(scores), 0), np.float32))


def scattered_objects(rng):
    """Boxes that do not touch, from specks to some that span several tiles."""
    objects = np.zeros((0, 4), np.float32)
    for longest in (300, 300, 100, 100, *[30] * 25):
        start = rng.integers(0, (490, 390))
        box = np.hstack([start, np.minimum(start + rng.integers(6, longest, 2), (500, 400))])
        if not box_areas(clip_boxes(objects, box)).any():
            objects = np.vstack([objects, box]).astype(np.float32)
    return objects


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32))
def test_each_object_comes_back_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    objects, found = scattered_objects(rng), []
    for window in GRID.windows:
        parts = clip_boxes(objects, window)
        seen = np.flatnonzero(box_areas(parts))
        found.append(scored(parts[seen] + rng.uniform(-0.1, 0.1, (len(seen), 4)), seen, rng.uniform(0.6, 1, len(seen))))
    merged = merge_tiles(found, GRID).boxes
    assert sorted(merged.labels) == list(range(len(objects)))
    np.testing.assert_allclose(merged.corners, objects[merged.labels], atol=0.11)


def test_a_scrap_at_the_edge_of_a_tile_is_dropped():
    found = [scored([], [], [])] * len(GRID)
    found[0] = scored([(60, 10, 100, 50)], [0], [0.8])
    found[1] = scored([(96, 25, 99, 35)], [0], [0.9])
    assert merge_tiles(found, GRID).boxes.corners.tolist() == [[60, 10, 100, 50]]


def test_no_boxes_merge_to_none():
    assert len(merge_tiles([scored([], [], [])] * len(GRID), GRID).boxes) == 0
