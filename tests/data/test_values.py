import json
import math
from datetime import date

import numpy as np
import pytest
import xlsxwriter
from PIL import Image

from scripts.generators.invoice_pdfs import write_pdf
from tests import dataset_writers as w
from tests.document_builders import text_sheet, tsv
from unet.data.readers.given import read_given_boxes
from unet.data.readers.results import DESCRIPTION
from unet.data.upright import upright_rectangles
from unet.documents.turn import Turn
from unet.errors import InputError
from unet.imaging.canvas import load_sample
from unet.reporting.data_report import report_lines, summary
from unet.structures.boxes import Boxes
from unet.structures.links import POSSIBLE
from unet.structures.preprocessing import Preprocessing

ITEMS = [{"name": "Tea", "price": "4"}, {"name": "Milk", "price": "8.5"}]
VALUES = {"date": "2024-05-01", "total": "12.5"}


def invoice(path, total="12.50", pages=1):
    lines = ("Date 1 May 2024", "Tea 4.00", "Milk 8.50", f"Total {total}")
    first = text_sheet(*((20, 170 - 20 * row, text) for row, text in enumerate(lines)))
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_pdf(path, [first, *[text_sheet((20, 170, "Terms of sale"))] * (pages - 1)])


def words_by_class(dataset, record):
    pairs = zip(record.boxes.labels, record.boxes.texts, strict=True)
    return [(dataset.box_classes[label], text) for label, text in pairs if label]


def as_json(folder):
    w.write(folder / "a.json", [{"date": "2024-05-01", "total": 12.5, "paid": True, "items": ITEMS}])


def as_one_table(folder):
    rows = "date;file;total;name;price\r\n2024-05-01;a.pdf;12.5;Tea;4\r\n;a.pdf;12.5;Milk;8.5\r\n;;;;\r\n"
    (folder / "export.csv").write_bytes(f"\ufeffExport of 1 June, 2024\r\n\r\n{rows}".encode())


def as_two_tables(folder):
    w.write(folder / "values.csv", ",file,date,total\n0,a,2024-05-01,12.5\n")
    w.write(folder / "items.csv", "file,name,price\na,Tea,4\na,Milk,8.5\n")


def as_workbook(folder):
    with xlsxwriter.Workbook(folder / "values.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        sheets = {
            "documents": [("file", "date", "total"), ("a.pdf", date(2024, 5, 1), 12.5)],
            "items": [("file", "name", "price"), ("a.pdf", "Tea", 4), ("a.pdf", "Milk", 8.5)],
        }
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)


def test_the_log_tells_whose_words_are_read(tmp_path, log):
    log.set_level("INFO", "unet")
    for name, total in (("first", "12.50"), ("second", "13.50")):
        w.write(invoice(tmp_path / name / "a.pdf", total).with_suffix(".json"), {"total": total})
    w.load([tmp_path / "first", tmp_path / "second"])
    first, second = (line for line in dict.fromkeys(log.messages) if line.startswith("Reading"))
    assert str(tmp_path / "first") in first and str(tmp_path / "second") in second


@pytest.mark.parametrize("writer", [as_json, as_one_table, as_two_tables, as_workbook])
def test_every_layout_gives_the_same_labels(tmp_path, writer):
    invoice(tmp_path / "a.pdf")
    writer(tmp_path)
    dataset = w.load(tmp_path)
    (record,) = w.records(dataset)
    assert (dataset.format, dataset.ocr, dataset.text_unit) == ("values", "auto", "words")
    assert (record.values.values, record.values.rows) == (VALUES, {"items": ITEMS})
    assert words_by_class(dataset, record) == [
        *(("date", text) for text in ("1", "May", "2024")),
        *(("name", "Tea"), ("price", "4.00"), ("name", "Milk"), ("price", "8.50"), ("total", "12.50")),
    ]


def test_documents_may_lie_apart_from_their_table(tmp_path):
    invoice(tmp_path / "books/2024/a.pdf"), invoice(tmp_path / "archive/b.pdf")
    near, far = (w.write(tmp_path / f"books/{name}s.csv", f"file,total\n{name}.pdf,12.5\n") for name in "ab")
    assert w.stems(w.load(near)) == {"train": ["a"]}
    assert w.stems(w.load(far, images_dir=str(tmp_path / "archive"))) == {"train": ["b"]}


def test_what_is_not_found_or_not_given_stays_open_and_is_counted(tmp_path):
    for name, total in {"a": "12.50", "b": "99.00", "c": ""}.items():
        invoice(tmp_path / f"{name}.pdf")
        w.write(tmp_path / f"{name}.json", {"total": total, "booked": "2030-01-01"})
    for settings, is_open in (({}, [False, True, True]), ({"missing_labels": "empty"}, [False, True, False])):
        dataset = w.load(tmp_path, **settings)
        assert dataset.box_classes == ("other", "total", "booked")
        assert [each.boxes.extras[POSSIBLE].any(0).tolist() for each in w.records(dataset)] == [
            [False, each, False] for each in is_open
        ]
    report = summary(dataset, [], {})
    assert report["values"]["total"] == {"given": 2, "matched": 1, "share": 0.5}
    assert {"file": str(tmp_path / "b.pdf"), "class": "total", "text": "99.00"} in report["unmatched_values"]
    assert any(line.split()[:4] == ["total", "2", "1", "50%"] for line in report_lines(dataset, {}))
    assert "Data.class_map = {'booked': None}" in w.notes(dataset)
    assert w.load(tmp_path, class_map={"booked": None, "total": "sum"}).box_classes == ("other", "sum")


def test_a_column_and_a_value_of_one_name_are_two_classes(tmp_path):
    invoice(tmp_path / "a.pdf")
    w.write(tmp_path / "a.json", {"sum": 12.5, "seller": {"name": "Milk"}, "items": [{"sum": 4}]})
    dataset = w.load(tmp_path)
    expected = [("items.sum", "4.00"), ("seller.name", "Milk"), ("sum", "12.50")]
    assert words_by_class(dataset, w.records(dataset)[0]) == expected


def test_invoices_of_one_template_split_by_document(tmp_path):
    for number in range(12):
        invoice(tmp_path / f"{number}.pdf", f"12.{50 + number}", pages=2)
    for split, numbers in (("train", range(10)), ("test", (10, 11))):
        w.write(tmp_path / f"{split}.csv", "file,total\n" + "".join(f"{n}.pdf,12.{50 + n}\n" for n in numbers))
    dataset = w.load(tmp_path)
    assert {name: len(records) for name, records in dataset.splits.items()} == {"train": 16, "valid": 4, "test": 4}
    for records in dataset.splits.values():
        assert [each.page[1:] for each in records] == [(1, 2), (2, 2)] * (len(records) // 2)
        assert [each.page.document for each in records] == [each.image.name for each in records]
    assert w.load(tmp_path, ["train", "valid"]).splits.keys() == {"train", "valid"}


def test_only_a_copy_of_a_whole_test_document_is_left_out(tmp_path):
    (tmp_path / "train").mkdir(), (tmp_path / "test").mkdir()
    for name, total in {"train/a": "5.00", "train/b": "6.00", "test/c": "6.00", "train/d": "8.00"}.items():
        sheets = [text_sheet((20, 170, "The same cover")), text_sheet((20, 170, f"Total {total}"))]
        w.write(write_pdf(tmp_path / f"{name}.pdf", sheets).with_suffix(".json"), {"total": total})
    assert list(w.load(tmp_path, ["train", "valid"]).left_out) == ["train/b.pdf#page=1", "train/b.pdf#page=2"]


def test_each_page_of_a_tiff_has_its_own_pixels_and_words(tmp_path):
    first, second = (Image.new("L", (64, 32), grey) for grey in (200, 90))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second])
    w.write(tmp_path / "a.json", {"total": 5})
    w.write(tmp_path / "ocr/a.tsv", tsv((32, 64), [(0, 0, 9, 9, "Tea")], [(0, 0, 9, 9, "5.00")]))
    dataset = w.load(tmp_path, ocr="ocr")
    assert [words_by_class(dataset, each) for each in w.records(dataset)] == [[], [("total", "5.00")]]
    assert [each.pixels.load(None).mean() for each in w.records(dataset)] == [200, 90]


def test_a_turned_page_trains_upright(tmp_path):
    write_pdf(tmp_path / "a.pdf", [text_sheet((20, 170, "Total 12.50"), entries="/Rotate 90")])
    w.write(tmp_path / "a.json", {"total": 12.5})
    (record,) = w.records(w.load(tmp_path))
    sample = load_sample(record, Preprocessing(canvas=(256, 256), fit=(256, 256)))
    rows, columns = np.nonzero(sample.image[..., 0] < 128)
    corners = sample.boxes.corners
    assert record.width > record.height
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx(
        [*corners[:, :2].min(0), *corners[:, 2:].max(0)], abs=4
    )


def test_corrected_results_bring_their_words_and_their_turn(tmp_path):
    outline = [[4, 2, 20, 2, 20, 12, 10, 12]]
    (file,) = w.write_coco(tmp_path, ["a"], [{"category_id": 3, "bbox": [4, 2, 16, 10], "segmentation": outline}])
    document = json.loads(file.read_text("utf-8")) | {"info": {"description": DESCRIPTION}}
    document["images"][0] |= {"turn": 180, "words": [[4, 2, 20, 12, "Tom", 0.5], [22, 2, 30, 12, "and", 1]]}
    w.write(file, document)
    dataset = w.load(file)
    (record,) = w.records(dataset)
    assert w.named_boxes(dataset, record) == (("cat", (20, 12, 36, 22)), ("other", (10, 12, 18, 22)))
    assert w.mask_of(record)[12:22, 20:36].sum() == w.mask_of(record).sum() > 0
    assert (record.pixels.load(None) == np.array(Image.open(record.image))[::-1, ::-1]).all()
    assert read_given_boxes(w.write(file, document | {"info": {"text_unit": "words"}}))["a.png"].boxes.texts == (
        "Tom",
        "and",
    )


@pytest.mark.parametrize("degrees", [4, 86, 184, 270])
def test_a_rectangle_around_slanted_text_shrinks_to_the_text(degrees):
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = 100 * cos + 10 * sin, 100 * sin + 10 * cos
    drawn = Boxes.of([250 - across, 250 - down, 250 + across, 250 + down])
    upright = upright_rectangles(drawn, Turn.of((500, 500), degrees))
    assert upright.corners[0] == pytest.approx([150, 240, 350, 260], abs=0.01)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,total\na.pdf,1\nz.pdf,2\n", "'z.pdf' is missing"),
        ("file,total\na.pdf,1,234.00\n", "more cells than titles"),
        ("file,total\na.pdf,1\n,2\n", "without a file name"),
        ("file,total,total\na.pdf,1,2\n", "two columns called total"),
        ('file,total\na.pdf,"12.50\nb.pdf,3\n', "not valid CSV"),
        ("file,total\na,1\na,2\n" + "".join(f"{name},3\n" for name in "bcdef"), "several rows for a.pdf"),
    ],
)
def test_a_table_at_fault_is_refused(tmp_path, table, message):
    for name in "abcdef":
        invoice(tmp_path / f"{name}.pdf")
    w.write(tmp_path / "values.csv", table)
    with pytest.raises(InputError, match=message):
        w.load(tmp_path)


def test_a_list_of_one_or_none_needs_no_brackets(tmp_path):
    for number, (name, items) in enumerate({"a": ITEMS, "b": ITEMS[0], "c": None}.items()):
        invoice(tmp_path / f"{name}.pdf", f"12.5{number}")
        w.write(tmp_path / f"{name}.json", {"items": items})
    dataset = w.load(tmp_path)
    assert dataset.box_classes == ("other", "name", "price")
    rows = {each.image.stem: each.values.rows for each in w.records(dataset)}
    assert rows == {"a": {"items": ITEMS}, "b": {"items": ITEMS[:1]}, "c": {}}


def test_a_workbook_that_gives_way_to_its_csv_is_named(tmp_path):
    invoice(tmp_path / "a.pdf"), as_workbook(tmp_path)
    w.write(tmp_path / "values.csv", "file,total\na.pdf,12.5\n")
    assert "with all its sheets, for values.csv" in w.notes(w.load(tmp_path))


def test_a_stray_cell_far_from_the_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("unet.files.tables.MAX_CELLS", 1000)
    invoice(tmp_path / "a.pdf")
    with xlsxwriter.Workbook(tmp_path / "values.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["file", "a.pdf"]), sheet.write(99, 10, "x")
    with pytest.raises(InputError, match="spans 100 rows and 11 columns"):
        w.load(tmp_path)
