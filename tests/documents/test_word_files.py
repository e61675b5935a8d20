import json
from pathlib import Path

import numpy as np
import pytest

from tests.document_builders import tsv
from unet.documents.word_files.matching import WordFiles
from unet.documents.words import PageImage
from unet.errors import InputError
from unet.structures.boxes import OCR_CONFIDENCE

# Each holds an empty page, then one of 200 x 100 with R&D at (10, 20, 40, 30) and a confidence of 0.9.
HOCR = """<html><meta charset=utf-8><div class='ocr_page' title='bbox 0 0 400 200'></div>
<div class="ocr_page" title='image "a; bbox 1 1 2 2.png"; bbox 0 0 400 200'><div class=ocr_carea><p>
<span class=ocr_line><span class='ocrx_word' title='bbox 20 40 80 60; x_wconf 90'>
<span class=ocrx_cinfo>R</span>
<strong>&amp;D</strong></span></span></div></div>"""
ALTO = """<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><MeasurementUnit>mm10</MeasurementUnit><Layout>
<Page WIDTH="2000" HEIGHT="1000"/><Page WIDTH="2000" HEIGHT="1000"><TextLine>
<String HPOS="100" VPOS="200" WIDTH="300.0" HEIGHT="100" WC="0.9" CONTENT="R&amp;D"/></TextLine>
</Page></Layout></alto>"""
GEOMETRY = {"BoundingBox": {"Left": 0.05, "Top": 0.2, "Width": 0.15, "Height": 0.1}}
BLOCKS = [{"BlockType": "PAGE"}] * 2
BLOCKS += [{"BlockType": kind, "Text": "R&D", "Confidence": 90, "Geometry": GEOMETRY} for kind in ("LINE", "WORD")]
TEXTRACT = json.dumps({"Blocks": BLOCKS})
TSV = tsv((100, 200), [], [(10, 20, 40, 30, "R&D")]).replace("96.5", "90")


def read(source):
    page = PageImage(Path("a.tif"), np.zeros((100, 200, 1), np.uint8), number=2, count=2)
    return WordFiles(source, [page.path])(page).boxes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", TSV),
        ("a.hocr", HOCR),
        ("a.tif.html", HOCR),
        ("a.alto.xml", ALTO),
        ("a-response.json", TEXTRACT),
        ("a.json", json.dumps([{"Blocks": BLOCKS[:2], "NextToken": "x"}, {"Blocks": [BLOCKS[3] | {"Page": 2}]}])),
    ],
    ids=range(6),
)
def test_every_format_gives_the_same_words(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "a.xml").write_text("<annotation/>")  # labels may lie beside the words
    for source in (tmp_path, tmp_path / name):
        words = read(source)
        assert words.texts == ("R&D",)
        np.testing.assert_allclose([*words.corners[0], *words.extras[OCR_CONFIDENCE]], [10, 20, 40, 30, 0.9], 1e-6)


def test_tsv_is_preferred_where_tesseract_wrote_several_formats(tmp_path):
    (tmp_path / "a.hocr").write_text(HOCR)
    (tmp_path / "a.tsv").write_text(TSV.replace("R&D", "tsv"))
    assert read(tmp_path).texts == ("tsv",)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.hocr", HOCR[:-6], "ends inside a page"),
        ("a.hocr", HOCR.replace("20 40 80", "20 80"), "line 5 lacks a bbox"),
        ("a.hocr", HOCR.replace("ocrx_word", "x"), "a box for each word"),
        ("a.hocr", HOCR.replace("400 200", "200 400"), "another shape"),
        ("a.xml", ALTO.replace(' WIDTH="2000"', ""), "page 1 has no WIDTH"),
        ("a.xml", ALTO.replace('"300.0"', '"nan"'), "'nan' as its WIDTH"),
        ("a.xml", "<annotation/>", "not a file of words"),
        ("a.json", json.dumps({"Blocks": BLOCKS, "NextToken": "x"}), "words are missing"),
        ("a.json", TEXTRACT.replace("Geometry", "x"), "block 4 lacks"),
        ("a.json", TEXTRACT.replace("0.15", "150"), "shares of the page"),
        ("a.json", json.dumps({"Blocks": BLOCKS[1:]}), "holds page 1"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)
