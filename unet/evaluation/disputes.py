"""Labels that the model confidently contradicts. They are the first place to look for labelling mistakes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unet.evaluation.metrics import count_confusions
from unet.structures.boxes import Boxes, box_iou
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import IGNORE, Mask, Record

SURE = 0.9  # the probability of a class
SURE_OF_A_BOX = 0.7  # the finder's scores estimate IoU, so they run lower
_ELSEWHERE_IOU = 0.1
_LARGE_SHARE = 0.5
_LEAST_PIXELS = 16


@dataclass(frozen=True)
class Dispute:
    image: str
    subject: str  # such as: box at (4, 8, 24, 20)
    labelled: str
    predicted: str
    confidence: float
    text: str = ""


def box_disputes(record: Record, prediction: Prediction, classes: tuple[str, ...]) -> Iterator[Dispute]:
    """Boxes of another class than their label, and clear boxes that have no label."""
    if record.boxes is None:
        return
    if (given := prediction.given) is not None:
        # A model cannot dispute a class that it has never heard of.
        is_known = record.boxes.labels < len(prediction.box_classes)
        is_disputed = (given.boxes.labels != record.boxes.labels) & (given.scores >= SURE) & is_known
        for row in np.flatnonzero(is_disputed).tolist():
            names = classes[record.boxes.labels[row]], classes[given.boxes.labels[row]]
            yield Dispute(
                record.id, _place(record.boxes, row), *names, float(given.scores[row]), record.boxes.texts[row]
            )
    if prediction.found is not None:
        unlabelled = _away_from_labels(prediction.found.above(SURE_OF_A_BOX), record.boxes, record.crowd)
        for row, label in enumerate(unlabelled.boxes.labels):
            name = classes[label] if classes else "a box"
            yield Dispute(record.id, _place(unlabelled.boxes, row), "nothing", name, float(unlabelled.scores[row]))


def mask_disputes(image: str, truth: Mask, prediction: Prediction, classes: tuple[str, ...]) -> Iterator[Dispute]:
    """Sure disagreements that cover most of the labelled class, or most of the predicted one."""
    mask, confidence = prediction.mask, prediction.mask_confidence
    if mask is None or confidence is None:
        return
    wrong = (mask != truth) & (truth != IGNORE)
    labelled, predicted, confidence = truth[wrong], mask[wrong], confidence[wrong].astype(np.float32)
    sure = (confidence >= SURE) & (labelled < len(prediction.mask_classes))
    counts = count_confusions(labelled[sure], predicted[sure], len(classes))
    for label, guess in np.argwhere(counts >= _LEAST_PIXELS).tolist():
        smaller = min(np.count_nonzero(truth == label), np.count_nonzero((mask == guess) & (truth != IGNORE)))
        if counts[label, guess] >= _LARGE_SHARE * smaller:
            mean = confidence[sure & (labelled == label) & (predicted == guess)].mean()
            yield Dispute(image, f"{counts[label, guess]} mask pixels", classes[label], classes[guess], float(mean))


def _away_from_labels(found: ScoredBoxes, truth: Boxes, crowd: Boxes) -> ScoredBoxes:
    corners = found.boxes.corners
    overlaps = np.hstack([box_iou(corners, truth.corners), box_iou(corners, crowd.corners, is_crowd=True)])
    return found.select(overlaps.max(1, initial=0) < _ELSEWHERE_IOU)


def _place(boxes: Boxes, row: int) -> str:
    return "box at ({:.0f}, {:.0f}, {:.0f}, {:.0f})".format(*boxes.corners[row])
