"""From `predict --for` through a tool and back into a dataset, and results as pycocotools reads them."""

import csv
import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.builders import write_checkpoint
from tests.document_builders import DigitModel, text_pdf
from tests.inference_builders import ColourModel, painted_record, random_model, two_boxes
from tests.inference_datasets import unet_command
from unet.data.dataset import load_dataset
from unet.errors import InputError
from unet.inference.joining import Answer
from unet.settings import Data
from unet.structures.links import KEYS, ROW, Links, Pair
from unet.structures.object_masks import masks_of
from unet.workflows import load

TOOLS = ["cvat", "label-studio", "labelme"]
TOOLS_PYTHON = os.environ.get("LABELLING_TOOLS_PYTHON")
needs_libraries = pytest.mark.skipif(not TOOLS_PYTHON, reason="needs LABELLING_TOOLS_PYTHON, as .ci/run sets it")
ROUTES = [
    *((tool, False) for tool in TOOLS),
    *(pytest.param(tool, True, marks=needs_libraries, id=f"{tool}-library") for tool in TOOLS[:2]),
]
CLASSES = ("a & <b>", "größe")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("run"), random_model(category_ids=(0, 1)), score_threshold=0.3)


@pytest.fixture
def predict(run, monkeypatch):
    trained = load.open_run(run)

    def predict(model, *arguments, status=0):
        monkeypatch.setattr(load, "open_run", lambda _: replace(trained, model=model))
        result = unet_command("predict", run, *arguments)
        assert result.exit_code == status, result.stderr
        return result.stderr

    return predict


def outliner(**changes):
    return ColourModel(box_classes=CLASSES, mask_classes=("background", *CLASSES), **changes)


@pytest.fixture
def photos(tmp_path):
    """The model is sure of a triangle and a rectangle, and unsure of a ring, whose centre shows no class."""
    images = {name: np.zeros((48, 64, 3), np.uint8) for name in ("a sure+é.png", "b.tif", "c.png")}
    cv2.fillPoly(images["a sure+é.png"], [np.array([(0, 0), (40, 4), (26, 40)])], (0, 255, 0))
    images["a sure+é.png"][36:, 44:, 0] = 255
    cv2.ellipse(images["b.tif"], (30, 20), (20, 12), 20, 0, 360, (255, 0, 0), 5)
    (tmp_path / "photos").mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def library(job, folder):
    script, out = Path(__file__).parents[1] / "labelling_tools.py", folder.with_name("exported")
    done = subprocess.run([TOOLS_PYTHON, "-I", script, job, folder, out], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return out, done.stdout


def exported(tool, with_library, folder, **settings):
    """The dataset that results if every pre-label is accepted."""
    if with_library:
        folder = library(tool, folder)[0]
    elif tool == "label-studio":
        tasks = json.loads((folder / "tasks.json").read_text())
        (folder / "project-1.json").write_text(json.dumps([t | {"annotations": t["predictions"]} for t in tasks]))
    dataset = load_dataset(Data(str(folder), **settings), 0, unnamed="test")
    assert not dataset.problems
    return dataset, sorted(dataset.splits["test"], key=lambda record: record.image.name)


@pytest.mark.parametrize(("tool", "with_library"), ROUTES)
def test_outlines_come_back_as_they_were_painted_least_sure_first(predict, photos, tmp_path, tool, with_library):
    predict(outliner(), photos, "--for", tool, "--out", tmp_path / "out", "--threshold", 0)
    dataset, records = exported(tool, with_library, tmp_path / "out")
    assert [record.image.name for record in records] == ["0001_b.png", "0002_a sure+é.png", "0003_c.png"]
    assert [len(record.boxes) for record in records] == [1, 2, 0]
    for record, source in zip(records, ["b.tif", "a sure+é.png", "c.png"], strict=True):
        pixels = np.array(Image.open(photos / source))
        np.testing.assert_array_equal(Image.open(record.image), pixels)
        for label, mask in zip(record.boxes.labels, masks_of(record.boxes), strict=True):
            colour = CLASSES.index(dataset.box_classes[label])
            true, is_polygon = pixels[..., colour] > 0, colour == 1
            assert (true & mask).sum() / (true | mask).sum() >= (0.95 if is_polygon else 1)
    shapes = [mask.shape for mask in records[1].boxes.extras["masks"]]
    assert sorted(len(each.polygons[0]) // 2 if each.polygons else 0 for each in shapes) in ([0, 3], [0, 4], [0, 5])


def test_an_empty_image_comes_early_only_if_something_was_nearly_found(predict, photos, tmp_path):
    predict(outliner(), photos, "--for", "labelme", "--out", tmp_path / "out", "--threshold", 0.6)
    rows = [row.split(",") for row in (tmp_path / "out/prelabels.csv").read_text().splitlines()[1:]]
    sure = 1 / (1 + np.exp(-3))  # the finder's score; the ring's is halved between two classes
    assert [row[0] for row in rows] == ["0001_b.png", "0002_a sure+é.png", "0003_c.png"]
    assert [float(row[3]) for row in rows] == pytest.approx([1 - sure / 2, sure, 1], abs=2e-3)
    assert json.loads((tmp_path / "out/images/0001_b.json").read_text())["shapes"] == []


@pytest.mark.parametrize(("tool", "with_library"), ROUTES)
def test_fields_keep_their_text_and_links(predict, tmp_path, monkeypatch, tool, with_library):
    corners = np.array([(2, 2, 20, 10), (2, 20.5, 20, 30), (30, 20, 50, 30)])
    texts = ['Qty <"é">', "=tea & cake", "12.50"]
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:, :25, 0] = pixels[:, 25:, 1] = 255
    Image.fromarray(pixels).save(tmp_path / "page.png")
    form = [{"box": box, "text": text} for box, text in zip(corners.tolist(), texts, strict=True)]
    (tmp_path / "page.json").write_text(json.dumps({"form": form}))
    links = Links(np.arange(3), np.ones(3, np.float32), (Pair(0, 2, 0.9),), np.array([-1, 0, 0]))
    monkeypatch.setattr(Answer, "completed", lambda *both, made=Answer.completed: replace(made(*both), links=links))
    model = outliner(field_rows={"items": list(CLASSES)}, link_kinds=("pairs", "rows"))
    predict(model, tmp_path / "page.png", "--boxes", tmp_path / "page.json", "--for", tool, "--out", tmp_path / "out")

    dataset, [record] = exported(tool, with_library, tmp_path / "out")
    np.testing.assert_allclose(record.boxes.corners, corners, atol=1e-3)
    assert list(record.boxes.texts) == texts
    assert [dataset.box_classes[label] for label in record.boxes.labels] == [CLASSES[0], *CLASSES]
    first, second, third = record.boxes.extras[ROW]
    assert first != second == third > 0
    if tool == "label-studio":
        assert record.boxes.extras[KEYS][:, 0].tolist() == [-1, -1, 1]


def test_a_model_of_words_gives_whole_fields_on_pictures_of_the_pages(predict, tmp_path):
    pdf = text_pdf(tmp_path / "bill.pdf", "Total 12.50", "Thank you")
    predict(DigitModel(), pdf, "--for", "cvat", "--out", tmp_path / "out", "--dpi", 72)
    records = exported("cvat", False, tmp_path / "out")[1]
    found = {record.image.name: record.boxes.texts for record in records}
    assert found == {"0001_bill-p2.png": (), "0002_bill-p1.png": ("12.50",)}
    rows = csv.DictReader((tmp_path / "out/prelabels.csv").read_text("utf-8-sig").splitlines())
    assert [(row["source"], row["page"]) for row in rows] == [("../bill.pdf", "2"), ("../bill.pdf", "1")]


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("of_words", [False, True])
def test_the_next_steps_name_the_files_and_the_options_to_train_with(run, tmp_path, monkeypatch, tool, of_words):
    trained = replace(load.open_run(run), model=DigitModel() if of_words else outliner())
    monkeypatch.setattr(load, "open_run", lambda _: trained)
    pdf, out = text_pdf(tmp_path / "bill.pdf", "Total 12.50"), tmp_path / "round 2"
    result = unet_command("predict", run, pdf, "--for", tool, "--out", out, "--dpi", 72)
    _, correct, train = result.stdout.splitlines()
    assert all(path.name in correct for path in out.glob("[!.]*") if path.name != "prelabels.csv")
    option, folder, *setting = shlex.split(train.partition("adding: ")[2])
    assert option == "--data" and out.samefile(folder)
    assert setting == (["--gin-param", "Data.ocr = 'auto'"] if of_words else [])


def test_a_model_of_masks_alone_gives_its_regions(predict, photos, tmp_path):
    predict(
        ColourModel(heads=("masks",), box_classes=()), photos / "b.tif", "--for", "labelme", "--out", tmp_path / "o"
    )
    dataset, [record] = exported("labelme", False, tmp_path / "o")
    assert dataset.mask_classes == ("background", "left")
    np.testing.assert_array_equal(record.mask.render(48, 64), np.array(Image.open(photos / "b.tif"))[..., 0] > 0)


def test_prelabels_are_no_labels_until_they_are_named_and_corrections_are_never_replaced(predict, photos, tmp_path):
    out = tmp_path / "data/round2"
    predict(outliner(), photos, "--for", "label-studio", "--out", out)
    with pytest.raises(InputError, match="holds only pre-labels"):
        load_dataset(Data(str(out)), 0, unnamed="test")
    assert "--overwrite" in predict(outliner(), photos, "--for", "labelme", "--out", out, status=2)
    assert "is an input" in predict(outliner(), out / "images", "--for", "cvat", "--out", out, "--overwrite", status=2)
    predict(outliner(), photos, "--for", "labelme", "--out", out, "--overwrite")
    assert not (out / "tasks.json").exists()
    with pytest.raises(InputError, match=r"holds only predictions.*round2\.$"):
        load_dataset(Data(str(out.parent)), 0, unnamed="test")
    (out / "images/0001_b.json").write_text("{}")
    assert "was edited" in predict(outliner(), photos, "--for", "labelme", "--out", out, "--overwrite", status=2)


@needs_libraries
def test_datumaros_library_reads_plain_results(predict, photos, tmp_path):
    predict(outliner(category_ids=(0, 1)), photos, "--out", tmp_path / "out")
    found = json.loads(library("coco", tmp_path / "out")[1])
    assert {name: sorted(labels) for name, labels in found.items()} == {
        "a sure+é": list(CLASSES),
        "b": [CLASSES[0]],
        "c": [],
    }


def test_the_copy_for_tools_names_images_from_their_folder_and_has_no_category_0(predict, photos, tmp_path):
    (photos / "more").mkdir()
    (photos / "c.png").rename(photos / "more/c.png")
    predict(outliner(category_ids=(0, 4)), photos, "--out", tmp_path / "out")
    own, copy = (json.loads((tmp_path / f"out/predictions{end}.json").read_text()) for end in ("", "_for_tools"))
    assert [image["file_name"] for image in copy["images"]] == ["a sure+é.png", "b.tif", "more/c.png"]
    assert copy["info"]["image_folder"] == "../photos" and own["images"][1]["file_name"] == "../photos/b.tif"
    assert copy["categories"] == [{"id": 1, "name": CLASSES[0]}, {"id": 5, "name": CLASSES[1]}]
    assert copy["annotations"] == [each | {"category_id": each["category_id"] + 1} for each in own["annotations"]] != []


def test_pycocotools_scores_the_results_of_evaluate_as_it_does(run, predict, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for shift in range(3):
        painted_record(data / f"{shift}.png", (64, 64), two_boxes(shift), noise=127)
    predict(load.open_run(run).model, data, "--out", tmp_path / "found", "--no-overlays")
    found = json.loads((tmp_path / "found/predictions.json").read_text())
    assert all(each["segmentation"] == [] for each in found["annotations"])
    truth = {  # numbered unlike the model's classes and the files' order
        "images": [{"id": 90 - 7 * each["id"], "file_name": Path(each["file_name"]).name} for each in found["images"]],
        "categories": [each | {"id": 5 - each["id"]} for each in found["categories"]],
        "annotations": [
            each | {"image_id": 90 - 7 * each["image_id"], "category_id": 5 - each["category_id"]}
            for each in found["annotations"][::2]
        ],
    }
    (data / "annotations.json").write_text(json.dumps(truth))
    scores = json.loads(unet_command("evaluate", run, "--data", data, "--out", tmp_path / "report", "--json").stdout)

    coco = COCO(data / "annotations.json")
    evaluation = COCOeval(coco, coco.loadRes(str(tmp_path / "report/coco_results.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0.1 < scores["ap"] < 1
    assert [scores["ap"], scores["ap50"]] == pytest.approx(evaluation.stats[:2].tolist(), abs=1e-6)
