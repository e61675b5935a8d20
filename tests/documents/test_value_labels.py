import re

import numpy as np
import pytest

from unet.documents.occurrences import PrintedText
from unet.documents.placement import place_values
from unet.documents.value_labels import label_pages
from unet.structures.boxes import Boxes
from unet.structures.links import CHOICE, FIELD, NONE, POSSIBLE, ROW, UNKNOWN
from unet.structures.records import TrueValues

CLASSES = ("other", "a", "b", "name", "count", "price", "sum")


def page(text):
    """Words where a typewriter puts them."""
    words = [(row, word) for row, line in enumerate(text.split("\n")) for word in re.finditer(r"\S+", line)]
    corners = [(6 * word.start(), 14 * row, 6 * word.end(), 14 * row + 10) for row, word in words]
    return Boxes.of(corners, texts=[word[0] for _, word in words])


def labelled(*texts, items=(), unknown=(), repeated=(), **values):
    pages = [page(text) for text in texts]
    rows = [dict(zip(CLASSES[3:], item, strict=False)) for item in items]
    placed = place_values(TrueValues(values, {"items": rows}), PrintedText(pages))
    return label_pages(pages, placed, CLASSES, unknown, repeated, CLASSES[3:] if items else ())


def fields(words, label="a"):
    ids = words.extras[FIELD]
    return [" ".join(words.select(ids == each).texts) for each in np.unique(ids[words.labels == CLASSES.index(label)])]


def possible(words, label):
    return words.select(words.extras[POSSIBLE][:, CLASSES.index(label)]).texts


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("MULLER & SONS LTD", "From Müller & Sons, Ltd. Tel", ["Müller & Sons, Ltd."]),
        ("12 High Street, Leeds", "12 Hiqh Street    Date 3\nLeeds             Page 1", ["12 Hiqh Street Leeds"]),
        ("12 High Street, Leeds", "Bill to  12 High Street\nTel 555  Leeds", ["12 High Street Leeds"]),
        ("DE89370400440532", "IBAN DE89 3704 OO44 0532 BIC", ["DE89 3704 OO44 0532"]),
        ("INV-1001", "No.:INV-1001 of", ["No.:INV-1001"]),
        ("INV-1001", "INV-1002", []),
        ("INV-1001", "INV-1DO1", ["INV-1DO1"]),
        ("Acme", "www.acme.com  ACME", ["ACME"]),
        ("007", "7 007 1007", ["007"]),
        ("1234.5", "Total 1 234,50 €  Cash 1234.60", ["1 234,50"]),
        ("RM 9.00", "Total:9.OO  90.0  9", ["Total:9.OO"]),
        ("2.00", "Qty 2  Total 2.80", []),
        ("2014-08-03", "le 3 août 2014 et le 4 août 2014", ["3 août 2014"]),
        ("2014-08-03 00:00:00", "Date:03/08/1410:15", ["Date:03/08/1410:15"]),
        ("05/11/2013", "11/05/2013  05.11.13", ["05.11.13"]),
    ],
)
def test_a_value_is_found_as_it_is_printed(value, text, expected):
    assert fields(labelled(text, a=value)[0]) == expected


def test_the_places_of_one_value_are_a_choice():
    (words,) = labelled("Total 9.00\nCash 9.00\nAcme Ltd", a="9", b="Acme Ltd")
    assert words.extras[CHOICE].tolist() == [NONE, 1, NONE, 1, NONE, NONE]
    assert words.extras[FIELD].tolist() == [NONE, 2, NONE, 3, 1, 1]
    assert not words.extras[POSSIBLE].any()


def test_a_worse_match_is_not_taught_as_background():
    (words,) = labelled("Acme Tradinq\n\n\nAcme Trading", a="Acme Trading")
    assert (fields(words), possible(words, "a")) == (["Acme Trading"], ("Acme", "Tradinq"))


def test_an_unknown_class_may_be_any_word_that_is_not_surely_another():
    (words,) = labelled("Total 9.00 Acme", a="Acme", unknown=["b"])
    assert possible(words, "b") == ("Total", "9.00")
    assert words.extras[FIELD].tolist() == [UNKNOWN, UNKNOWN, 1]


def test_two_classes_with_one_value_take_turns():
    owners = set()
    for amount in (f"{number}.50" for number in range(8)):
        (words,) = labelled(f"Net {amount}\nTotal {amount}", a=amount, b=amount)
        owner, rival = ("a", "b") if fields(words) else ("b", "a")
        assert fields(words, owner) == list(possible(words, rival)) == [amount, amount]
        owners.add(owner)
    assert owners == {"a", "b"}


def test_a_value_on_two_pages_is_taught_only_if_its_class_is_usually_repeated():
    pages = "Carried 9.00", "Total 9.00"
    assert [(fields(each), possible(each, "a")) for each in labelled(*pages, a="9.00")] == [([], ("9.00",))] * 2
    assert [fields(each) for each in labelled(*pages, a="9.00", repeated=["a"])] == [["9.00"]] * 2


def test_rows_and_columns_tell_equal_cells_apart():
    first = "1  Oak pump      2   4.00   8.00\n   matt black\n2  Oak pump      1   8.00   8.00"
    second = "3  Oak pump      1   8.00   8.00\n\n\nBiggest 8.00"
    items = [("Oak pump matt black", "2", "4", "8"), *[("Oak pump", "1", "8", "8")] * 2]
    one, two = labelled(first, second, items=items, a="8.00")
    names = ["other", "name", "name", "count", "price", "sum"]
    assert [CLASSES[each] for each in one.labels] == [*names, "name", "name", *names]
    assert one.extras[ROW].tolist() == [NONE, *[1] * 7, NONE, *[2] * 5]
    assert [CLASSES[each] for each in two.labels] == [*names, "other", "a"]
    assert two.extras[ROW].tolist() == [NONE, *[1] * 5, NONE, NONE]


def test_a_cell_that_was_not_read_takes_nothing_from_the_next_row():
    (words,) = labelled("Tea        3.00\nMilk   1   5.00", items=[("Tea", "1", "3"), ("Milk", "1", "5")])
    assert words.extras[ROW].tolist() == [1, 1, 2, 2, 2]
    assert fields(words, "count") == ["1"]


def test_a_blank_page_has_no_labels():
    assert len(labelled("", items=[("Tea", "1")], a="Acme Ltd", b="2014-08-03")[0]) == 0
