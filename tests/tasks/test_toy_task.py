import json

import numpy as np
import pytest
from PIL import Image

import unet
from tests.builders import tiny_params
from tests.inference_datasets import unet_command
from tests.toy_task import CoverageTask
from unet import tasks
from unet.errors import InputError

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_new_head_trains_is_scored_and_exports_by_joining_the_tuple_alone(tmp_path, invoices, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(tasks, "TASKS", (*tasks.TASKS, CoverageTask()))
    params = [
        "Trainer.monitor = 'coverage_fit'",
        "Trainer.epochs = 4",
        "Trainer.validate_every = 1",
        "Data.workers = 1",
    ]
    params = tiny_params(*params, "Criterion.box_weight = 0", "Criterion.detection_weight = 0")
    run = tmp_path / "run"
    metrics = unet.train([], params, data=invoices, run_dir=run).metrics
    best = metrics["best"]
    assert best["coverage_fit"] > metrics["history"][0]["coverage_fit"]
    assert best["score"] == pytest.approx((best["coverage_fit"] + best["foreground_miou"]) / 2)

    result = unet_command("evaluate", run, "--json", "--out", tmp_path / "report")
    assert json.loads(result.stdout)["coverage_fit"] == pytest.approx(best["coverage_fit"], abs=1e-5)
    assert "mean error in the covered share" in (tmp_path / "report/report.html").read_text("utf-8")

    assert unet_command("export", run, "--out", tmp_path / "model.onnx").exit_code == 0
    image = np.asarray(Image.open(invoices / "images/invoice_000.jpg").convert("RGB").resize((48, 64)))
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["coverage"], {"image": image})
    assert exported[0] == pytest.approx(unet.load(run).predict(image).extras["coverage"], abs=1e-4)

    monkeypatch.undo()
    with pytest.raises(InputError, match="the head 'coverage'"):
        unet.load(run)
