import numpy as np

from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import IGNORE, Truth
from unet.tasks.finder.disputes import unlabelled_boxes
from unet.tasks.masks.metrics import mask_disputes

CLASSES = ("paper", "stamp", "logo")


def test_only_a_clear_box_far_from_every_label_is_a_missing_label():
    truth, crowd = Boxes.of([(0, 0, 10, 10)]), Boxes.of([(50, 0, 90, 40)])
    record = Truth("page", None, truth, crowd)
    boxes = Boxes.of([(1, 1, 9, 9), (60, 5, 64, 9), (20, 20, 30, 30), (20, 50, 30, 60)], [1, 1, 2, 2])
    found = ScoredBoxes(boxes, np.float32([0.9, 0.9, 0.8, 0.5]), np.zeros((4, 3), np.float32))
    [dispute] = unlabelled_boxes(record, Prediction((), CLASSES, found=found), CLASSES)
    assert (dispute.subject, dispute.labelled, dispute.predicted) == ("box at (20, 20, 30, 30)", "nothing", "logo")


def test_a_sure_region_is_disputed_but_not_a_rim_or_an_ignored_area():
    truth, mask = np.zeros((2, 20, 40), np.uint8)
    truth[:, :10], mask[:, :12] = 1, 1  # a rim of 30 pixels
    mask[:5, 20:25] = 2
    truth[15:], mask[15:, 30:] = IGNORE, 2

    def disputes(confidence):
        prediction = Prediction(CLASSES, (), mask, mask_confidence=np.full(mask.shape, confidence, np.float16))
        return [
            (each.subject, each.labelled, each.predicted)
            for each in mask_disputes(Truth("", truth), prediction, CLASSES)
        ]

    assert disputes(0.95) == [("25 mask pixels", "paper", "logo")]
    assert disputes(0.8) == []
