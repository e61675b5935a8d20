"""Names that are not UTF-8, folders that are shut, and files that `predict` passes over."""

import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import dataset_writers as w
from tests.builders import as_options, tiny_params
from tests.inference_datasets import unet_command
from tests.pictures import photo
from unet.documents.pages import find_pages

pytestmark = pytest.mark.usefixtures("quick_runs")


@pytest.fixture
def shut(monkeypatch):
    """Makes a folder behave as one without permissions does, also for root."""
    folders = []

    def guarded(function):
        def call(path=".", *args, **options):
            if not isinstance(path, int) and any(os.fsdecode(path).startswith(f"{each}{os.sep}") for each in folders):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return function(path, *args, **options)

        return call

    for name in ("scandir", "stat"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    yield lambda folder: folders.append(folder)
    folders.clear()


def test_a_shut_folder_is_named_unless_it_is_lost_and_found(tmp_path, shut):
    w.write_coco(tmp_path, "abc")
    for name, status in (("lost+found", 0), ("private", 2)):
        (tmp_path / name).mkdir()
        shut(tmp_path / name)
        result = unet_command("check", tmp_path)
        assert (result.exit_code, name in result.stderr) == (status, bool(status))
    for command in (["check"], ["predict", "run", "--out", tmp_path / "out"]):
        result = unet_command(*command, tmp_path / "private" / "set")
        assert (result.exit_code, "may not be entered" in result.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep names as Unicode")
def test_latin_1_names_train_evaluate_and_predict(tmp_path):
    root, name = tmp_path / os.fsdecode(b"pi\xe8ces"), os.fsdecode(b"caf\xe9")
    for index in range(4):
        w.write_image(root / "data" / "images" / f"{name}{index}.png", photo(index))
        w.write(root / "data" / "labels" / f"{name}{index}.txt", "0 .5 .5 .3 .3\n")
    w.write(root / "data" / "classes.txt", "cat\n")
    options = as_options(tiny_params("Trainer.epochs = 1"))
    for command in (
        ["train", "--data", root / "data", "--run-dir", root / "run", *options],
        ["train", "--run-dir", root / "run", "--resume"],
        ["evaluate", root / "run", "--out", root / "report"],
        ["predict", root / "run", root / "data" / "images", "--out", root / "results"],
    ):
        result = unet_command(*command)
        assert result.exit_code == 0, result.stderr
    split = json.loads((root / "run" / "split.json").read_bytes())
    assert sorted(split["train"] + split["valid"]) == [f"images/{name}{index}.png" for index in range(4)]
    images = json.loads((root / "results" / "predictions.json").read_bytes())["images"]
    assert [(root / "results" / image["file_name"]).is_file() for image in images] == [True] * 4


@pytest.mark.parametrize("suffix", ["gif", "avif", "jp2", "ppm"])
def test_more_formats_are_predicted_on(tmp_path, suffix):
    pixels = np.full((32, 48, 3), (200, 40, 40), np.uint8)
    pixels[:, 24:] = (20, 20, 220)
    w.write_image(tmp_path / f"a.{suffix}", pixels)
    (page,) = find_pages([tmp_path])
    np.testing.assert_allclose(page.load()[:, ::47], pixels[:, ::47], atol=5)


def test_an_avif_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    w.write_image(tmp_path / "a.avif", photo(0), exif=exif)
    assert find_pages([tmp_path])[0].load().shape == (96, 64, 3)


def test_all_that_is_passed_over_is_reported(tmp_path, log):
    read = ["a.png", "data_visualizations/b.png"]
    for name in [*read, "masks/c.png", "overlays/d.png", ".old/e.png", "__MACOSX/._a.png"]:
        w.write_image(tmp_path / name)
    for name in ("IMG_1.HEIC", "notes.txt", "run/config.gin", "run/split.json"):
        w.write(tmp_path / name, "")
    assert [page.path for page in find_pages([tmp_path])] == [tmp_path / Path(name) for name in read]
    listed = sorted({message.partition(": ")[2].partition(". ")[0].rstrip(".") for message in log.messages})
    assert listed == [".old", "IMG_1.HEIC", "masks, overlays", "notes.txt", "run"]
    assert "save the photos as JPEG" in log.text
