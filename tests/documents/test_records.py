import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from tests.record_builders import extractor, scored, word_spec
from unet.documents.confidence import Calibration
from unet.documents.expected import Expected, Printed
from unet.documents.field_plan import check_fields, plan_fields
from unet.errors import InputError
from unet.settings import Fields
from unet.structures.links import Links, Pair
from unet.structures.records import Dataset, Record, TrueValues

CLASSES = ("other", "address", "date", "number", "total")
TYPES = {"total": "amount", "date": "date", "number": r"INV-\d+"}


def column(*words, **extras):
    """Each word is (class, text) and maybe a probability, far below the one before."""
    return scored(CLASSES, *((0, 50 * n, 40, 50 * n + 10, *word) for n, word in enumerate(words)), **extras)


def read(*words, calibration=None, **habits):
    reader = extractor(CLASSES, calibration, types=TYPES, **{"single": CLASSES[1:]} | habits)
    return reader.document([reader.page(column(*words))])


def test_links_make_one_field_of_several_rows_and_keep_neighbours_apart():
    words = scored(
        CLASSES,
        (0, 12, 30, 22, "address", "Dunholt"),
        (15, 0, 40, 10, "address", "Mill"),
        (0, 0, 10, 10, "address", "7", 0.9),
        (45, 0, 60, 10, "address", "next"),
        (0, -20, 20, -10, "other", "To:"),
        ocr_confidence=np.array([1, 0.5, 1, 1, 1], np.float32),
    )
    links = Links(np.array([1, 1, 1, 0, 2]), np.array([1, 0.8, 1], np.float32), (Pair(2, 1, 0.7),))
    reader = extractor(CLASSES)
    document = reader.document([reader.page(words, links, 2)])
    found = [(each.text, each.box, each.confidence) for each in document.fields]
    assert found == [("7 Mill Dunholt", (0, 0, 40, 22), 0.36), ("next", (45, 0, 60, 10), 0.9999)]
    [pair] = document.to_dict()["pairs"]
    assert (pair["key"], pair["value"], pair["page"], pair["confidence"]) == ("To:", "7 Mill Dunholt", 2, 0.7)


def test_a_page_that_lies_on_its_head_is_read_upright():
    upright = np.array([(0, 0, 10, 10), (12, 0, 22, 10)], np.float32)
    words = scored(CLASSES, (90, 90, 100, 100, "address", "7"), (78, 90, 88, 100, "address", "Mill"), upright=upright)
    [field] = extractor(CLASSES).page(words).fields
    assert (field.text, field.box) == ("7 Mill", (78, 90, 100, 100))


def test_types_rule_out_candidates_and_parse_the_rest():
    words = (
        ("total", "RM"),
        ("total", "1.234,50", 0.95),
        ("number", "INV-7x"),
        ("number", "No:INV-7"),
        ("date", "5 May 24"),
    )
    document = read(*words)
    assert document.values == {"total": "1.234,50", "number": "No:INV-7", "date": "5 May 24"}
    assert document.parsed == {"total": Decimal("1234.50"), "number": "INV-7", "date": date(2024, 5, 5)}
    assert json.loads(json.dumps(document.to_dict()))["parsed"] == {
        "total": 1234.5,
        "number": "INV-7",
        "date": "2024-05-05",
    }
    assert not document.needs_review
    assert read(("total", "RM"), required=("total", "date")).review_reasons == [
        "total: 'RM' does not fit its type.",
        "date: not found.",
    ]


def test_an_ambiguous_date_is_flagged_unless_training_showed_the_order():
    document = read(("date", "05/11/2013"))
    assert document.parsed == {"date": None}
    assert document.review_reasons == ["date: '05/11/2013' is ambiguous: 2013-05-11 or 2013-11-05."]
    for order, day in {"DMY": date(2013, 11, 5), "MDY": date(2013, 5, 11)}.items():
        document = read(("date", "05/11/2013"), date_order=order)
        assert (document.parsed, document.needs_review) == ({"date": day}, False)


def test_places_with_one_value_support_each_other_and_a_rival_detracts():
    assert read(("total", "9.00", 0.8), ("total", "7.00", 0.7)).values == {"total": "9.00"}
    document = read(("total", "9.00", 0.8), ("total", "7.00", 0.7), ("total", "$7", 0.4))
    assert document.values == {"total": "7.00"}
    assert document.confidence["total"] == pytest.approx(0.82**2 / (0.82 + 0.8), abs=1e-4)
    assert document.review_reasons == ["total: '7.00' has a confidence of only 0.415."]
    assert not read(("total", "7.00", 0.6), calibration=Calibration(review_below=0.5)).needs_review


def test_only_a_required_class_is_filled_with_a_faint_candidate():
    assert read(("total", "7.00", 0.3)).values == {}
    document = read(("total", "7.00", 0.3), required=("total",))
    assert (document.values, document.needs_review, len(document.fields)) == ({"total": "7.00"}, True, 1)


def planned(*documents, rows=None):
    """Each is its known values and the date as it is printed."""
    records = [
        Record(f"{n}", Path(), 9, 9, 1, 8, "", column(("date", printed)).boxes, values=TrueValues(values, rows or {}))
        for n, (values, printed) in enumerate(documents)
    ]
    return plan_fields(word_spec(CLASSES), Dataset("values", {"train": records}, CLASSES, (), ()))


def test_types_and_the_order_of_dates_are_planned_from_known_values():
    values = {"date": "2020-02-01", "total": "12.5", "number": "20200201", "address": "7 Mill Road"}
    spec = planned(*[(values, "02/01/2020")] * 3)
    assert (spec.field_types, spec.field_habits.date_order) == ({"date": "date", "total": "amount"}, "MDY")
    assert spec.field_habits.required == CLASSES[1:]
    assert planned(*[(values, "02/01/2020")] * 5, (values, "01/02/2020")).field_habits.date_order is None
    assert planned(*[(values, "2020-02-01"), (values, "1 Feb 2020")] * 3).field_habits.date_order is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Fields(types={"totl": "amount"}), "'totl', which is no class.*total"),
        (Fields(types={"total": "money"}), "'money', which does not exist"),
        (Fields(types={"total": "(a"}), "missing \\)"),
        (Fields(rows={"items": ["other"]}), "'other', which is no class"),
        (Fields(rows={"items": []}), "no columns"),
        (Fields(rows={"a": ["date"], "b": ["date"]}), "'date' twice"),
        (Fields(rows={"total": ["date"]}), "a class too"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        check_fields(settings, CLASSES)


def test_a_reason_for_review_is_given_once():
    assert read(("total", "RM"), ("total", "RM")).review_reasons == ["total: 'RM' does not fit its type."]


def test_known_values_are_not_read_by_the_habits_of_the_print():
    types = extractor(CLASSES, types=TYPES, date_order="DMY", decimal_mark=",").types
    printed = [Printed("total", "1,459", 1), Printed("date", "01.05.2024", 0)]
    rows = {"items": [{"total": "1.459"}, {"total": "2.500"}]}
    known = Expected({"date": ["05/01/2024"]}, rows, printed, from_values=True).settled(types)
    assert [types.parse(*each) for each in known.all_texts()] == [date(2024, 5, 1), Decimal("1.459"), 2500]


def test_only_what_nearly_every_document_has_is_required():
    always, once = ({"date": "2020-02-01"}, "1 Feb 2020"), ({"date": "2020-02-01", "number": "A7"}, "1 Feb 2020")
    assert planned(always, always, once, rows={"items": [{"total": "5"}]}).field_habits.required == ("date", "items")
    reader = extractor(CLASSES, rows={"items": ["total"]}, single=("date",), required=("date", "items"))
    for words, reasons in [([], ["items: not found."]), ([("total", "5")], [])]:
        assert reader.document([reader.page(column(("date", "1 Feb 2020"), *words))]).review_reasons == reasons


def test_a_table_may_be_named_after_its_only_column():
    check_fields(Fields(rows={"number": ["number"]}), CLASSES)
