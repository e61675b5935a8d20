from random import Random

import numpy as np
import pytest

from scripts.generators.line_items import COLUMNS, Layout, make_printout, text_width
from tests.record_builders import extractor, scored
from unet.structures.links import NONE, Links

CLASSES = ("other", "supplier", "number", "date", "total", *COLUMNS)
TABLE = ("other", "name", "quantity", "price")


def words_of(texts, slope):
    for text, left, top, size, label, _ in texts:
        for word in text.split():
            width, down = text_width(word, size), top + slope * left
            yield left, down, left + width, down + size, label, word
            left += width + text_width(" ", size)


@pytest.mark.parametrize("slope", [0, 0.05, -0.08])
def test_generated_tables_come_back_whole_over_pages_and_on_a_slope(slope):
    reader, pages = extractor(CLASSES, rows={"items": COLUMNS}), []
    for number in range(14):
        printout = make_printout(Layout("train", number), Random(number))
        found = [
            reader.page(scored(CLASSES, *words_of(texts, slope)), None, n) for n, texts in enumerate(printout.pages, 1)
        ]
        rows, expected = reader.document(found).rows["items"], printout.values["items"]
        assert [(row["description"], row["quantity"], row.keys()) for row in rows] == [
            (item["description"], str(item["quantity"]), item.keys()) for item in expected
        ]
        pages.append(len(found))
    assert max(pages) > 1


def line(top, name="", quantity="", price=""):
    cells = ((0, 90, "name", name), (200, 220, "quantity", quantity), (300, 340, "price", price))
    return [(left, top, right, top + 10, label, text) for left, right, label, text in cells if text]


def items(*pages, links=None):
    reader = extractor(TABLE, rows={"items": list(TABLE[1:])})
    found = [reader.page(scored(TABLE, *page), links and links[n - 1], n) for n, page in enumerate(pages, 1)]
    document = reader.document(found)
    return [" | ".join(row.values()) for row in document.rows["items"]], document


def test_a_receipt_with_names_above_their_figures():
    page = line(0, "green tea") + line(12, "", "2", "3.00") + line(24, "rye bread") + line(36, "", "1", "4.50")
    assert items(page)[0] == ["green tea | 2 | 3.00", "rye bread | 1 | 4.50"]


def test_a_description_runs_on_over_the_page_and_a_far_line_stands_alone():
    first = line(0, "green tea", "2", "3.00") + line(12, "rye bread", "1", "4.50") + line(24, "thinly")
    second = line(0, "sliced, fresh") + line(12, "a jam", "", "1.00") + line(200, "thank you")
    assert items(first, second)[0] == [
        "green tea | 2 | 3.00",
        "rye bread thinly sliced, fresh | 1 | 4.50",
        "a jam | 1.00",
        "thank you",
    ]


def test_learnt_rows_win_over_geometry_and_a_cell_in_none_flags_the_document():
    page = line(0, "green tea", "2", "3.00") + line(12, "rye bread", "1", "4.50")
    links = Links(np.arange(6), np.ones(6, np.float32), rows=np.array([1, 1, 0, 0, NONE, 1]))
    rows, document = items(page, links=[links])
    assert rows == ["green tea | 2 | 4.50", "rye bread | 3.00"]
    assert document.review_reasons == ["In no line item: '1'."] and document.values == {}


def test_text_that_the_links_leave_alone_joins_its_item_over_the_page_too():
    first, second = line(0, "green tea", "2", "3.00") + line(12, "in a tin"), line(0, "with a lid")
    links = [Links(np.arange(len(rows)), np.ones(4, np.float32), rows=np.array(rows)) for rows in ([0, 0, 0, 1], [0])]
    assert items(first, second, links=links)[0] == ["green tea in a tin with a lid | 2 | 3.00"]
