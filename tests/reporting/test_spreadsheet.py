from xml.etree import ElementTree
from zipfile import ZipFile

from unet.reporting import spreadsheet
from unet.reporting.spreadsheet import write_workbook


def read_cells(path, sheet=1):
    with ZipFile(path) as workbook:
        root = ElementTree.fromstring(workbook.read(f"xl/worksheets/sheet{sheet}.xml"))
    assert root.find(".//{*}f") is None and root.find(".//{*}hyperlink") is None
    return [(cell.get("t"), "".join(cell.itertext())) for cell in root.findall(".//{*}c")]


def test_text_stays_text(tmp_path):
    texts = ["007", "=1+1", "{=SUM(A1)}", "https://example.com", "<r>a</r>", " a "]
    write_workbook(tmp_path / "a.xlsx", [("a/b", [[*texts, "a\udcff", 1.5]])])
    assert read_cells(tmp_path / "a.xlsx") == [*(("inlineStr", text) for text in [*texts, "a?"]), (None, "1.5")]
    assert [path.name for path in tmp_path.iterdir()] == ["a.xlsx"]


def test_rows_past_a_sheets_end_go_on_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheet, "_ROWS_PER_SHEET", 2)
    write_workbook(tmp_path / "a.xlsx", [("a", [[1], [2], [3]])])
    assert read_cells(tmp_path / "a.xlsx", 2) == [(None, "3")]
