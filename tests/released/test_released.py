"""What users stored with a release opens in this one. make_archive.py says how the archive was made."""

import csv
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import unet
from tests.builders import tiny_params
from unet.cli import main
from unet.stored_settings import RENAMED_SETTINGS
from unet.workflows.load import open_run

pytestmark = pytest.mark.usefixtures("no_pictures", "forked_trials")

BOXES, TEXTS = [(8, 6, 36, 24), (50, 36, 84, 58)], ["total", "12.50"]
DATA = {"finished": "shapes", "stopped": "shapes", "words": "forms"}


@pytest.fixture
def unpack(tmp_path):
    """The named folders, with the data and the expected values, in another place than they were made in."""

    def unpack(*names):
        wanted = (*names, "shapes", "forms", "language", "expected.json")
        with ZipFile(Path(__file__).with_name("a2e24f6.zip")) as archive:
            archive.extractall(tmp_path, [name for name in archive.namelist() if name.startswith(wanted)])
        return json.loads((tmp_path / "expected.json").read_text())

    yield unpack
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", DATA)
def test_a_stored_model_predicts_the_same_values(tmp_path, unpack, name):
    expected = unpack(f"{name}/best.pt")["predicted"][name]
    model, unit = unet.load(tmp_path / name, device="cpu"), "words" if name == "words" else "entities"
    prediction = model.predict(tmp_path / "shapes/0.png", BOXES, TEXTS, boxes_are=unit, threshold=0, probabilities=True)
    assert model.score_threshold == pytest.approx(expected["threshold"], abs=1e-5)
    np.testing.assert_allclose(prediction.given.probabilities, expected["given"], atol=1e-4)
    if name == "words":
        assert prediction.mask is None and prediction.found is None
        return
    np.testing.assert_allclose(prediction.mask_probabilities[:, ::5, ::5], expected["mask"], atol=1e-3)
    np.testing.assert_allclose(prediction.found.scores[:5], expected["scores"], atol=1e-4)
    np.testing.assert_allclose(prediction.found.boxes.corners[:5], expected["corners"], atol=0.05)


def test_a_stored_run_scores_its_validation_split_as_it_did(tmp_path, unpack):
    unpack("finished/best.pt", "finished/metrics.json")
    result = CliRunner().invoke(main, ["evaluate", f"{tmp_path}/finished", "--data", f"{tmp_path}/shapes", "--json"])
    scores, best = json.loads(result.stdout), json.loads((tmp_path / "finished/metrics.json").read_text())["best"]
    assert (scores["split"], scores["images"]) == ("valid", 2)
    for name in ("miou", "box_accuracy", "ap", "ap50"):
        assert scores[name] == pytest.approx(best[name], abs=1e-3)


def test_a_run_that_stopped_within_an_epoch_goes_on_as_it_would_have(tmp_path, unpack):
    expected = unpack("stopped")["resumed"]
    result = unet.train(data=tmp_path / "shapes", run_dir=tmp_path / "stopped", resume=True)
    assert [entry["epoch"] for entry in result.metrics["history"]] == [1, 2, 3]
    # Rounding differs between processors, and grows with each step.
    for entry, before, tolerance in zip(result.metrics["history"], expected, (0, 2e-3, 5e-2), strict=True):
        for name in ("train_loss", "valid_loss"):
            assert entry[name] == pytest.approx(before[name], rel=tolerance)


@pytest.mark.parametrize(("name", "epochs"), [("finished", 40), ("words", 8)])
def test_a_finished_run_trains_on(tmp_path, unpack, name, epochs):
    unpack(name)
    before = json.loads((tmp_path / name / "metrics.json").read_text())
    split = json.loads((tmp_path / name / "split.json").read_text())
    params = [f"Trainer.epochs = {epochs + 1}", "Trainer.patience = 100"]
    metrics = unet.train((), params, data=tmp_path / DATA[name], run_dir=tmp_path / name, resume=True).metrics
    assert metrics["history"][:-1] == before["history"] and metrics["history"][-1]["epoch"] == epochs + 1
    assert metrics["history"][-1]["box_accuracy"] == 1
    assert json.loads((tmp_path / name / "split.json").read_text()).items() >= split.items()


@pytest.mark.parametrize("name", ["finished", "words"])
def test_fine_tuning_starts_from_a_stored_model(tmp_path, unpack, name):
    expected = unpack(f"{name}/best.pt")["predicted"][name]
    params = [f"Experiment.init_from = '{(tmp_path / name).as_posix()}'", "Data.image_size = 96", "Trainer.epochs = 1"]
    if name == "words":
        params += ["Data.ocr = 'dataset'", f"UNet.text_encoder = '{(tmp_path / 'language').as_posix()}'"]
    params = tiny_params(*params, "Optimizer.learning_rate = 1e-9", "Optimizer.freeze_encoder = True")
    result = unet.train((), params, data=tmp_path / DATA[name], run_dir=tmp_path / "tuned")
    unit = "words" if name == "words" else "entities"
    given = unet.load(result.run_dir).predict(tmp_path / "shapes/0.png", BOXES, TEXTS, boxes_are=unit).given
    np.testing.assert_allclose(given.probabilities, expected["given"], atol=0.1)


def test_a_stored_sweep_goes_on(tmp_path, unpack):
    unpack("sweep")

    def trials():
        with (tmp_path / "sweep/trials.csv").open(encoding="utf-8-sig") as file:
            return {row["trial"]: (row["state"], row["Optimizer.weight_decay"]) for row in csv.DictReader(file)}

    before = trials()
    options = ["--run-dir", f"{tmp_path}/sweep", "--data", f"{tmp_path}/shapes", "--gin-param", "Sweep.trials = 3"]
    result = CliRunner().invoke(main, ["sweep", "--resume", *options])
    assert result.exit_code == 0, result.output
    assert len(before) == 2 and trials() == before | {"2": ("complete", "0.1")}


def test_stored_settings_survive_a_renamed_a_removed_and_a_new_one(tmp_path, unpack, monkeypatch):
    unpack("finished/best.pt")
    checkpoint = torch.load(tmp_path / "finished/best.pt")
    del checkpoint["data"]["ocr_psm"], checkpoint["data"]["ocr_language"]
    checkpoint["data"] |= {"language": "deu", "long_gone": 1}
    torch.save(checkpoint, tmp_path / "finished/best.pt")
    monkeypatch.setitem(RENAMED_SETTINGS, "Data.language", "Data.ocr_language")
    data = open_run(tmp_path / "finished").data
    assert (data.ocr_language, data.ocr_psm, data.image_size) == ("deu", 11, 96)
