from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.documents.fields import Field, fields_of
from unet.documents.labelling import label_words, true_fields
from unet.documents.rows import row_text, runs
from unet.evaluation.field_metrics import FieldCounts
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.prediction import ScoredBoxes

CLASSES = ("Other", "date", "total")


def boxes(*rows):
    return Boxes.of([row[:4] for row in rows], [row[4] for row in rows], [row[5] for row in rows])


def texts(words, unit="words"):
    scores = np.ones(len(words), np.float32)
    return [field.text for field in fields_of(ScoredBoxes(words, scores, scores[:, None]), CLASSES, unit)]


PAGE = boxes(
    (0, 0, 30, 10, 0, "Date"),
    (35, 1, 45, 11, 1, "1"),
    (50, 0, 70, 13, 1, "May"),
    (200, 0, 230, 10, 1, "2024"),
    (35, 12, 60, 22, 1, "below"),
    (0, 40, 10, 50, 2, "5"),
    (11, 44, 13, 46, 0, "-"),
    (14, 40, 24, 50, 2, "6"),
)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.permutations(range(len(PAGE))), st.floats(0.5, 8))
def test_only_neighbours_on_a_row_merge_in_any_order_and_at_any_resolution(order, scale):
    words = PAGE.moved(PAGE.corners * scale).select(np.array(order))
    assert texts(words) == ["1 May", "2024", "below", "5", "6"]


def test_entities_are_not_merged():
    assert texts(PAGE, "entities")[:2] == ["1", "May"]


def test_a_skewed_row_stays_one_and_hebrew_is_read_from_the_right():
    skewed = [(40 * i, 3 * i + top, 40 * i + 35, 3 * i + top + 10, 1, f"{i}") for top in (0, 14) for i in range(6)]
    assert texts(boxes(*skewed)) == ["0 1 2 3 4 5"] * 2
    assert texts(boxes((0, 0, 20, 10, 1, "עולם"), (25, 0, 45, 10, 1, "שלום"))) == ["שלום עולם"]
    assert row_text(["Co", "Op", "עולם", "12", "שלום"]) == "שלום 12 עולם Co Op"


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 30)] * 4, st.integers(0, 1)), max_size=15))
def test_every_word_is_in_one_run_of_one_class(rows):
    words = boxes(*((x, y, x + width, y + height, label, "") for x, y, width, height, label in rows))
    found = runs(words)
    assert sorted(index for run in found for index in run) == list(range(len(rows)))
    assert all(len(set(words.labels[run])) == 1 for run in found)


def test_a_field_has_the_bounds_of_its_words_and_the_lowest_confidence():
    scores = np.array([0.9, 0.5], np.float32)
    found = fields_of(ScoredBoxes(PAGE.select(np.array([1, 2])), scores, scores[:, None]), CLASSES, "words", 3)
    assert found == [Field("date", "1 May", 3, (35, 0, 70, 13), 0.5)]


def test_words_take_the_class_of_the_rectangle_that_holds_them():
    rectangles = boxes((0, 0, 100, 30, 1, ""), (60, 0, 90, 10, 2, " 7.00 "), (0, 90, 9, 99, 2, ""))
    words = boxes(
        (0, 20, 20, 30, 0, "second"),
        (0, 0, 20, 10, 0, "first"),
        (62, -10, 88, 18, 0, "tall"),
        (92, 20, 120, 30, 0, "outside"),
        (200, 0, 220, 10, 0, "ignored"),
    )
    assert label_words(words, rectangles, NO_BOXES, CLASSES).labels.tolist() == [1, 1, 2, 0, 0]
    assert "ignored" not in label_words(words, rectangles, boxes((190, 0, 230, 10, 1, "")), CLASSES).texts
    fields = true_fields(words, rectangles, CLASSES)
    assert (fields.boxes.texts, fields.rows, fields.borrowed) == (("first second", "7.00", ""), (2, 1, 0), 1)


@pytest.mark.parametrize(("text", "left", "label"), [("1", 92, 1), ("1", 105, 0), ("x1", 92, 0)])
def test_a_rectangle_around_the_ink_of_one_character_holds_its_wider_word(text, left, label):
    word, rectangle = boxes((85, 979, 107, 1012, 0, text)), boxes((left, 985, left + 7, 1005, 1, ""))
    assert label_words(word, rectangle, NO_BOXES, CLASSES).labels.tolist() == [label]


def test_fields_count_by_class_and_exact_text_once_each():
    counts, date, total = FieldCounts(), ("date", "1 May"), ("total", "7.00")
    counts.add(Counter([date, total]), Counter([total, date]))
    counts.add(Counter([date, total]), Counter([("date", "1 may"), total, total]))
    counts.add(Counter([total]), Counter([total, ("date", "7.00")]))
    assert counts.by_class() == {"date": (2, 3, 1), "total": (3, 4, 3)}
    expected = {"field_precision": 4 / 7, "field_recall": 4 / 5, "field_f1": 2 / 3, "document_accuracy": 1 / 3}
    assert counts.metrics() == pytest.approx(expected)
