"""Clear boxes that have no label."""

from collections.abc import Iterator

import numpy as np

from unet.structures.boxes import box_iou, describe_box
from unet.structures.prediction import Prediction
from unet.structures.records import Truth
from unet.structures.scores import Dispute

_SURE_OF_A_BOX = 0.7  # the finder's scores estimate IoU, so they run lower than a class's probability
_ELSEWHERE_IOU = 0.1


def unlabelled_boxes(truth: Truth, prediction: Prediction, classes: tuple[str, ...]) -> Iterator[Dispute]:
    if truth.boxes is None or prediction.found is None:
        return
    found = prediction.found.above(_SURE_OF_A_BOX)
    corners = found.boxes.corners
    overlaps = np.hstack([box_iou(corners, truth.boxes.corners), box_iou(corners, truth.crowd.corners, is_crowd=True)])
    for row in np.flatnonzero(overlaps.max(1, initial=0) < _ELSEWHERE_IOU):
        name = classes[found.boxes.labels[row]] if classes else "a box"
        yield Dispute(truth.id, describe_box(corners[row]), "nothing", name, float(found.scores[row]))
