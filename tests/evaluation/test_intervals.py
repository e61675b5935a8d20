from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

from tests.builders import tiny_spec
from tests.toy_task import CoverageMetric
from unet.evaluation.intervals import Part, Resampled, _quantile
from unet.evaluation.metrics import Metrics
from unet.evaluation.object_metrics import ObjectMetrics
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import Truth
from unet.structures.statistics import Ratio
from unet.tasks import TASKS

SPEC = tiny_spec(reads_text=False)
CROWD = Boxes.of([(100, 100, 140, 140)], [0])


class Image(NamedTuple):
    truth: Truth
    prediction: Prediction


def random_image(rng, name):
    """Some images are hard, so that their errors come together."""
    count, skill = rng.integers(1, 6), rng.beta(4, 2)
    corners = np.arange(count)[:, None] * 20 + np.array([0, 0, 10, 10])
    labels, mask = rng.integers(0, 2, count), rng.integers(0, 3, (6, 6), np.uint8)

    def guess(true, classes):
        return np.where(rng.random(true.shape) < skill, true, rng.integers(0, classes, true.shape)).astype(true.dtype)

    def scored(corners, labels):
        return ScoredBoxes(Boxes.of(corners, labels), np.float32(rng.random(len(labels))), np.zeros((len(labels), 0)))

    near = np.vstack([corners + rng.normal(0, 3 * (1 - skill), (count, 1)), [(110, 110, 120, 120)]])
    found, given = scored(near, [*guess(labels, 2), 0]).best_first(), scored(corners, guess(labels, 2))
    prediction = Prediction(SPEC.mask_classes, SPEC.box_classes, mask=guess(mask, 3), found=found, given=given)
    return Image(Truth(name, mask, Boxes.of(corners, labels), CROWD), prediction)


def counted(images):
    metrics, objects = Metrics(TASKS, SPEC), ObjectMetrics(0.3)
    for image in images:
        metrics.add(*image)
        objects.add(*image)
    return metrics, objects


def values(images):
    metrics, objects = counted(images)
    return (metrics.scores() | objects.scores()).metrics


def statistics(image):
    metrics, objects = counted([image])
    return metrics.statistics() | objects.statistics()[image.truth.id]


def value_of(parts, name, weights=None):
    weights = np.ones(len(parts)) if weights is None else weights
    return parts[0][name].resampler([part[name] for part in parts])(np.int32([weights]))[0]


def resampled(parts, names=("m",), groups=None):
    documents = {f"{n:04}": Part(str(groups[n] if groups else n), part) for n, part in enumerate(parts)}
    return Resampled.of(documents, {name: value_of(parts, name) for name in names})


def shares(outcomes, groups=None):
    return resampled([{"m": Ratio.of(each, 1)} for each in outcomes], groups=groups)


def test_a_resample_scores_as_its_images_would():
    rng = np.random.default_rng(0)
    images = [random_image(rng, str(n)) for n in range(8)]
    parts = [statistics(image) for image in images]
    for weights in rng.multinomial(8, [1 / 8] * 8, 5):
        expected = values([image for image, times in zip(images, weights, strict=True) for _ in range(times)])
        assert len(expected) == 10
        assert {name: value_of(parts, name, weights) for name in expected} == pytest.approx(expected)


def test_intervals_cover_the_population_95_times_in_100():
    rng = np.random.default_rng(1)
    population = [statistics(random_image(rng, str(n))) for n in range(250)]
    names = ("ap50", "foreground_miou", "box_macro_f1", "object_recall", "count_error")
    truth = {name: value_of(population, name) for name in names}
    truth["score"] = np.mean([truth[name] for name in names[:3]])
    covered = Counter()
    for _ in range(150):
        sample = resampled([population[index] for index in rng.integers(0, 250, 30)], names)
        intervals = sample.with_mean("score", names[:3]).intervals()
        covered.update(name for name, (low, high) in intervals.items() if low <= truth[name] <= high)
    assert all(135 <= covered[name] <= 149 for name in truth), covered
    assert 0.93 <= covered.total() / (150 * len(truth)) <= 0.975


def test_a_share_gets_about_wilsons_interval_even_when_perfect():
    for right in (0, 70, 95, 100):
        expected = stats.binomtest(right, 100).proportion_ci(method="wilson")
        assert shares(np.arange(100) < right).intervals()["m"] == pytest.approx(tuple(expected), abs=0.015)


def test_students_quantile_is_scipys():
    for groups in (2, 3, 4, 6, 30, 1000):
        assert _quantile(groups) == pytest.approx(stats.t.ppf(0.975, groups - 1), rel=0.01 if groups < 6 else 1e-3)


def test_images_of_one_group_count_once():
    outcomes = np.arange(12) < 8
    alone = shares(outcomes).intervals()
    assert shares(outcomes.repeat(5), [*np.arange(12).repeat(5)]).intervals()["m"] == pytest.approx(alone["m"])
    assert shares(outcomes, [0] * 12).intervals() == {"m": (0, 1)}


def test_a_users_own_metric_gets_the_interval_of_a_mean():
    errors, parts = np.random.default_rng(0).random(20), []
    for error in errors:
        metric = CoverageMetric()
        metric.errors = [error]
        parts.append(metric.statistics())
    expected = stats.ttest_1samp(1 - errors, 0).confidence_interval()
    assert resampled(parts, ["coverage_fit"]).intervals()["coverage_fit"] == pytest.approx(tuple(expected), abs=0.015)


def test_a_difference_is_paired_and_seldom_takes_noise_for_a_gain():
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(100):
        ease = rng.uniform(0.2, 0.8, 30)
        first, second = (shares(ease + rng.normal(0, 0.02, 30)) for _ in range(2))
        alarms += second.difference(first, "m").beyond_noise
    assert 1 <= alarms <= 9
    better = shares(ease + rng.normal(0.03, 0.02, 30))
    assert better.intervals()["m"][0] < first.estimates["m"].value  # their own intervals could not tell
    assert better.difference(first, "m").beyond_noise
    assert not shares([1] * 50).difference(shares([0] * 5 + [1] * 45), "m").beyond_noise  # p = 0.06 by the sign test
