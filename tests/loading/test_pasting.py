import numpy as np
import pytest

from unet.loading.pasting import paste
from unet.structures.boxes import NO_BOXES, Boxes, box_iou
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.records import Sample
from unet.tasks.instances.loss import mask_targets


def wedge(ground=100, dtype=np.uint8, channels=3):
    """A triangle of class 2 that is 50 brighter than its ground. It fills the lower left half of its box."""
    shape, mask = np.tri(24, dtype=bool), np.zeros((120, 200), np.uint8)
    mask[40:64, 90:114] = 2 * shape
    image = np.repeat((ground + 25 * mask.astype(dtype))[..., None], channels, 2)
    boxes = with_masks(Boxes.of([90, 40, 114, 64], [1]), [ObjectMask.of(shape, 90, 40, mask.shape)])
    return Sample("wedge", image, mask, boxes)


@pytest.mark.parametrize("seed", range(12))
def test_pixels_masks_boxes_and_outlines_agree(seed):
    dtype, channels = [(np.uint8, 3), (np.uint16, 1), (np.uint8, 6)][seed % 3]
    blank = Sample("blank", np.full((90, 160, channels), 30, dtype), np.zeros((90, 160), np.uint8), NO_BOXES)
    pasted = paste(wedge(100, dtype, channels), blank, np.random.default_rng(seed))
    assert (blank.image == 30).all() and not blank.mask.any()
    assert set(pasted.boxes.labels) == {1} and set(np.unique(pasted.mask)) == {0, 2}
    assert np.median(pasted.image[pasted.mask == 2]) == pytest.approx(80, abs=12)
    assert np.median(pasted.image[pasted.mask == 0]) == 30
    outlines, inside = mask_targets(pasted)["object_masks"], np.zeros_like(pasted.mask, bool)
    for outline, (left, top, right, bottom) in zip(outlines, pasted.boxes.corners.round().astype(int), strict=False):
        inside[top - 1 : bottom + 1, left - 1 : right + 1] = True
        assert (pasted.mask[top:bottom, left:right] == 2).mean() == pytest.approx(0.52, abs=0.12)
        assert (outline[26, 14], outline[14, 26]) == (255, 0)
    assert not pasted.mask[~inside].any()


def test_nothing_is_pasted_over_an_object_or_into_an_image_without_box_labels():
    for seed in range(20):
        corners = paste(wedge(), wedge(), np.random.default_rng(seed)).boxes.corners
        assert np.count_nonzero(box_iou(corners, corners)) == len(corners)
    unlabelled = Sample("unlabelled", wedge().image)
    assert paste(wedge(), unlabelled, np.random.default_rng(0)) is unlabelled
