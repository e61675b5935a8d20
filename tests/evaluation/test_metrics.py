import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import tiny_spec
from tests.coco_reference import coco_ap
from unet.evaluation.metrics import Metrics
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import IGNORE, Truth
from unet.tasks import TASKS

CLASSES = ("a", "b", "c")


def scored(corners, labels, scores):
    return ScoredBoxes(Boxes.of(corners, labels), np.float32(scores), np.zeros((len(scores), 0), np.float32))


def detection_scores(images, classes=CLASSES):
    metrics = Metrics(TASKS, tiny_spec(mask_classes=(), box_classes=classes))
    for index, (truth, crowd, found) in enumerate(images):
        metrics.add(Truth(str(index), boxes=truth, crowd=crowd), Prediction((), classes, found=found))
    return metrics.scores()


def pycocotools_scores(images):
    def rows(boxes, image, **fields):
        return [
            {"image_id": image, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0], **fields}
            for (x0, y0, x1, y1), label in zip(boxes.corners.tolist(), boxes.labels.tolist(), strict=True)
        ]

    truths, founds = [], []
    for image, (truth, crowd, found) in enumerate(images):
        truths += rows(truth, image) + rows(crowd, image, iscrowd=1)
        founds += [row | {"score": score} for row, score in zip(rows(found.boxes, image), found.scores, strict=True)]
    return coco_ap(truths, founds)


def random_image(rng):
    """A coarse grid, so that overlaps, scores and thresholds tie often."""

    def boxes(most):
        count = rng.integers(1, most + 1)
        start = rng.integers(0, 3, (count, 2))
        return Boxes.of(np.hstack([start, start + rng.integers(3, 7, (count, 2))]), rng.integers(0, 2, count))

    found = boxes(14)
    crowd = boxes(2) if rng.random() < 0.5 else NO_BOXES
    return boxes(8), crowd, scored(found.corners, found.labels, rng.integers(1, 9, len(found)) / 8)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_ap_agrees_with_pycocotools(seed, count):
    rng = np.random.default_rng(seed)
    images = [random_image(rng) for _ in range(count)]
    assert detection_scores(images).metrics == pytest.approx(pycocotools_scores(images), abs=1e-9)


def test_ap_has_no_limit_on_boxes_per_image():
    corners = [(x * 10, 0, x * 10 + 8, 8) for x in range(1500)]
    found = scored(corners, [0] * 1500, np.linspace(1, 0.5, 1500))
    assert detection_scores([(Boxes.of(corners), NO_BOXES, found)]).metrics == {"ap": 1, "ap50": 1}


def test_no_detections_score_zero_and_no_true_boxes_score_nothing():
    box = [(0, 0, 4, 4)]
    missed = detection_scores([(Boxes.of(box), NO_BOXES, scored([], [], []))])
    assert (missed.metrics, missed.score_threshold) == ({"ap": 0, "ap50": 0}, None)
    assert detection_scores([(NO_BOXES, NO_BOXES, scored(box, [0], [1]))]).metrics == {}


def test_an_empty_image_counts_its_false_boxes_and_an_unlabelled_one_does_not():
    box = [(0, 0, 4, 4)]
    hit, false = (Boxes.of(box), NO_BOXES, scored(box, [0], [0.5])), scored(box, [0], [0.9])
    assert detection_scores([hit, (NO_BOXES, NO_BOXES, false)]).metrics["ap"] == 0.5
    assert detection_scores([hit, (None, NO_BOXES, false)]).metrics["ap"] == 1


def test_ap_is_class_agnostic_without_classes():
    box = [(0, 0, 4, 4)]
    scores = detection_scores([(Boxes.of(box, [2]), NO_BOXES, scored(box, [0], [1]))], classes=())
    assert (scores.metrics["ap"], scores.per_class) == (1, {})


def test_the_threshold_has_the_best_f1():
    truth = [(0, 0, 4, 4), (10, 0, 14, 4), (20, 0, 24, 4)]
    false = (50, 50, 54, 54)
    # F1 by boxes kept: 2/4, 2/5, 4/6, then 6/10 for the four that tie.
    found = scored([truth[0], false, truth[1], truth[2], false, false, false], [0] * 7, [0.9, 0.8, 0.7] + [0.3] * 4)
    assert detection_scores([(Boxes.of(truth), NO_BOXES, found)]).score_threshold == pytest.approx(0.5)


@pytest.mark.parametrize(("count", "threshold"), [(40, 0.453), (1000, 0.003)])
def test_only_many_objects_can_vouch_for_a_faint_threshold(count, threshold):
    truth = [(10 * x, 0, 10 * x + 4, 4) for x in range(count)]
    # The faint tenth raises F1 by 0.053. It costs 0.2 ln(0.1 / 0.006) over the root of the count: 0.089, or 0.018.
    found = scored(truth, [0] * count, [0.9] * (count * 9 // 10) + [0.006] * (count // 10))
    assert detection_scores([(Boxes.of(truth), NO_BOXES, found)]).score_threshold == pytest.approx(threshold)


def test_among_thresholds_of_about_the_same_f1_the_one_that_counts_best_wins():
    truth = [(10 * x, 0, 10 * x + 4, 4) for x in range(100)]
    # 97 right, then only wrong ones: F1 falls from 0.985 to 0.980 and 0.975, while the count comes closer.
    found = scored(truth[:97] + [(0, 50, 4, 54)] * 3, [0] * 100, [0.9] * 97 + [0.6, 0.4, 0.2])
    assert detection_scores([(Boxes.of(truth), NO_BOXES, found)]).score_threshold == pytest.approx(0.3)


def test_iou_skips_ignored_pixels_and_classes_absent_from_the_truth():
    truth, predicted = np.uint8([[0, 0, 0, 1, 1, IGNORE]]), np.uint8([[0, 0, 1, 1, 2, 1]])
    metrics = Metrics(TASKS, tiny_spec(mask_classes=CLASSES, box_classes=()))
    metrics.add(Truth("masked", truth), Prediction(CLASSES, (), predicted))
    metrics.add(Truth("unlabelled"), Prediction(CLASSES, (), predicted))
    scores = metrics.scores()
    assert scores.per_class["iou"] == pytest.approx({"a": 2 / 3, "b": 1 / 3})
    assert scores.metrics == pytest.approx({"miou": 1 / 2, "foreground_miou": 1 / 3})
    assert scores.confusions["masks"].counts.tolist() == [[2, 1, 0], [0, 1, 1], [0, 0, 0]]


def test_given_box_scores_add_up_across_merged_parts():
    total = Metrics(TASKS, tiny_spec(mask_classes=(), box_classes=CLASSES))
    for truth, predicted in ([0, 0], [0, 0]), ([0, 1], [2, 1]):
        corners, part = [(0, 0, 4, 4)] * 2, Metrics(TASKS, tiny_spec(mask_classes=(), box_classes=CLASSES))
        prediction = Prediction((), CLASSES, given=scored(corners, predicted, [1, 1]))
        part.add(Truth("page", boxes=Boxes.of(corners, truth)), prediction)
        total.merge(part)
    assert total.scores().metrics == pytest.approx({"box_accuracy": 3 / 4, "box_macro_f1": (4 / 5 + 1) / 2})
