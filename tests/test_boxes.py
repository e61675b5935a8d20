import numpy as np
import pytest

from unet.loading.splicing import band_of, stack_bands
from unet.structures.boxes import Boxes, scale_boxes
from unet.structures.records import Sample

BOXES = Boxes.of([(0, 0, 4, 4), (0, 12, 4, 18)], [1, 2], ["a", "b"], group=np.array([7, 9]))


def test_further_fields_follow_their_boxes():
    assert BOXES.select(np.array([1, 1, 0])).extras["group"].tolist() == [9, 9, 7]
    assert scale_boxes(BOXES, (20, 20), (40, 40)).extras["group"].tolist() == [7, 9]
    assert Boxes.concatenate([Boxes.of([(1, 1, 2, 2)]), BOXES]).extras["group"].tolist() == [0, 7, 9]
    page = Sample("page", np.zeros((20, 8, 3), np.uint8), boxes=BOXES)
    spliced = stack_bands(band_of(page, 10, 20), band_of(page, 0, 10), 0).boxes
    assert (spliced.texts, spliced.extras["group"].tolist()) == (("b", "a"), [9, 7])


def test_a_field_of_another_length_is_refused():
    with pytest.raises(ValueError, match="'group': 1"):
        Boxes.of(BOXES.corners, group=np.zeros(1))
