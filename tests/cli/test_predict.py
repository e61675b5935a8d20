import errno
import json
import multiprocessing
import os
import shutil
import signal
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from tests.builders import ALL_HEADS, write_checkpoint
from tests.coco_reference import coco_ap
from tests.forked import needs_fork
from tests.inference_builders import painted_record, random_model, two_boxes
from tests.inference_datasets import coco_rows, unet_command
from unet.data.dataset import load_dataset
from unet.data.readers.results import TOOLS_FILE
from unet.settings import Data
from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Preprocessing
from unet.workflows.results.coco_file import CocoWriter

SIZES = {"a": (80, 100), "b": (150, 60), "c": (64, 64), "d": (200, 70)}


def write_run(folder, **changes):
    changes = {"category_ids": (7, 3), "preprocessing": Preprocessing((32, 32), (96, 96))} | changes
    return write_checkpoint(folder, random_model(**changes), score_threshold=0.3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, size in SIZES.items():
        painted_record(tmp_path / f"photos/{name}.png", size, two_boxes(), noise=127)
    return tmp_path / "photos"


def predict(run, *arguments, out, status=0):
    result = unet_command("predict", run, *arguments, "--out", out)
    assert result.exit_code == status, result.stderr
    path = out / "predictions.json"
    return json.loads(path.read_text()) if path.exists() else None, result.stderr


def read(path):
    return np.array(Image.open(path))


def test_the_results_are_at_the_original_size_and_load_as_a_dataset(run, photos, tmp_path):
    out = tmp_path / "results"
    coco, _ = predict(run, photos, "--probabilities", out=out)
    assert coco["categories"] == [{"id": 7, "name": "plain"}, {"id": 3, "name": "total"}]
    assert min(row["score"] for row in coco["annotations"]) >= 0.3
    dataset = load_dataset(Data(str(out)), 0, unnamed="test")
    assert (dataset.mask_classes, set(dataset.box_classes)) == (("background", "left", "right"), {"plain", "total"})
    for image, record, (name, size) in zip(coco["images"], dataset.splits["test"], SIZES.items(), strict=True):
        mask, probabilities = read(out / image["mask_file"]), np.load(out / f"probabilities/{name}.npy")
        assert (out / image["file_name"]).resolve() == record.image.resolve() == photos / f"{name}.png"
        assert mask.shape == read(out / f"overlays/{name}.jpg").shape[:2] == (image["height"], image["width"]) == size
        assert (probabilities.argmax(0) == mask).mean() > 0.99
        np.testing.assert_array_equal(record.mask.render(*size), mask)
        assert len(record.boxes) == sum(row["image_id"] == image["id"] for row in coco["annotations"]) > 0

    first = coco["images"][0]
    outline = {"image_id": first["id"], "category_id": 7, "segmentation": [[0, 0, 8, 0, 8, 4, 4, 4, 4, 8, 0, 8]]}
    coco["annotations"] = [outline, *(row for row in coco["annotations"] if row["image_id"] != first["id"])]
    (out / "predictions.json").write_text(json.dumps(coco))
    corrected = load_dataset(Data(str(out), corrections="outlines"), 0, unnamed="test").splits["test"]
    assert corrected[0].mask_pixels[1:].sum() == 48
    assert [each.mask.file.path.name for each in corrected[1:]] == [f"{name}.png" for name in "bcd"]


@pytest.mark.parametrize("preprocessing", [Preprocessing((32, 32), (96, 96)), Preprocessing((64, 64), None)])
def test_scoring_the_files_independently_gives_evaluates_numbers(photos, tmp_path, preprocessing):
    run, data = write_run(tmp_path / "run", preprocessing=preprocessing), tmp_path / "corrected"
    truth, _ = predict(run, photos, "--min-area", 30, "--no-overlays", out=data)
    truth["annotations"] = truth["annotations"][::2]
    for row in truth["annotations"]:
        row["bbox"][2] *= 0.83
    (data / "predictions.json").write_text(json.dumps(truth))
    scores = json.loads(unet_command("evaluate", run, "--data", data, "--json").stdout)

    found, _ = predict(run, photos, "--threshold", 0, "--batch-size", 1, "--no-overlays", out=tmp_path / "found")
    expected = coco_ap(truth["annotations"], found["annotations"])
    true, guess = (np.hstack([read(f / f"masks/{n}.png").ravel() for n in SIZES]) for f in (data, tmp_path / "found"))
    expected["miou"] = np.mean(
        [((true == c) & (guess == c)).sum() / ((true == c) | (guess == c)).sum() for c in set(true)]
    )
    assert all(0.1 < value < 1 for value in expected.values())
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_bad_image_is_reported_and_the_rest_are_done(run, photos, tmp_path):
    (photos / "b.png").write_bytes((photos / "b.png").read_bytes()[:200])
    coco, log = predict(run, photos, out=tmp_path / "out", status=2)
    assert "b.png" in log and "1 of 4 images failed" in log
    assert [image["mask_file"] for image in coco["images"]] == ["masks/a.png", "masks/c.png", "masks/d.png"]


def test_inputs_of_one_name_keep_their_own_results(run, photos, tmp_path):
    (photos / "more").mkdir()
    (photos / "b.png").rename(photos / "more/A.png")
    (photos / "c.png").rename(photos / "a-2.png")
    Image.open(photos / "d.png").save(photos / "a.jpg")
    coco, _ = predict(run, photos, photos / "a.png", out=tmp_path / "out")
    assert len({image["mask_file"].lower() for image in coco["images"]}) == len(coco["images"]) == 5
    assert all(
        read(tmp_path / "out" / each["mask_file"]).shape == (each["height"], each["width"]) for each in coco["images"]
    )


def test_results_replace_nothing_unasked_and_are_never_inputs(run, photos):
    first, _ = predict(run, photos, out=photos)
    (photos / "masks/a.png").write_text("corrected by hand")
    assert "--overwrite" in predict(run, photos, out=photos, status=2)[1]
    for inputs in [photos / "masks"], [photos, "--boxes", photos / "predictions.json"]:
        assert "is an input" in predict(run, *inputs, "--overwrite", out=photos, status=2)[1]
    assert (photos / "masks/a.png").read_text() == "corrected by hand"
    (photos / "masks/a.png").unlink()
    assert predict(run, photos, "--overwrite", out=photos)[0] == first


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_earlier_results_stay_whole_until_the_new_ones_are(run, photos, tmp_path, monkeypatch):
    out = tmp_path / "out"
    predict(run, photos, out=out)
    before = contents(out)
    (photos / "a.png").write_text("damaged")
    assert "are kept" in predict(run, photos / "a.png", "--overwrite", out=out, status=2)[1]
    monkeypatch.setattr("unet.workflows.results.coco_file.CocoWriter.finish", interrupt)
    predict(run, photos / "b.png", "--min-area", 999, "--overwrite", out=out, status=130)
    assert contents(out) == before


@pytest.mark.parametrize("earlier", ["listed", "unlisted", "unlisted, without masks"])
def test_overwriting_removes_all_earlier_results_and_nothing_else(run, photos, tmp_path, earlier):
    out, first = tmp_path / "out", write_run(tmp_path / "boxes", mask_classes=()) if "without" in earlier else run
    Image.open(photos / "b.png").save(photos / "b.jpg")
    Image.open(photos / "c.png").save(photos / "long.tif", save_all=True, append_images=[Image.open(photos / "d.png")])
    predict(first, photos, "--probabilities", out=out)
    if earlier != "listed":  # as release 0.1 left it
        for name in (".unet-predict.json", "objects.csv", "counts.csv"):
            (out / name).unlink()
    own = dict.fromkeys(["masks/mine.png", "overlays/a-2.jpg", "probabilities/mine.npy", "fields.csv"], b"mine")
    for name in own:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(b"mine")
    predict(run, photos / "a.png", "--no-overlays", "--overwrite", out=out)
    tables = {"predictions.json", TOOLS_FILE, "objects.csv", "counts.csv", ".unet-predict.json"}
    assert contents(out).keys() - own == {"masks/a.png", "masks/classes.txt", *tables}

    shutil.copy(photos / "a.png", photos / "mine.png")
    assert "mine.png was not written" in predict(run, photos / "mine.png", "--overwrite", out=out, status=2)[1]
    assert contents(out).items() >= own.items()


@pytest.mark.parametrize("name", ["predictions.json", "masks/b.png"])
def test_overwriting_keeps_corrections(run, photos, tmp_path, name):
    out = tmp_path / "out"
    predict(run, photos, out=out)
    (out / name).write_bytes((out / name).read_bytes() + b" ")
    before = contents(out)
    assert f"{name} was edited" in predict(run, photos / "a.png", "--overwrite", out=out, status=2)[1]
    assert contents(out) == before


def test_a_folder_in_which_release_0_1_was_stopped_can_be_overwritten(run, photos, tmp_path):
    (tmp_path / "out/masks").mkdir(parents=True)
    for name in ("predictions.unfinished", "masks/a.png"):
        (tmp_path / "out" / name).touch()
    predict(run, photos / "a.png", "--overwrite", out=tmp_path / "out")
    assert read(tmp_path / "out/masks/a.png").shape == SIZES["a"]
    assert not (tmp_path / "out/predictions.unfinished").exists()


def test_a_second_command_on_the_same_folder_is_refused(run, photos, tmp_path, monkeypatch):
    out, finish, logs = tmp_path / "out", CocoWriter.finish, []

    def finish_after_a_rival(writer):
        monkeypatch.undo()
        logs.append(predict(run, photos / "b.png", "--overwrite", out=out, status=2)[1])
        finish(writer)

    monkeypatch.setattr(CocoWriter, "finish", finish_after_a_rival)
    predict(run, photos / "a.png", out=out)
    assert "Another process" in logs[0]
    assert [path.name for path in out.glob("masks/*.png")] == ["a.png"]


def test_a_datasets_own_masks_are_never_overwritten(run, photos, tmp_path):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.png").write_text("the truth")
    assert "does not hold the results" in predict(run, photos, "--overwrite", out=tmp_path, status=2)[1]
    assert (tmp_path / "masks/a.png").read_text() == "the truth"


def test_an_image_takes_the_boxes_of_its_copy_but_not_of_its_namesake(run, photos, tmp_path):
    (tmp_path / "train").mkdir()
    for name in "ab":
        shutil.copy(photos / "a.png", tmp_path / f"train/{name}.png")
    images = [{"id": name, "file_name": f"train/{name}.png"} for name in "ab"]
    (tmp_path / "boxes.json").write_text(json.dumps({"images": images}))
    coco, log = predict(run, photos, "--boxes", tmp_path / "boxes.json", out=tmp_path / "out", status=2)
    assert [image["file_name"] for image in coco["images"]] == ["../photos/a.png"]
    assert "b.png: the boxes under its name" in log


def test_given_boxes_come_back_in_order_with_text_and_probabilities(run, photos, tmp_path):
    boxes = Boxes.of([(30, 40, 50, 60), (4, 8, 24, 20), (40, 50, 70, 90)], texts=["Größe", "", "=1\n"])
    names = ["C:\\scans\\a.png", "photos/b.png", "c.png", "elsewhere/c.png"]
    annotations = [row for image in (0, 1, 2) for row in coco_rows(image, boxes) if row.pop("category_id") == 0]
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    (tmp_path / "boxes.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    coco, log = predict(
        run, photos, "--boxes", tmp_path / "boxes.json", "--batch-size", 3, out=tmp_path / "out", status=2
    )
    assert "c.png: its name alone" in log and "d.png: is not listed" in log
    for row, given in zip(coco["annotations"], annotations[:6], strict=True):
        assert (row["image_id"] - 1, row["bbox"], row["text"].strip()) == (
            given["image_id"],
            given["bbox"],
            given["text"].strip(),
        )
        assert sum(row["probabilities"].values()) == pytest.approx(1)
        assert row["probabilities"][{7: "plain", 3: "total"}[row["category_id"]]] == row["score"] >= 0.5


def test_funsd_files_give_boxes_by_their_names(run, photos, tmp_path):
    (tmp_path / "ocr").mkdir()
    shutil.move(photos / "a.png", photos / "a.v2.png")
    (tmp_path / "ocr/a.v2.json").write_text(json.dumps({"form": [{"box": [4, 8, 24, 20], "text": "Date"}]}))
    coco, _ = predict(run, photos / "a.v2.png", "--boxes", tmp_path / "ocr", out=tmp_path / "out")
    assert [(row["bbox"], row["text"]) for row in coco["annotations"]] == [([4, 8, 20, 12], "Date")]


@pytest.mark.parametrize(
    ("changes", "written", "categories"),
    [
        ({"box_classes": (), "mask_classes": ()}, {"predictions.json", TOOLS_FILE, "overlays"}, ["object"]),
        ({"box_classes": (), "finds_boxes": False}, {"predictions.json", "overlays", "masks"}, []),
    ],
)
def test_any_head_may_be_absent(photos, tmp_path, changes, written, categories):
    coco, _ = predict(write_run(tmp_path / "run", category_ids=(), **changes), photos, out=tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {"objects.csv", "counts.csv", *written}
    assert [category["name"] for category in coco["categories"]] == categories


@pytest.mark.parametrize(("name", "message"), [("missing", "does not exist"), ("empty", "holds no images")])
def test_a_wrong_input_is_refused_before_anything_is_written(run, tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    assert message in predict(run, tmp_path / name, out=tmp_path / "out", status=2)[1]
    assert not (tmp_path / "out").exists()


def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("unet.workflows.predict.plan_lanes", lambda *_: (2, True))
    monkeypatch.setattr("unet.inference.driver.overlaps", lambda _: True)


@needs_fork
@pytest.mark.parametrize("shared_bytes", [2**27, 50_000])
def test_processes_give_the_same_files_and_warnings_as_threads(photos, tmp_path, monkeypatch, shared_bytes):
    def files(out):
        log = predict(run, photos, "--min-area", 3, out=out, status=2)[1]
        assert log.count("has 16 bits") == log.count("b.png") == 1
        return contents(out)

    run = write_run(tmp_path / "run", heads=ALL_HEADS, max_detections=5)
    (photos / "b.png").write_text("damaged")
    for name in "efg":
        Image.fromarray(np.full((40, 40), 999, np.uint16)).save(photos / f"{name}.png")
    threaded = files(tmp_path / "threads")
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr("unet.inference.worker_process._LEAST_SHARED", 1)
    monkeypatch.setattr("unet.inference.worker_process._SHARED_BYTES", shared_bytes)
    assert files(tmp_path / "processes") == threaded
    assert b'"counts"' in threaded["predictions.json"]


def fill_the_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt(*_):
    raise KeyboardInterrupt


@needs_fork
@pytest.mark.parametrize(
    ("place", "fault", "status", "message"),
    [
        ("workflows.results.writers.checksum", fill_the_disk, 1, "No space left"),
        ("workflows.results.writers.checksum", lambda _: os.kill(os.getpid(), signal.SIGKILL), 1, "was killed"),
        ("inference.engine.Engine.step", interrupt, 130, ""),
        ("inference.engine.Result.on_host", Mock(side_effect=torch.OutOfMemoryError), 1, "Out of memory"),
    ],
)
def test_a_fault_leaves_no_process_and_no_file(run, photos, tmp_path, monkeypatch, place, fault, status, message):
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(f"unet.{place}", fault)
    children = set(multiprocessing.active_children())
    assert message in predict(run, photos, out=tmp_path / "out", status=status)[1]
    assert set(multiprocessing.active_children()) <= children and not (tmp_path / "out").exists()
