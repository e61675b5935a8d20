"""Each benchmark, on tiny inputs. The commands that they would start run in this process."""

import json
import threading
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from scripts.benchmarks import (
    commands,
    data,
    fields,
    kill_and_resume,
    large_inputs,
    loader,
    pdf,
    predict,
    quality,
    step,
    sweep,
    trial,
)
from scripts.generators import scans
from scripts.generators.workloads import WORKLOADS, Workload
from scripts.peers import faster_rcnn, mask_rcnn, models
from tests.builders import TINY_ENCODER, as_options, tiny_params, write_checkpoint
from tests.document_builders import DigitModel, needs_tesseract
from tests.forked import needs_fork
from tests.inference_builders import random_model
from tests.scripts.tiny_detr import tiny_detr
from unet.cli import main
from unet.data.dataset import load_dataset
from unet.data.demo import write_demo
from unet.inference.predictor import Predictor
from unet.settings import Data

pytestmark = pytest.mark.usefixtures("quick_runs", "forked_trials")

TINY = Workload(2, (64, 64), 3, (30, 20), TINY_ENCODER)
CPU = torch.device("cpu")


def output_of(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def in_process(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "run_unet", lambda *args, quiet=False: commands.Finished(1, output_of(main, *args)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def small_detector(monkeypatch):
    """Faster R-CNN would pool a thousand proposals an image."""
    few = {"rpn_post_nms_top_n_train": 4, "rpn_post_nms_top_n_test": 4, "box_batch_size_per_image": 4}
    build = models.build_faster_rcnn
    for module in (predict, faster_rcnn, mask_rcnn):
        monkeypatch.setattr(module, "build_faster_rcnn", lambda *args, **options: build(*args, **options | few))


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.setattr(step, "ROUNDS", 1)
    monkeypatch.setattr(step, "gc", type("NoCollector", (), {"collect": lambda: 0}))
    monkeypatch.setattr("scripts.peers.loader.usable_cpus", lambda: 1)
    monkeypatch.setattr("scripts.benchmarks.contenders.plan_workers", lambda device: 0)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)

    def measure(contender, workload, steps=1, path=None):
        monkeypatch.setitem(WORKLOADS, "tiny", workload)
        return step.measure(contender, "tiny", CPU, steps, threading.Barrier(1), nullcontext(), path)

    return measure


@pytest.mark.parametrize(
    ("contender", "variants"), [("usual", 2), ("tuned", 1), ("ours-graph-no-finder", 1), ("guard", 5)]
)
def test_step(contender, variants, measure, capsys):
    pytest.importorskip("segmentation_models_pytorch")
    encoder = f"tu-{TINY_ENCODER}" if contender in ("usual", "tuned") else TINY_ENCODER

    rows = measure(contender, replace(TINY, encoder=encoder))
    step.print_table(rows)

    assert len(rows) == variants and all(row["images_per_second"] > 0 for row in rows)
    assert capsys.readouterr().out.count(f"tiny            {contender}") == variants


def test_step_times_every_head_and_appends_its_figures(measure, tmp_path):
    workload = replace(TINY, has_text=False, heads=(*TINY.heads, "instances", "links"), mirrored=True)
    path = tmp_path / "steps.json"

    measure("ours-plain", workload, 0, path)
    measure("ours-graph", workload, 1, path)

    rows = list(map(json.loads, path.read_text().splitlines()))
    assert [(row["contender"], "ready_seconds" in row, "images_per_second" in row) for row in rows] == [
        ("ours-plain", True, False),
        ("ours-graph", True, True),
        ("ours-graph from files", False, True),
    ]
    targets = workload.batch(CPU, 8).targets
    assert targets["outlined"].sum() == (targets["links"][..., 0] > 0).sum() == 6


def test_loader(monkeypatch):
    monkeypatch.setitem(loader.CASES, "photos", (TINY, 4, Data(image_size=64, batch_size=2)))
    output = output_of(loader.main, "--workload", "photos", "--workers", 0, "--seconds", 0.01)
    assert output.count("images/s") == loader.ROUNDS


def test_data():
    assert output_of(data.main, "--images", 6).splitlines()[1].split()[:3] == ["generated", "6", "60"]


@pytest.fixture
def quality_of(invoices, tmp_path, monkeypatch):
    """Gives the output, and each trial's figures by its file's name."""
    monkeypatch.setattr(quality, "run_trial", lambda arguments: output_of(trial.main, *arguments) is not None)
    write_demo(tmp_path / "test", count=1, seed=7)
    params = tiny_params("Trainer.epochs = 1", "Data.batch_size = 4", f"Data.test_path = '{tmp_path / 'test'}'")

    def run(*options):
        runs = tmp_path / "runs"
        output = output_of(quality.main, "--data", invoices, "--run-dir", runs, *as_options(params), *options)
        return output, {path.stem: json.loads(path.read_bytes()) for path in runs.glob("*.json")}

    return run


def test_quality_gives_the_mean_of_seeds_on_one_split(quality_of, tmp_path):
    output, runs = quality_of("--trainer=ours", "--seeds=2")

    first, second = (run["test"]["miou"] for run in runs.values())
    assert first != second
    (row,) = (line.split() for line in output.splitlines() if line.split()[:1] == ["miou"])
    assert list(map(float, row[1:3])) == pytest.approx([(first + second) / 2, abs(first - second) / 2**0.5], abs=1e-3)
    assert len({(tmp_path / "runs" / name / "split.json").read_text() for name in runs}) == 1


def test_a_peer_gets_the_rate_that_validates_best(quality_of):
    pytest.importorskip("segmentation_models_pytorch")

    _, runs = quality_of("--trainer=u-net", "--learning-rate=1e-9", "--learning-rate=0.1")

    final = runs.pop("u-net-seed-42")
    assert len({run["valid"]["score"] for run in runs.values()}) == 2
    assert not any("test" in run for run in runs.values())
    assert final["learning_rate"] == max(runs.values(), key=lambda run: run["valid"]["score"])["learning_rate"]
    assert {"miou", "box_accuracy"} <= final["test"].keys()


@pytest.mark.parametrize("peer", ["faster-rcnn", "mask-rcnn", "detr"])
def test_the_detectors_are_scored(peer, quality_of, small_detector, monkeypatch):
    monkeypatch.setattr("scripts.peers.detr.load_detr", tiny_detr)
    (run,) = quality_of(f"--trainer={peer}", "--learning-rate=1e-4")[1].values()
    assert run["steps"] == 1 and "ap" in run["test"] and "miou" not in run["test"]


def test_predict(invoices, tmp_path, small_detector):
    pytest.importorskip("segmentation_models_pytorch")
    run = write_checkpoint(tmp_path / "run", random_model())
    output = output_of(predict.main, run, invoices / "images", "--count", 2, "--size", 64, "--device", "cpu", "--peers")
    assert output.count("images/s") == 5 and "the median of 2" in output and "times as fast as the peers" in output


def test_large_inputs(invoices, tmp_path):
    run = write_checkpoint(tmp_path / "run", random_model(), score_threshold=0.99)
    words = write_checkpoint(tmp_path / "words", random_model(text_unit="words"), score_threshold=0.99)
    sizes = "--side", 100, "--objects", 3, "--pages", 1, "--images", 2
    output = output_of(large_inputs.main, run, min((invoices / "images").iterdir()), "--words", words, *sizes)
    assert output.count("once loaded") == output.count("from Python") == 5 and " 3 boxes" in output


@needs_tesseract
def test_fields():
    output = output_of(
        fields.main, "--scans", 2, "--pdfs", 1, "--scan-dpi", 90, "--dpi", 60, *as_options(tiny_params())
    )
    assert output.count("every field right in 0 of 1") == 2


@needs_tesseract
def test_pdf(monkeypatch):
    monkeypatch.setattr("unet.workflows.load.load", lambda run, device: Predictor(DigitModel(), 0.5, CPU))
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    output = output_of(pdf.main, "run", "--pages", 1, "--dpi", 40)
    assert "Pages 1 to 1: at most" in output and "Tesseract" in output


@needs_fork
def test_sweep(invoices):
    params = tiny_params("Trainer.epochs = 1")
    output = output_of(sweep.main, "--data", invoices, "--trials", 1, "--epochs", 1, *as_options(params))
    alone, swept = output.split("score ")[1].split(" in the sweep")[0].split(" (")
    assert alone == swept


def test_kill_and_resume_compares_every_set_of_weights(invoices, tmp_path):
    arguments = kill_and_resume.arguments(tmp_path / "run", epochs=1, workers=0)
    output_of(main, *arguments, "--data", invoices, *as_options(tiny_params("Trainer.epochs = 1")))
    assert ["encoder.body.conv1.0.weight" in each for each in kill_and_resume.weights(tmp_path / "run")] == [True] * 3


def test_scans_are_16_bit_with_a_defect_each(tmp_path):
    output_of(scans.main, tmp_path / "scans", "--count", 2, "--size", 192)
    splits = load_dataset(Data(path=str(tmp_path / "scans")), 0, ["train", "valid"]).splits
    assert [(record.bits, record.mask_pixels[1] > 0) for part in splits.values() for record in part] == [(16, True)] * 2
