import csv
import json
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest
import torch
from PIL import Image

import unet
from scripts.generators.invoice_pdfs import picture_sheet, write_pdf
from tests.builders import TINY_ENCODER, write_checkpoint
from tests.document_builders import DigitModel, needs_tesseract, text_pdf, text_sheet, tsv
from tests.inference_builders import random_model
from tests.inference_datasets import unet_command
from unet.data.dataset import load_dataset
from unet.documents import pdf
from unet.documents.pages import find_pages
from unet.documents.tesseract import Tesseract
from unet.errors import InputError
from unet.evaluation.field_metrics import FieldCounts
from unet.inference.predictor import Predictor
from unet.settings import Data
from unet.workflows import load

pytestmark = pytest.mark.usefixtures("no_pictures")

SIZE = (100, 200)
WORDS = [(0, 10, 30, 20, "Total"), (40, 10, 60, 20, "1"), (65, 10, 95, 20, "234"), (0, 50, 30, 60, "Thanks")]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return load.open_run(write_checkpoint(tmp_path_factory.mktemp("run"), random_model()))


@pytest.fixture(autouse=True)
def digit_runs(checkpoint, monkeypatch):
    """The runs 'words' and 'entities' stand for a `DigitModel` that learned from those."""

    real = load.open_run

    def open_run(run):
        is_made_up = run in ("words", "entities")
        return replace(checkpoint, model=DigitModel(run)) if is_made_up else real(run)

    monkeypatch.setattr("unet.workflows.load.open_run", open_run)
    monkeypatch.setattr("unet.workflows.evaluate.open_run", open_run)


def labelme(path, *rectangles):
    shapes = [
        {"label": label, "shape_type": "rectangle", "points": [box[:2], box[2:]], "text": text}
        for label, box, text in rectangles
    ]
    path.with_suffix(".json").write_text(json.dumps({"imagePath": path.name, "shapes": shapes}))


@pytest.fixture
def scans(tmp_path):
    """Of four totals, one is right, one has no text, one is misread by the OCR and one is missed by it."""
    folder, total = tmp_path / "scans", (38, 8, 97, 22)
    (folder / "ocr").mkdir(parents=True)
    for index, (box, text) in enumerate([(total, "1 234"), (total, ""), (total, "7 234"), ((100, 70, 150, 80), "9")]):
        Image.new("L", SIZE[::-1], 250 + index).save(folder / f"{index}.png")
        labelme(folder / f"{index}.png", ("total", box, text))
        (folder / f"ocr/{index}.tsv").write_text(tsv(SIZE, WORDS))
    return folder


def predict(run, *arguments, out, status=0):
    result = unet_command("predict", run, *arguments, "--out", out)
    assert result.exit_code == status, result.stderr
    path = out / "fields.json"
    return json.loads(path.read_text("utf-8"))["documents"] if path.exists() else None, result.stderr


def test_check_reports_the_fields_that_no_word_covers(scans):
    report = json.loads(unet_command("check", scans, "--json", "--gin-param", "Data.ocr = 'ocr'").stdout)
    assert report["box_classes"] == {"other": 10, "total": 6}
    uncovered = {"file": str(scans / "3.png"), "class": "total", "box": [100, 70, 150, 80], "text": "9"}
    assert report["uncovered_fields"] == [uncovered]
    text = unet_command("check", scans, "--gin-param", "Data.ocr = 'ocr'").stdout
    assert "3.png: No word covers 1 field" in text and "1 have no text" in text


def test_the_digest_covers_the_words_and_training_leaves_the_test_splits_alone(scans):
    def digests():
        splits = load_dataset(Data(str(scans), ocr="ocr"), 0, ["train", "valid"]).splits
        return {record.id: record.digest for records in splits.values() for record in records}

    before = digests()
    (scans / "test").mkdir()
    for name in ("3.png", "3.json"):
        (scans / name).rename(scans / "test" / name)
    (scans / "ocr/3.tsv").write_text("damaged")
    (scans / "ocr/0.tsv").write_text(tsv(SIZE, WORDS).replace("Thanks", "Cheers"))
    assert [name for name, digest in digests().items() if digest != before[name]] == ["0.png"]


def test_evaluate_scores_whole_fields_and_says_what_qualifies_them(scans, tmp_path):
    options = "--data", scans, "--gin-param", "Data.ocr = 'ocr'"
    result = unet_command("evaluate", "words", *options, "--json", "--out", tmp_path / "report")
    scores = json.loads(result.stdout)
    assert scores["fields"] == {
        "total": {"true": 4, "predicted": 4, "right": 2, "precision": 0.5, "recall": 0.5, "f1": 0.5}
    }
    assert (scores["box_accuracy"], scores["document_accuracy"], scores["field_f1_ceiling"]) == (14 / 16, 0.5, 4 / 7)
    assert scores["field_caveats"] == {"text_from_words": 1, "uncovered": 1, "multi_row": 0}
    assert "errors go uncounted" in result.stderr
    assert "Field class" in (tmp_path / "report/report.html").read_text()
    assert "learned from words" in unet_command("evaluate", "words", "--data", scans).stderr
    assert "learned from whole entities" in unet_command("evaluate", "entities", *options).stderr


def test_a_pdf_is_one_document_whose_text_stays_text(tmp_path, monkeypatch):
    path = text_pdf(tmp_path / "=a.pdf", "Total 1 234.00", "nothing", "=1+1")
    [document], _ = predict("words", path, "--dpi", 72, out=tmp_path)
    assert (document["file"], document["pages"], document["errors"]) == ("=a.pdf", 3, [])
    assert [(field["text"], field["page"]) for field in document["fields"]] == [("1 234.00", 1), ("=1+1", 3)]
    assert document["fields"][0]["box"] == pytest.approx([56, 40, 110, 50], abs=2)
    with (tmp_path / "fields.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["file"], row["text"]) for row in csv.DictReader(file)][1] == ("'=a.pdf", "'=1+1")
    assert sorted(each.name for each in (tmp_path / "overlays").iterdir()) == [f"=a-p{n}.jpg" for n in (1, 2, 3)]
    monkeypatch.setattr("unet.workflows.predict.plan_lanes", lambda *_: (2, True))
    assert predict("words", path, "--dpi", 72, "--overwrite", out=tmp_path)[0] == [document]
    assert unet.load("words").read_fields(path).values == document["values"] == {"total": "=1+1"}


def test_values_that_look_like_numbers_dates_or_formulas_keep_their_text(tmp_path):
    values = ["007", "1,234.00", "01/02/2027", "-12.50", "<b>&1", "_x0031_", "-1+1"]
    predict("words", text_pdf(tmp_path / "a.pdf", *values), "--dpi", 36, "--no-overlays", out=tmp_path)
    with (tmp_path / "fields.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == [*values[:-1], "'-1+1"]
    with ZipFile(tmp_path / "fields.xlsx") as workbook:
        rows = ElementTree.fromstring(workbook.read("xl/worksheets/sheet2.xml")).findall(".//{*}row")
    cells = [(row[3].get("t"), "".join(row[3].itertext())) for row in rows]
    assert cells == [("inlineStr", text) for text in ("text", *values[:5], "_x005F_x0031_", "-1+1")]
    assert [row[1].findtext("{*}v") for row in rows[1:]] == list("1234567")


def test_scanned_pages_and_broken_files_are_errors_in_the_fields(tmp_path):
    write_pdf(tmp_path / "a.pdf", [text_sheet((20, 150, "12")), picture_sheet(Image.linear_gradient("L"), 300, 200)])
    (tmp_path / "b.pdf").write_text("not a PDF")
    (mixed, broken), log = predict("words", tmp_path, "--dpi", 72, out=tmp_path / "out", status=2)
    assert mixed["values"] == {"total": "12"} and "page 2: is a scan" in mixed["errors"][0]
    assert "is damaged" in broken["errors"][0] and "2 of 3 pages failed" in log


def test_pages_are_never_dropped_from_python_or_from_training(tmp_path):
    frame, model = Image.new("L", (40, 40)), Predictor(DigitModel(), 0.5, torch.device("cpu"))
    frame.save(tmp_path / "a.tif", save_all=True, append_images=[frame])
    for path in (text_pdf(tmp_path / "b.pdf", "1", "2"), tmp_path / "a.tif"):
        with pytest.raises(InputError, match="has 2 pages"):
            model.predict(path)
        assert len(list(model.predict_pages(path, ocr="none", dpi=36))) == 2
        coco = {"images": [{"id": 1, "file_name": path.name}], "annotations": [{"image_id": 1, "bbox": [1, 1, 9, 9]}]}
        (tmp_path / "coco.json").write_text(json.dumps(coco))
        with pytest.raises(InputError, match="Save each page"):
            load_dataset(Data(str(tmp_path / "coco.json")), 0)
    with pytest.raises(InputError, match="has 2 pages"), Image.open(tmp_path / "a.tif") as image:
        model.predict(image)


def test_a_model_is_never_fed_the_other_kind(scans, tmp_path):
    image, out = scans / "0.png", tmp_path / "out"
    coco = {
        "images": [{"id": 1, "file_name": "0.png"}],
        "annotations": [{"image_id": 1, "bbox": [1, 1, 9, 9], "text": "5"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    boxes = "--boxes", tmp_path / "coco.json"
    for run, options, message in [
        ("words", (), "--ocr tesseract"),
        ("words", boxes, "--boxes-are words"),
        ("words", (*boxes, "--boxes-are", "entities"), "would misread"),
        ("entities", (*boxes, "--boxes-are", "words"), "would misread"),
    ]:
        assert message in predict(run, image, *options, out=out, status=2)[1]
    with pytest.raises(InputError, match="boxes_are"):
        unet.load("words").predict(image, [(1, 1, 9, 9)], ["5"])
    with pytest.raises(InputError, match="needs their text"):
        unet.load("words").predict(image, [(1, 1, 9, 9)], boxes_are="words")
    with pytest.raises(InputError, match="`threshold` is 50"):
        unet.load("entities").predict(image, threshold=50)
    assert predict("words", image, *boxes, "--boxes-are", "words", out=out)[0][0]["values"] == {"total": "5"}
    again = "--boxes", out / "predictions.json"
    assert "would misread" in predict("entities", image, *again, out=tmp_path / "again", status=2)[1]
    assert predict("words", image, "--ocr", "none", "--overwrite", out=out)[0] is None


def test_a_funsd_file_gives_each_model_its_own_kind(tmp_path):
    words = [{"box": list(word[:4]), "text": word[4]} for word in WORDS[:2]]
    form = [{"box": [0, 10, 60, 20], "text": "Total 1", "label": "total", "words": words}]
    (tmp_path / "a.json").write_text(json.dumps({"form": form}))
    Image.new("L", SIZE[::-1]).save(tmp_path / "a.png")
    [record] = load_dataset(Data(str(tmp_path), ocr="dataset"), 0, unnamed="test").splits["test"]
    assert (record.boxes.texts, record.fields.boxes.texts) == (("Total", "1"), ("Total 1",))
    for run, text in (("words", "1"), ("entities", "Total 1")):
        [document], _ = predict(run, tmp_path / "a.png", "--boxes", tmp_path / "a.json", out=tmp_path / run)
        assert document["values"] == {"total": text}


def test_boxes_drawn_on_a_resized_copy_are_refused(scans, tmp_path):
    images = [{"id": 1, "file_name": "0.png", "height": 50, "width": 100}]
    (tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": []}))
    log = predict("entities", scans / "0.png", "--boxes", tmp_path / "coco.json", out=tmp_path / "out", status=2)[1]
    assert "is 200 x 100 pixels, but its boxes are for an image of 100 x 50" in log


def test_a_missing_tesseract_is_named(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "apt install" in predict("words", scans, "--ocr", "tesseract", out=tmp_path / "out", status=2)[1]


def small_invoice(index):
    """Its lines for `text_sheet`, and its fields."""
    values = {"number": f"INV-{2345 + 37 * index}", "date": f"{10 + index} May 2024", "total": f"{23 + 7 * index}.50"}
    rows = [(150 - 45 * row - index % 3 * 4, name, text) for row, (name, text) in enumerate(values.items())]
    return [line for y, name, text in rows for line in ((20, y, name.title()), (140, y, text))], rows


@needs_tesseract
def test_from_labelled_scans_to_the_fields_of_unseen_pdfs(tmp_path, monkeypatch):
    scans, pdfs, run = tmp_path / "scans", tmp_path / "pdfs", tmp_path / "run"
    scans.mkdir(), pdfs.mkdir()
    for index in range(8):
        lines, rows = small_invoice(index)
        image = Image.fromarray(find_pages([write_pdf(tmp_path / "page.pdf", [text_sheet(*lines)])], 144)[0].load())
        if index < 6:
            image.save(scans / f"{index}.png")
            labelme(
                scans / f"{index}.png", *((name, (270, 372 - 2 * y, 480, 410 - 2 * y), text) for y, name, text in rows)
            )
        else:  # the last has no text layer
            write_pdf(pdfs / f"{index}.pdf", [text_sheet(*lines) if index == 6 else picture_sheet(image, 300, 200)])
    files = sorted(scans.iterdir())
    params = [
        "Data.ocr = 'tesseract'",
        f"UNet.encoder = '{TINY_ENCODER}'",
        "UNet.pretrained = False",
        "Data.workers = 0",
    ]
    params += [
        "Data.image_size = 64",
        "Trainer.epochs = 25",
        "Trainer.validate_every = 25",
        "Criterion.detection_weight = 0",
        "Experiment.device = 'cpu'",
    ]
    unet.train(gin_params=params, data=scans, run_dir=run)
    assert sorted(scans.iterdir()) == files
    with monkeypatch.context() as patch:
        patch.setattr(Tesseract, "_read", lambda *_: pytest.fail("The words were not cached."))
        assert json.loads(unet_command("evaluate", run, "--json").stdout)["field_f1"] == 1
    counts = FieldCounts()
    for index, document in enumerate(predict(run, pdfs, "--ocr", "auto", out=tmp_path / "out")[0], 6):
        found = Counter((field["class"], field["text"]) for field in document["fields"])
        counts.add(Counter(row[1:] for row in small_invoice(index)[1]), found)
    assert counts.total() == (6, 6, 6)
    with pytest.raises(InputError, match="Tesseract has only"):
        Tesseract(Data(ocr_language="eng+none"))


def test_results_of_pdfs_hold_whole_fields_that_the_model_agrees_with(tmp_path):
    path = text_pdf(tmp_path / "a.pdf", "Total 1 234.00", "Tax 5")
    predict("words", path, "--dpi", 72, out=tmp_path / "out")
    coco = json.loads((tmp_path / "out/predictions.json").read_text())
    assert [each["file_name"] for each in coco["images"]] == ["pages/a-p1.jpg", "pages/a-p2.jpg"]
    assert [each["text"] for each in coco["annotations"]] == ["1 234.00", "5"]
    options = "--data", tmp_path / "out", "--split", "all", "--gin-param", "Data.ocr = 'pdf'", "--json"
    assert json.loads(unet_command("evaluate", "words", *options).stdout)["fields"]["total"]["right"] == 2


def test_a_page_is_drawn_once(tmp_path, monkeypatch):
    render = Mock(wraps=pdf.render_page)
    monkeypatch.setattr(pdf, "render_page", render)
    predict("words", text_pdf(tmp_path / "a.pdf", "Total 5"), "--dpi", 72, out=tmp_path / "out")
    assert render.call_count == 1
    assert Image.open(tmp_path / "out/pages/a.jpg").size == (300, 200)
