import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage.draw import ellipse
from skimage.measure import regionprops

from unet.evaluation.average_precision import MaskAveragePrecision
from unet.evaluation.object_metrics import OUTCOMES, ObjectMetrics
from unet.inference.objects import cleaned, objects_of
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import IGNORE, Truth
from unet.workflows.results.object_tables import measure

CLASSES = ("pit", "scratch")


def found_in(boxes, scores):
    return Prediction((), CLASSES, found=ScoredBoxes(boxes, np.float32(scores), np.zeros((len(scores), 0), np.float32)))


def blobs(rng, count):
    pixels = rng.random((count, 5, 5)) < 0.9
    starts = rng.integers(0, 2, (count, 2))
    masks = [ObjectMask.of(each, *start, (8, 7)) for each, start in zip(pixels, starts.tolist(), strict=True)]
    return with_masks(Boxes.of(np.hstack([starts, starts + 5]), rng.integers(0, 2, count)), masks)


@pytest.mark.parametrize("seed", range(10))
def test_mask_ap_agrees_with_pycocotools(seed):
    rng, metric, truths, results = np.random.default_rng(seed), MaskAveragePrecision(CLASSES), [], []

    def rows(boxes, image, **fields):
        rles = [coco_mask.encode(np.asfortranarray(mask, np.uint8)) for mask in boxes.extras["masks"]]
        pairs = zip(boxes.labels.tolist(), rles, strict=True)
        return [{"image_id": image, "category_id": label, "segmentation": rle, **fields} for label, rle in pairs]

    for image in range(3):
        true, crowd, found, scores = blobs(rng, 5), blobs(rng, image % 2), blobs(rng, 9), rng.random(9)
        metric.add(Truth(str(image), None, true, crowd), found_in(found, scores))
        truths += rows(true, image, iscrowd=0, area=1) + rows(crowd, image, iscrowd=1, area=1)
        results += [row | {"score": score} for row, score in zip(rows(found, image), scores, strict=True)]
    reference = COCO()
    reference.dataset = {
        "images": [{"id": image, "height": 8, "width": 7} for image in range(3)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [row | {"id": number} for number, row in enumerate(truths, 1)],
    }
    reference.createIndex()
    evaluation = COCOeval(reference, reference.loadRes(results), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert list(metric.scores().metrics.values()) == pytest.approx(evaluation.stats[:2], abs=1e-9)


@pytest.fixture
def inspected():
    """Three images with objects and two clean ones, at a threshold of 0.5."""
    a, b, c = (0, 0, 10, 10), (20, 0, 60, 40), (70, 70, 74, 74)
    images = [
        (Boxes.of([a, b], [0, 1]), Boxes.of([a, b, c], [0, 0, 0]), [0.9, 0.8, 0.7]),  # right, misnamed, extra
        (Boxes.of([a, c], [0, 0]), Boxes.of([a, c], [0, 0]), [0.6, 0.2]),  # right, too faint
        (Boxes.of([b], [1]), Boxes.of([b], [1]), [0.4]),  # too faint
        (NO_BOXES, Boxes.of([a], [1]), [0.55]),  # a false alarm
        (NO_BOXES, Boxes.of([a], [0]), [0.1]),
        (None, Boxes.of([a], [0]), [0.9]),  # unlabelled
    ]
    metrics = ObjectMetrics(0.5)
    return metrics, [metrics.add(Truth("", None, true), found_in(found, scores)) for true, found, scores in images]


def test_object_metrics_by_hand(inspected):
    metrics, outcomes = inspected
    scores = metrics.scores()
    expected = {"object_precision": 2 / 5, "object_recall": 2 / 5, "count_error": 4 / 5}
    assert scores.metrics == pytest.approx(expected | {"image_recall": 2 / 3, "false_alarm_rate": 1 / 2})
    assert scores.per_class["object_recall"] == pytest.approx({"pit": 2 / 3, "scratch": 0})
    assert scores.per_class["count_error"] == pytest.approx({"pit": 3 / 5, "scratch": 3 / 5})
    assert scores.per_class["false_alarm_rate"] == pytest.approx({"pit": 0, "scratch": 1 / 3})
    assert scores.confusions["objects"].counts.tolist() == [[2, 0, 1], [1, 0, 1], [1, 1, 0]]
    assert [OUTCOMES[label] for label in outcomes[0].labels] == ["right", "wrong class", "extra"]
    assert metrics.recall_by_size() == [("0 to 8", 1, 0), ("8 to 16", 2, 1), ("32 to 96", 2, 0)]
    np.testing.assert_allclose(metrics.curves()["scratch"], [(0, 0), (0.5, 0.5)])


@pytest.mark.parametrize(
    ("recall", "of", "threshold"),
    [(0.4, "objects", 0.6), (0.5, "objects", 0.4), (0.9, "objects", None), (1, "images", 0.25)],
)
def test_the_threshold_that_reaches_a_recall(inspected, recall, of, threshold):
    assert inspected[0].threshold_for(recall, of) == pytest.approx((threshold, 0.8 if of == "objects" else 1))


def test_without_a_finder_the_masks_regions_are_the_objects():
    mask, truth = np.zeros((2, 10, 30), np.uint8)
    mask[1:5, 1:5], mask[5, 5], mask[1:5, 6:9], mask[8, 12], mask[:4, 25:] = 1, 1, 2, 2, 1
    truth[1:6, 1:6], truth[:, 24:] = 1, IGNORE
    prediction = Prediction(("background", *CLASSES), (), mask, mask_confidence=np.full(mask.shape, 0.75, np.float16))
    objects, _ = objects_of(prediction)
    assert sorted(zip(objects.boxes.labels, (each.area for each in objects.masks), strict=True)) == [
        (1, 17),
        (1, 20),
        (2, 1),
        (2, 12),
    ]
    metrics = ObjectMetrics(0)
    metrics.add(Truth("", truth), cleaned(prediction, 0, 2))
    assert metrics.scores().metrics == {
        "object_precision": 0.5,
        "object_recall": 1,
        "count_error": 1,
        "image_recall": 1,
    }


def test_measurements_agree_with_scikit_image():
    image, pixels = np.random.default_rng(0).integers(0, 60000, (90, 120, 1), np.uint16), np.zeros((90, 120), bool)
    pixels[ellipse(40, 70, 14, 31, rotation=0.5)] = True
    pixels[36:42, 66:75] = False
    (region,) = regionprops(pixels.astype(np.uint8), image[..., 0])
    x, y, area, perimeter, *axes, intensity = measure(ObjectMask.of(pixels[9:, 5:], 5, 9, pixels.shape), image, 0.5)
    assert (y - 0.5, x - 0.5, area * 4, intensity) == pytest.approx(
        (*region.centroid, region.area, region.intensity_mean)
    )
    assert axes == pytest.approx([region.axis_major_length / 2, region.axis_minor_length / 2])
    assert perimeter == pytest.approx(region.perimeter / 2, rel=0.02)
