import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import unet
from tests import dataset_writers as w
from unet.cli import main
from unet.errors import InputError


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


def test_json_counts_all_splits(tmp_path):
    w.write_coco(tmp_path / "train", "abc")
    w.write_coco(tmp_path / "test", "d")
    result = check(tmp_path, "--json", "--gin-param", "Data.masks_from_boxes = True")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert (report["format"], report["images"], report["boxes"], report["splits"]["test"]) == ("coco", 4, 8, 1)
    assert report["box_classes"] == {"cat": 4, "dög": 4}
    assert report["mask_classes"] == {"background": 4 * 620, "cat": 4 * 160, "dög": 4 * 180}
    assert report["problems"] == []


def test_faults_are_listed_with_status_2(tmp_path):
    w.write_coco(tmp_path, "abc")
    (tmp_path / "images" / "a.png").write_bytes(b"")
    result = check(tmp_path, "--json")
    (problem,) = (each for each in json.loads(result.stdout)["problems"] if each["fatal"])
    assert (result.exit_code, problem["file"]) == (2, str(tmp_path / "images" / "a.png"))
    assert "a.png" in check(tmp_path).stderr
    missing = check(tmp_path / "gone", "--json")
    assert (missing.exit_code, json.loads(missing.stdout)["images"]) == (2, 0)


@pytest.mark.parametrize(
    ("case", "param", "message"),
    [
        ("damaged", "Data.skip_bad_samples = True", "no usable images"),
        ("empty validation", "Data.workers = 0", "no label to validate on"),
        ("test only", "Data.workers = 0", "`unet evaluate RUN --data` can score"),
        ("sound", "Trainer.monitor = 'miou'", "cannot be computed"),
        ("sound", "UNet.encoder = 'resnet19'", "not a timm model"),
    ],
)
def test_the_status_is_2_where_training_would_not_start(tmp_path, case, param, message):
    data = tmp_path / "data"
    w.write_coco(data / ("test" if case == "test only" else "train"), "abc")
    if case == "empty validation":
        w.write_coco(data / "val", "d", [])
    for image in data.rglob("*.png") if case == "damaged" else ():
        image.write_bytes(b"")
    result = check(data, "--gin-param", param)
    assert (result.exit_code, message in result.stderr, "Dataset: coco" in result.stdout) == (2, True, True)
    with pytest.raises(InputError):
        unet.train((), [param, "UNet.pretrained = False"], data=data, run_dir=tmp_path / "run")


def test_prints_the_plans_without_importing_torch(tmp_path):
    w.write_coco(tmp_path, "abc")
    code = "import sys, unet.cli; unet.cli.main(standalone_mode=False); sys.exit('torch' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", code, "check", tmp_path], capture_output=True, check=True
    )
    for expected in ("Dataset: coco", "dög", "Plan on a GPU", "Plan on a CPU"):
        assert expected in result.stdout.decode()


def test_out_draws_the_samples_and_the_plots(tmp_path):
    w.write_coco(tmp_path / "set", "abc")
    result = check(tmp_path / "set", "--out", tmp_path / "out", "--gin-param", "Data.masks_from_boxes = True")
    assert result.exit_code == 0
    pictures = {file.stem: np.array(Image.open(file)) for file in (tmp_path / "out").glob("*.png")}
    assert pictures.keys() == {"contact_sheet", "box_classes", "box_sizes", "mask_classes"}
    assert all(picture.std() > 5 for picture in pictures.values())


def test_out_replaces_earlier_pictures_only_when_asked(tmp_path):
    w.write_coco(tmp_path / "set", "abc")
    out, overwrite = tmp_path / "out", ("--out", tmp_path / "out", "--overwrite")
    mine = w.write(out / "contact_sheet.png", "mine")
    assert (check(tmp_path / "set", *overwrite).exit_code, mine.read_text()) == (2, "mine")
    mine.rename(out / "mine.png")
    assert check(tmp_path / "set", "--out", out, "--gin-param", "Data.masks_from_boxes = True").exit_code == 0
    refused = check(tmp_path / "set", "--out", out)
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (2, True)
    assert check(tmp_path / "set", *overwrite).exit_code == 0
    kept = {path.stem: path.read_bytes() == b"mine" for path in out.glob("*.png")}
    assert kept == {"contact_sheet": False, "box_classes": False, "box_sizes": False, "mine": True}
