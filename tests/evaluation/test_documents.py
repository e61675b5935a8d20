import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.record_builders import scored, word_spec
from unet.documents.confidence import Calibration
from unet.evaluation.calibration import as_deployed, calibrate, straight_through
from unet.evaluation.field_metrics import FieldMetrics, measurable
from unet.structures.prediction import Prediction
from unet.structures.records import Dataset, PageOf, Record, TrueFields, TrueValues, Truth
from unet.structures.verdicts import Claim, Evidence, Outcome, Verdict

CLASSES = ("other", "shop", "date", "total", "name", "price")
SPEC = word_spec(
    CLASSES,
    {"total": "amount", "price": "amount", "date": "date"},
    {"items": ["name", "price"]},
    single=("shop", "date", "total"),
)


def page(*lines, **extras):
    words = [
        (100 * x, 20 * y, 100 * x + 40, 20 * y + 10, *word)
        for y, line in enumerate(lines)
        for x, word in enumerate(line)
    ]
    return scored(CLASSES, *words, **extras)


def measured(truth, given):
    metrics = FieldMetrics(SPEC)
    metrics.add(truth, Prediction((), CLASSES, given=given))
    return pickle.loads(pickle.dumps(metrics))


def test_a_document_is_scored_whole_when_its_pages_lie_on_two_ranks():
    items = [{"name": "green tea", "price": "3"}, {"name": "jam", "price": "4.5"}, {"name": "rye", "price": "1"}]
    values = TrueValues({"shop": "A & B LTD.", "date": "2024-05-01", "total": "8.5"}, {"items": items})
    first = page([("shop", "A&B Ltd")], [("date", "1 May 2024")], [("name", "green tea"), ("price", "3.00")])
    second = page([("name", "jam"), ("price", "45.0")], [("total", "85")])
    ranks = [
        measured(Truth(f"a{n}", boxes=given.boxes, page=PageOf("a", n, 2), values=values), given)
        for n, given in ((2, second), (1, first))
    ]
    ranks[0].merge(ranks[1])
    scores = ranks[0].scores()
    expected = {"value_accuracy": 2 / 3, "value_accuracy_exact": 0, "row_f1": 2 / 5, "field_f1": 2 * 5 / (9 + 7)}
    assert {name: scores.metrics[name] for name in expected} == pytest.approx(expected)
    assert [each[:3] for each in scores.documents["a"].outcomes if not each.right] == [
        ("total", "8.5", "85"),
        ("items", "name: jam | price: 4.5", "name: jam | price: 45.0"),
        ("items", "name: rye | price: 1", ""),
    ]


def test_a_value_that_is_not_known_is_not_judged_and_one_known_to_be_absent_is():
    given = page([("shop", "A")], [("total", "1")], [("date", "1 May 2024")])
    truth = Truth("a", boxes=given.boxes, values=TrueValues({"shop": "A", "total": ""}, {}))
    assert measured(truth, given).scores().metrics["value_accuracy"] == 0.5


def test_rectangles_give_values_and_rows_and_measurable_names_the_same_metrics():
    lines = [("total", "7")], [("name", "green tea"), ("price", "3")], [("name", "jam"), ("price", "4")]
    given = page(*lines)
    crossed = page(*lines, row=np.array([-1, 1, 2, 2, 1])).boxes
    for boxes, row_f1 in ((given.boxes, None), (crossed, 0), (page(*lines, row=np.array([-1, 1, 1, 2, 2])).boxes, 1)):
        record = Record("a", Path(), 9, 9, 1, 8, "", given.boxes, fields=TrueFields(boxes, (1,) * 5, 0))
        metrics = measured(Truth.of(record), given).scores().metrics
        assert (metrics["field_f1"], metrics["value_accuracy"], metrics.get("row_f1")) == (1, 1, row_f1)
        assert measurable(SPEC, Dataset("coco", {"valid": [record]}, CLASSES, (), ()), "valid") == list(metrics)


def verdict(evidence, right):
    return Verdict([Outcome("total", "1", "1", right)], [Claim("total", evidence, right)], [], faulty=False)


def test_calibration_learns_that_an_unsure_ocr_is_worse_than_it_says():
    random = np.random.default_rng(0)

    def documents():
        return [verdict(Evidence(0.99, ocr), random.random() < odds) for ocr, odds in [(0.95, 0.5), (1, 0.995)] * 200]

    fitted = calibrate(documents())
    assert fitted.confidence("total", Evidence(0.99, 0.95)) == pytest.approx(0.5, abs=0.07)
    passed = as_deployed(documents(), fitted)
    assert passed.share == 0.5 and passed.accuracy > 0.97
    assert as_deployed(documents(), Calibration()).accuracy < 0.8


def test_the_share_that_goes_through_at_each_accuracy():
    verdicts = [verdict(Evidence(1 - n / 100), n not in (9, 18)) for n in range(19)]
    verdicts.append(replace(verdict(Evidence(), True), faulty=True))
    shares = {wanted: each.share for wanted, each in straight_through(verdicts, Calibration()).items()}
    assert (shares[0.9], shares[0.95], shares[1]) == (18 / 20, 9 / 20, 9 / 20)
