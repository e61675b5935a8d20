import numpy as np
import pytest
import torch

from unet.loading.batching import Collator, box_bucket
from unet.structures.batch import PADDING
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import IGNORE, Sample
from unet.tasks import TASKS

IMAGE = np.full((16, 24, 3), 9, np.uint8)
BOXES = Boxes.of([[1, 2, 3, 4], [5, 6, 7, 8]], [3, 0], ["é", ""])
collate = Collator(Preprocessing((32, 32), (32, 32)), [task.targets for task in TASKS])


def test_samples_lie_top_left_and_boxes_are_padded():
    batch = collate([Sample("a", IMAGE, np.ones((16, 24), np.uint8), BOXES), Sample("b", IMAGE)], (32, 32), 8)
    assert (batch.images[:, :16, :24] == 9).all() and (batch.images == 128).sum() == 2 * 3 * (32 * 32 - 16 * 24)
    assert (batch.targets["masks"][0, :16, :24] == 1).all() and (batch.targets["masks"] != IGNORE).sum() == 16 * 24
    assert batch.boxes[0, :3].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8], [0, 0, 0, 0]]
    assert batch.labels.tolist() == [[3, 0] + [PADDING] * 6, [PADDING] * 8]
    assert batch.text[0, 0, :3].tolist() == [0xC3, 0xA9, 0] and batch.text.count_nonzero() == 2


def test_empty_images_teach_the_finder_but_unlabelled_ones_and_crowds_do_not():
    crowded = Sample("c", IMAGE, None, BOXES, Boxes.of([[7, 8, 16.5, 16]]))
    batch = collate([Sample("a", IMAGE, None, NO_BOXES), Sample("b", IMAGE), crowded], (32, 32), 8)
    assert batch.targets["detection_loss_mask"][0].all() and not batch.targets["detection_loss_mask"][1].any()
    assert (~batch.targets["detection_loss_mask"][2]).nonzero().tolist() == [[1, 0], [1, 1], [1, 2]]


def test_no_box_is_cut_off():
    batch = collate([Sample("a", np.ones((40, 8, 3), np.uint8), None, BOXES)], (64, 32), 1)
    assert batch.images.shape == (1, 64, 32, 3) and batch.labels.tolist() == [[3, 0]]


def test_16_bit_pixels_keep_their_type():
    preprocessing = Preprocessing((32, 32), (32, 32), bits=16, intensity_range=(100, 300))
    batch = Collator(preprocessing)([Sample("a", np.full((8, 8, 1), 40001, np.uint16))], (32, 32))
    assert batch.images.dtype == torch.uint16 and np.unique(batch.images).tolist() == [200, 40001]
    assert batch.boxes.shape == (1, 1, 4)


@pytest.mark.parametrize(
    ("count", "planned", "bucket"),
    [(0, None, 8), (9, None, 16), (0, 0, 8), (3, 50, 56), (57, 50, 256), (3, 900, 256), (257, 900, 512), (512, 9, 512)],
)
def test_buckets(count, planned, bucket):
    assert box_bucket(count, planned) == bucket
