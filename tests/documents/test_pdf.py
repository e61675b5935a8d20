import pickle

import numpy as np
import pytest
from PIL import Image

from scripts.generators.invoice_pdfs import picture_sheet, stream, write_pdf
from tests.document_builders import needs_tesseract, text_pdf, text_sheet
from unet.documents.ocr import Ocr
from unet.documents.pages import find_pages
from unet.documents.tesseract import Tesseract
from unet.documents.text_layer import NoTextLayerError, read_text_layer
from unet.errors import InputError
from unet.settings import Data
from unet.structures.boxes import OCR_CONFIDENCE


def opened(path, dpi=144):
    return find_pages([path], dpi)[0].open()


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("crop", ["", "/CropBox[30 50 280 190]"])
def test_a_words_box_is_where_its_ink_is_drawn(tmp_path, rotation, crop):
    lines = [(60, 150, "Total"), *([(40, 10, "cropped")] if crop else [])]
    page = opened(write_pdf(tmp_path / "a.pdf", [text_sheet(*lines, entries=f"/Rotate {rotation}{crop}")]))
    rows, columns = np.nonzero(page.pixels[..., 0] < 200)
    upright, turn = read_text_layer(page)
    words = turn.inverse.boxes(upright)
    assert (words.texts, turn.degrees, words.extras[OCR_CONFIDENCE].tolist()) == (("Total",), rotation, [1])
    np.testing.assert_allclose(words.corners[0], (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), atol=2)


@needs_tesseract
def test_tesseract_and_the_text_layer_give_the_same_record(tmp_path):
    sheet = text_sheet((20, 150, "Total due"), (200, 150, "1,234.00"))
    page = opened(write_pdf(tmp_path / "a.pdf", [sheet]), 200)
    seen, stored = Ocr(Tesseract(Data()))(page).boxes, read_text_layer(page).boxes
    assert seen.texts == stored.texts == ("Total", "due", "1,234.00")
    np.testing.assert_allclose(seen.corners, stored.corners, atol=3)


@pytest.mark.parametrize("kind", ["Widget/FT/Tx/T(total)/V(42.50)", "FreeText"])
@pytest.mark.parametrize("is_size_inherited", [False, True])
def test_a_filled_form_and_text_typed_over_a_page_are_words(tmp_path, kind, is_size_inherited):
    look = stream(b"BT /F 12 Tf 2 5 Td (42.50) Tj ET", "/Subtype/Form/BBox[0 0 80 20]/Resources<</Font<</F 3 0 R>>>>")
    widget = f"<</Subtype/{kind}/F 4/Rect[100 145 180 165]/AP<</N 6 0 R>>>>"
    entries, content, _ = text_sheet((20, 150, "Total"), entries=f"/Annots[{widget}]")
    path = write_pdf(tmp_path / "a.pdf", [(entries, content, look)], "/AcroForm<</Fields[]>>" * (kind != "FreeText"))
    if is_size_inherited:  # without `startxref`, PDFium finds the objects that have moved
        size, data = b"/MediaBox[0 0 300 200]", path.read_bytes().partition(b"startxref")[0]
        path.write_bytes(data.replace(size, b"").replace(b"/Type/Pages", b"/Type/Pages" + size))
    before, page = path.read_bytes(), opened(path, dpi=72)
    words = read_text_layer(page).boxes
    assert (page.size, words.texts) == ((200, 300), ("Total", "42.50"))
    np.testing.assert_allclose(words.corners[1], (102, 41, 132, 50), atol=1)
    assert page.pixels[41:50, 102:132].min() < 100 and (page.pixels[37, 170] == 255).all()  # and not tinted
    assert path.read_bytes() == before


@pytest.mark.parametrize("stamp", [b"", b"BT /Font 8 Tf 5 5 Td (Scanned on Monday) Tj ET"])
def test_a_scan_is_not_taken_for_a_page_without_words(tmp_path, stamp):
    path = write_pdf(tmp_path / "a.pdf", [picture_sheet(Image.linear_gradient("L"), 300, 200, stamp)])
    with pytest.raises(NoTextLayerError, match="--ocr"):
        read_text_layer(opened(path))


@pytest.mark.parametrize("flags", [2, 6, 32, 36])
def test_a_hidden_form_field_is_no_word(tmp_path, flags):
    look = stream(b"BT /F 12 Tf 2 5 Td (42.50) Tj ET", "/Subtype/Form/BBox[0 0 80 20]/Resources<</Font<</F 3 0 R>>>>")
    widget = f"<</Subtype/Widget/FT/Tx/T(total)/V(42.50)/F {flags}/Rect[100 145 180 165]/AP<</N 6 0 R>>>>"
    entries, content, _ = text_sheet((20, 150, "Total"), entries=f"/Annots[{widget}]")
    page = opened(write_pdf(tmp_path / "a.pdf", [(entries, content, look)], "/AcroForm<</Fields[]>>"), dpi=72)
    assert read_text_layer(page).boxes.texts == ("Total",) and page.pixels[:, 100:].min() == 255


def test_skewed_text_is_straightened(tmp_path):
    entries, content, image = text_sheet((20, 120, "Total due"), (200, 120, "1234.00"))
    level = read_text_layer(opened(write_pdf(tmp_path / "a.pdf", [(entries, content, image)]))).boxes
    tilt = b"1 0 0 1 150 100 cm .99756 -.06976 .06976 .99756 0 0 cm 1 0 0 1 -150 -100 cm "
    words, turn = read_text_layer(opened(write_pdf(tmp_path / "b.pdf", [(entries, tilt + content, image)])))
    assert turn.degrees == 4
    np.testing.assert_allclose(words.corners, level.corners, atol=1.5)


INVOICE = [(20, 180 - 18 * row, f"Item number {row} costs {7 * row}.50 in all") for row in range(7)]
STAMP = b"BT /Font 5 Tf 5 20 Td 7 TL " + b"(Received and approved for payment by the accounts office) ' " * 3 + b"ET "


@pytest.mark.parametrize("dpi", [36, 200])
def test_a_stamp_does_not_pass_for_a_scans_text_but_hidden_text_and_a_letterhead_do(tmp_path, dpi):
    typed = text_sheet(*INVOICE)
    scan = Image.fromarray(opened(write_pdf(tmp_path / "typed.pdf", [typed])).pixels)
    paper = Image.fromarray(opened(write_pdf(tmp_path / "paper.pdf", [text_sheet((200, 30, "ACME Ltd"))])).pixels)

    def read(picture, text):
        return read_text_layer(opened(write_pdf(tmp_path / "a.pdf", [picture_sheet(picture, 300, 200, text)]), dpi))

    with pytest.raises(NoTextLayerError, match="is a scan"):
        read(scan, STAMP)
    assert len(read(scan, STAMP + b"3 Tr " + typed[1]).boxes) == 27 + 49
    assert len(read(paper, typed[1]).boxes) == 49


@pytest.mark.parametrize(("inner", "outer", "matrix"), [(1, 200, 1), (1, 1, 200), (200, 0.1, 1), (200, 1, 0.1)])
def test_a_picture_in_a_form_is_measured_as_it_is_shown(tmp_path, inner, outer, matrix):
    picture = b"%g 0 0 %g 0 0 cm BI /W 1/H 1/CS/G/BPC 8 ID \x80 EI" % (inner, inner)
    form = stream(picture, f"/Subtype/Form/BBox[0 0 300 300]/Matrix[{matrix} 0 0 {matrix} 0 0]")
    entries, text, _ = text_sheet((220, 150, "Paid"))
    page = opened(
        write_pdf(tmp_path / "a.pdf", [(entries, b"q %g 0 0 %g 0 0 cm /Scan Do Q " % (outer, outer) + text, form)])
    )
    if (page.pixels == 128).mean() > 0.5:
        with pytest.raises(NoTextLayerError):
            read_text_layer(page)
    else:
        assert inner == 200 and read_text_layer(page).boxes.texts == ("Paid",)


def test_a_blank_page_has_no_words(tmp_path):
    assert len(read_text_layer(opened(write_pdf(tmp_path / "a.pdf", [text_sheet()]))).boxes) == 0


def test_every_page_of_a_pdf_and_of_a_tiff_is_found_and_pickles(tmp_path):
    text_pdf(tmp_path / "a.PDF", "one", "two")
    frames = [Image.new("L", (8, 6), shade) for shade in (10, 20, 30)]
    frames[0].save(tmp_path / "a.tif", save_all=True, append_images=frames[1:], compression="tiff_lzw")
    pages = pickle.loads(pickle.dumps(find_pages([tmp_path], dpi=36)))
    assert [page.name for page in pages] == ["a-p1", "a-p2", "a-p1-2", "a-p2-2", "a-p3"]
    assert [page.load().shape for page in pages[:2]] == [(100, 150, 3)] * 2
    assert [page.load().max() for page in pages[2:]] == [10, 20, 30]


def test_a_tiff_that_was_cut_short_does_not_pass_for_its_first_pages(tmp_path):
    frames = [Image.new("L", (40, 40), shade) for shade in (10, 20, 30)]
    frames[0].save(tmp_path / "a.tif", save_all=True, append_images=frames[1:])
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:1725])
    with pytest.raises(InputError, match="cut short"):
        opened(tmp_path / "a.tif")


def test_files_that_cannot_be_read_say_why(tmp_path, monkeypatch):
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>/ID[<33><33>]"
    write_pdf(tmp_path / "encrypted.pdf", [text_sheet()], trailer=lock)
    write_pdf(tmp_path / "Lower --dpi.pdf", [("/MediaBox[0 0 14000 14000]", b"", b"null")])
    (tmp_path / "damaged.pdf").write_bytes(text_pdf(tmp_path / "3 pages.pdf", "a", "b", "c").read_bytes()[:200])
    monkeypatch.setattr("unet.documents.pages.MAX_PAGES", 2)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"pdf: .*{path.stem}"):
            opened(path)
    with pytest.raises(InputError, match="from 36 to 1200"):
        opened(tmp_path, dpi=5000)
