from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from scripts.generators.invoice_pdfs import write_pdf
from tests.document_builders import DigitModel, needs_tesseract, text_pdf, text_sheet
from tests.inference_builders import painted
from unet.documents.ocr import Ocr
from unet.documents.own_words import OwnWords
from unet.documents.pages import find_pages
from unet.documents.rapid_ocr import RapidOcr
from unet.documents.sources import choose_words
from unet.documents.tesseract import Tesseract
from unet.documents.text_layer import read_text_layer
from unet.documents.turn import Turn
from unet.documents.words import PageImage, PageWords
from unet.errors import InputError
from unet.inference.options import Options
from unet.inference.predictor import Predictor
from unet.inference.turned_pages import turned_back
from unet.settings import Data
from unet.structures.boxes import OCR_CONFIDENCE, UPRIGHT, Boxes, box_iou
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.workflows.predict import predict_files

LINES = [(30, 140, "Invoice number 2345"), (30, 110, "Payment within thirty days"), (30, 80, "Total due 1,234.00")]


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """A page's picture, and its true words."""
    page = find_pages([write_pdf(tmp_path_factory.mktemp("pdf") / "a.pdf", [text_sheet(*LINES)])], 144)[0].open()
    return Image.fromarray(page.pixels), read_text_layer(page).boxes


def clockwise(picture, degrees, fill="white"):
    """By Pillow, which shares no code with `Turn`."""
    return np.array(picture.rotate(-degrees, Image.Resampling.BILINEAR, degrees > 45, fillcolor=fill))


def box_after(corners, size, degrees):
    picture = Image.new("L", size)
    picture.paste(255, np.round(corners).astype(int).tolist())
    rows, columns = np.nonzero(clockwise(picture, degrees, 0) > 127)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def predictor(unit="words"):
    return Predictor(DigitModel(unit), 0.5, torch.device("cpu"))


@pytest.mark.parametrize(
    ("engine", "degrees"),
    [*(pytest.param("tesseract", each, marks=needs_tesseract) for each in (4, 90, 180)), ("rapidocr", 266)],
)
def test_an_engine_reads_a_page_any_way_up(typed, engine, degrees, tmp_path, monkeypatch):
    picture, truth = typed
    monkeypatch.setattr("unet.documents.rapid_ocr._LEAST_SIDE", 320)  # for speed
    ocr = Ocr(RapidOcr() if engine == "rapidocr" else Tesseract(Data()), tmp_path)
    page = PageImage(Path("a.png"), clockwise(picture, degrees))
    words, turn = ocr(page)
    assert words.texts == truth.texts and turn.degrees == pytest.approx(degrees, abs=0.7)
    assert 0.5 < words.extras[OCR_CONFIDENCE].min() < 1
    expected = np.array([box_after(each, picture.size, degrees) for each in truth.corners])
    assert box_iou(turn.inverse.boxes(words).corners, expected).diagonal().min() > 0.45
    monkeypatch.setattr(ocr.engine, "read", lambda _: pytest.fail("The words were not cached."))
    again = ocr(page)
    assert again.turn == turn and (again.boxes.corners == words.corners).all()
    assert (again.boxes.extras[OCR_CONFIDENCE] == words.extras[OCR_CONFIDENCE]).all()


@pytest.mark.parametrize("degrees", [0, 4, -4, 90, 180, 270])
def test_level_boxes_show_how_their_page_is_turned(typed, degrees):
    picture, truth = typed
    boxes = [box_after(each, picture.size, degrees) for each in truth.corners]
    source = OwnWords([{"text": text, "box": box} for text, box in zip(truth.texts, boxes, strict=True)], 1)
    page = PageImage(Path("a.png"), clockwise(picture, degrees))
    words, turn = source(page)
    assert turn.degrees == pytest.approx(degrees % 360, abs=0.3)
    np.testing.assert_allclose(words.corners, truth.corners, atol=2)
    assert not source(replace(page, straighten=False)).turn


def test_hebrew_and_a_column_of_numbers_do_not_turn_a_page():
    page = PageImage(Path("a.png"), np.zeros((300, 400, 1), np.uint8))
    hebrew = [{"text": "\u05e9\u05dc\u05d5\u05dd", "box": (350 - 50 * n, 9, 390 - 50 * n, 21)} for n in range(7)]
    column = [{"text": "12.50", "box": (9, 15 * n, 49, 15 * n + 12)} for n in range(9)]
    assert not OwnWords(hebrew, 1)(page).turn and not OwnWords(column, 1)(page).turn


@pytest.mark.parametrize("degrees", [5, 90, 180, 273])
def test_every_result_comes_back_on_the_page_as_it_lies(tmp_path, degrees):
    corners = (20, 10, 44, 22)
    upright = Image.fromarray(painted((48, 64), Boxes.of(corners, [1]))[0])
    image = clockwise(upright, degrees, "black")
    Image.fromarray(image).save(tmp_path / "a.png")
    model, turn = predictor(), Turn.of(image.shape[:2], degrees)
    word = turn.boxes(Boxes.of(box_after(corners, upright.size, degrees), None, ["7"], ocr_confidence=np.ones(1)))
    prepared = model.preparer.prepare_page(model, find_pages([tmp_path])[0], lambda _: PageWords(word, turn))
    prediction = turned_back(model.predictions([prepared.image], Options(probabilities=True))[0], prepared.turn)
    assert prediction.size == prediction.mask.shape == prediction.mask_probabilities.shape[1:] == image.shape[:2]
    assert ((prediction.mask == 2) != (image[..., 1] > 127)).sum() <= (20 if degrees % 90 else 0)
    for boxes in (prediction.found.boxes, prediction.given.boxes):
        np.testing.assert_allclose(boxes.corners[0], box_after(corners, upright.size, degrees), atol=4)
    assert (prediction.given.boxes.extras[UPRIGHT] == word.corners).all()


def test_an_objects_mask_is_turned_back():
    mask = ObjectMask.of(np.tri(5, 8, dtype=bool), 3, 2, (10, 20))
    found = ScoredBoxes(with_masks(Boxes.of((3, 2, 11, 7)), [mask]), np.ones(1), np.ones((1, 1)))
    [turned] = turned_back(Prediction((), ("a",), found=found), Turn.of((20, 10), 90)).found.masks
    assert (np.asarray(turned) == np.rot90(np.asarray(mask), -1)).all()


def test_straightening_grows_a_page_only_to_keep_its_words():
    assert Turn.of((100, 200), 10, [(100, 40)]).upright_size == (100, 200)
    assert Turn.of((100, 200), 10, [(0, 0), (200, 0)]).upright_size == (134, 215)  # 100 cos + 200 sin, and so on


def test_a_model_of_entities_reads_the_words_in_the_boxes_that_it_finds(tmp_path):
    Image.fromarray(painted((64, 64), Boxes.of([(4, 8, 44, 32), (4, 50, 20, 60)], [0, 0]))[0]).save(tmp_path / "a.png")
    spelt = {"May": (20, 9, 40, 18), "2024": (5, 21, 30, 30), "1": (5, 9, 15, 18), "outside": (30, 50, 60, 60)}
    words = [{"text": text, "box": box, "confidence": 0.8} for text, box in spelt.items()]
    assert predictor("entities").read_fields(tmp_path / "a.png", words=words).values == {"total": "1 May 2024"}
    Image.new("RGB", Image.open(tmp_path / "a.png").size).save(tmp_path / "b.png")
    reasons = predictor("entities").read_fields(tmp_path / "b.png", words=words).review_reasons
    assert "within the boxes that the model finds" in reasons[0]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ({"text": "1", "box": (0.1, 0.2, 0.3, 0.4)}, "from 0 to 1, but must be in pixels"),
        ({"text": "1", "box": (1, 2, 3)}, r"words\[0\] has no box"),
        ({"text": "1", "box": (9, 2, 3, 4)}, "negative size"),
        ({"text": "1", "box": (900, 2, 990, 9)}, "outside"),
        ({"text": "1", "box": (1, 2, 9, 9), "confidence": 98}, "not from 0 to 1"),
        ({"text": "1", "box": (1, 2, 9, 9), "page": 0}, "count from 1"),
        ("1", "not a dict"),
    ],
)
def test_unsound_words_are_refused(tmp_path, word, message):
    with pytest.raises(InputError, match=message):
        predictor().read_fields(text_pdf(tmp_path / "a.pdf", "1"), words=[word], dpi=36)


def test_boxes_from_0_to_1_are_refused():
    with pytest.raises(InputError, match="must be in pixels"):
        predictor("entities").predict(np.zeros((64, 64), np.uint8), [(0.1, 0.2, 0.5, 1)], ["5"])


def test_a_blank_page_is_an_error_that_spares_the_other_pages(tmp_path):
    model, path = predictor(), text_pdf(tmp_path / "a.pdf", "12", "")
    pages = find_pages([path], 36)
    [problem] = predict_files(model, pages, tmp_path / "out", Options(), words=read_text_layer)
    assert "page 2: has no words" in str(problem) in (tmp_path / "out/fields.json").read_text()
    document = model.read_fields(path, dpi=36)
    assert document.values == {"total": "12"} and "page 2: has no words" in document.review_reasons[0]


def test_a_scan_is_read_by_the_runs_own_engine_which_a_text_layer_does_not_need(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    Image.new("L", (40, 40)).save(tmp_path / "b.png")
    typed, scan = pages = find_pages([text_pdf(tmp_path / "a.pdf", "12"), tmp_path / "b.png"], 36)
    source = choose_words(None, pages, Data(ocr="tesseract"))
    assert source(typed.open()).boxes.texts == ("12",)
    with pytest.raises(InputError, match=r"b\.png: needs OCR\. The tesseract program"):
        source(scan.open())
