import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from pycocotools import mask as coco_mask

from scripts.generators.invoice_pdfs import picture_sheet, write_pdf
from tests.document_builders import DigitModel, text_pdf, text_sheet
from tests.inference_builders import ColourModel, painted, random_model, two_boxes
from tests.inference_datasets import unet_command
from unet.errors import InputError
from unet.inference.predictor import Predictor
from unet.structures.boxes import Boxes

CPU = torch.device("cpu")
IMAGE, MASK = painted((64, 64), two_boxes())
EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)


@pytest.fixture
def model():
    return Predictor(ColourModel(category_ids=(7, 3)), 0.5, CPU)


@pytest.fixture
def reader():
    return Predictor(DigitModel(), 0.5, CPU)


def encoded(*images, kind="PNG"):
    first, *others = map(Image.fromarray, images)
    first.save(file := io.BytesIO(), kind, **({"save_all": True, "append_images": others} if others else {}))
    return file.getvalue()


def frame(number, size=(64, 64)):
    """Its box starts at `number`."""
    return painted(size, Boxes.of([(number, 4, number + 10, 20)]))[0]


def left(prediction):
    return round(prediction.found.boxes.corners[0, 0].item())


def written(monkeypatch, predictor, path, name, *options, status=0):
    monkeypatch.setattr("unet.workflows.load.load", lambda run, device: predictor)
    assert unet_command("predict", "run", path, "--out", path.parent / "out", *options).exit_code == status
    return json.loads((path.parent / "out" / name).read_text())


def test_every_kind_of_input_gives_the_painted_boxes(model):
    data = encoded(IMAGE)
    for image in data, bytearray(data), memoryview(data), io.BytesIO(data), encoded(IMAGE, kind="TIFF"):
        assert model.predict(image).found.boxes.corners.tolist() == two_boxes().corners.tolist()
    pages = encoded(*map(frame, (3, 9, 5)), kind="TIFF")
    for file in pages, io.BytesIO(pages), Image.open(io.BytesIO(pages)):
        assert list(map(left, model.predict_pages(file))) == [3, 9, 5]


def test_fields_are_read_from_memory(reader, tmp_path):
    data = text_pdf(tmp_path / "a.pdf", "Thanks", "Total 12").read_bytes()
    for file in data, io.BytesIO(data):
        assert [(each.text, each.page) for each in reader.read_fields(file, dpi=72).fields] == [("12", 2)]
    for image in IMAGE, Image.fromarray(IMAGE), encoded(IMAGE):
        assert reader.read_fields(image, words=[{"text": "5", "box": (4, 8, 24, 20)}]).values == {"total": "5"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "NoneType"),
        ({"image": 1}, "dict"),
        ([[1], [1, 2]], "no array"),
        (b"", "empty"),
        (b"hello", "no PDF, and no image"),
        (b"%PDF-1.7 and no more", "damaged"),
        (encoded(IMAGE)[:70], "cannot be decoded"),
        (b"II*\0\x08\0\0\0", "cannot be decoded"),
        (io.StringIO("text"), "not bytes"),
        (io.BytesIO(), "seek"),
        ("QUJD" * 2000, "base64"),
        ("QUJD" * 200, "QUJD"),
    ],
    ids=count(),
)
def test_bad_input_is_refused_by_every_call(reader, given, message):
    calls = reader.predict, lambda file: reader.read_fields(file, words=[])
    calls += (lambda file: list(reader.predict_pages(file, ocr="none")), lambda file: list(reader.predict_many([file])))
    for call in calls:
        with pytest.raises(InputError, match=message):
            call(given)


@pytest.mark.parametrize("one", [IMAGE, IMAGE[..., 0], "a.png", Path("a.png"), b"a", io.BytesIO(), None], ids=count())
def test_one_image_is_not_taken_for_many(model, one):
    with pytest.raises(InputError, match="several images"):
        model.predict_many(one)


def test_an_endless_video_is_batched_in_order_and_read_little_ahead(model):
    model.batch_size, drawn, batches, buffer = 4, count(), [], IMAGE.copy()
    features = model.model.features
    model.model.features = lambda images, mirrored: batches.append(len(images)) or features(images)

    def video():
        for number in drawn:
            buffer[:] = frame(number % 50)  # as a capture that fills one array again
            yield buffer

    assert list(map(left, islice(model.predict_many(video()), 40))) == list(range(40))
    assert batches == [4] * 10 and next(drawn) <= 40 + 5 * 4


def test_images_of_any_shape_keep_their_order_up_to_a_bad_one(model):
    model.batch_size = 4
    images = [encoded(frame(number, (64, 64) if number % 3 else (32, 64))) for number in range(7)]
    results = model.predict_many([*images, encoded(IMAGE)[:70], IMAGE])
    assert list(map(left, islice(results, 7))) == list(range(7))
    with pytest.raises(InputError, match=r"images\[7\]"):
        next(results)
    assert list(model.predict_many([])) == []


def test_a_prediction_has_the_content_of_the_files(model, tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(encoded(IMAGE))
    coco = written(monkeypatch, model, tmp_path / "a.png", "predictions.json")
    plain = json.loads(json.dumps(model.predict(IMAGE).to_dict()))
    assert [{"id": id_, "image_id": 1} | each for id_, each in enumerate(plain["annotations"], 1)] == coco[
        "annotations"
    ]
    assert [(each["category_id"], each["bbox"]) for each in plain["annotations"]] == [
        (7, [4, 8, 20, 12]),
        (3, [32, 24, 12, 24]),
    ]
    assert (plain["categories"], plain["height"], plain["width"]) == (coco["categories"], 64, 64)
    np.testing.assert_array_equal(coco_mask.decode([plain["mask"]["left"], plain["mask"]["right"]]) @ (1, 2), MASK)


def test_a_document_has_the_content_of_its_file_with_its_errors(reader, tmp_path, monkeypatch):
    scan = picture_sheet(Image.linear_gradient("L"), 300, 200)
    path = write_pdf(tmp_path / "a.pdf", [text_sheet((20, 150, "12")), scan, text_sheet()])
    [entry] = written(monkeypatch, reader, path, "fields.json", "--dpi", 72, status=2)["documents"]
    assert reader.read_fields(path, dpi=72).to_dict() == entry | {"file": str(path)}
    assert len(entry["errors"]) == 2 and entry["needs_review"] and entry["values"] == {"total": "12"}
    with pytest.raises(InputError, match="is a scan"):
        reader.read_fields(write_pdf(tmp_path / "b.pdf", [scan]).read_bytes(), dpi=72)


def test_threads_share_a_model(reader, tmp_path):
    model = Predictor(random_model(max_detections=5), 0.2, CPU)
    images = np.random.default_rng(0).integers(0, 256, (4, 64, 70, 3), np.uint8)
    files = [text_pdf(tmp_path / "a.pdf", "Thanks", str(number)).read_bytes() for number in range(4)]

    def work(number):
        prediction = model.predict(images[number], tile_scale=1 if number % 2 else None)
        return prediction.to_dict(), reader.read_fields(files[number], dpi=72).values["total"]

    alone = list(map(work, range(4)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [*range(4)] * 2)) == alone * 2
    assert [total for _, total in alone] == list("0123")


def test_the_documented_examples(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unet.load", lambda run: model, raising=False)
    Path("page.png").write_bytes(encoded(IMAGE))
    video = cv2.VideoWriter("belt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for image in IMAGE, frame(8), IMAGE * 0:
        video.write(image[..., ::-1].copy())
    video.release()
    exec(EXAMPLES[0] + EXAMPLES[1], names := {})
    assert names["counts"] == [2, 1, 0] and capsys.readouterr().out.endswith("left\n")


def test_the_documented_service(reader, tmp_path, monkeypatch):
    monkeypatch.setenv("RUN", "run")
    monkeypatch.setattr("unet.load", lambda run: reader, raising=False)
    exec(EXAMPLES[2], names := {})
    client = TestClient(names["app"], headers={"Content-Type": "application/octet-stream"})
    assert client.post("/predict", content=encoded(IMAGE)).json() == reader.predict(IMAGE).to_dict()
    invoice = text_pdf(tmp_path / "a.pdf", "Total 12").read_bytes()
    assert client.post("/fields", content=invoice).json()["values"] == {"total": "12"}
    refused = client.post("/predict", content=b"hello")
    assert refused.status_code == 400 and "no image" in refused.json()["error"]


def test_a_model_that_only_classifies_says_so_when_it_gets_no_boxes(log):
    predictor = Predictor(ColourModel(mask_classes=(), finds_boxes=False), 0.5, torch.device("cpu"))
    image = np.zeros((64, 64, 3), np.uint8)
    assert predictor.predict(image, [(1, 1, 9, 9)]).given and not log.text
    assert predictor.predict(image).found is None and "read_fields" in log.text
    with pytest.raises(InputError, match="only classifies"):
        predictor.predict_many([image])
