"""Whole sweeps, with real trials of a tiny model."""

import json
import shutil
import signal
from multiprocessing.process import BaseProcess
from types import SimpleNamespace

import pytest
import timm
import torch
from click.testing import CliRunner
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import unet
from tests.builders import CLASSIFIER_ONLY, TINY_ENCODER, as_options, tiny_params
from tests.sweep_parts import FATEFUL, read_rows
from unet.cli import main
from unet.data.demo import write_demo
from unet.errors import InputError
from unet.sweep import scheduler, search
from unet.sweep.search import run_sweep
from unet.sweep.storage import StorageError
from unet.sweep.study import Study

pytestmark = pytest.mark.usefixtures("quick_sweeps")

FATES = ["crash", "bug", "diverge", "no memory", "little memory", "none"]


def grid(space, *params):
    sweep = ["Sweep.sampler = 'grid'", "Sweep.trials_per_device = 1", f"Sweep.space = {space}"]
    return tiny_params(*sweep, *CLASSIFIER_ONLY, *params)


def test_trials_that_go_wrong_are_recorded_and_the_best_one_trains(invoices, tmp_path):
    folder = tmp_path / "sweep"
    params = grid({"fateful_loss.fate": FATES}, *FATEFUL, "Sweep.trials_per_device = 2")
    result = CliRunner().invoke(main, ["sweep", "--data", str(invoices), "--run-dir", str(folder), *as_options(params)])
    assert result.exit_code == 0, result.output
    printed = result.stdout
    rows = read_rows(folder)
    assert [row["fateful_loss.fate"] for row in rows] == FATES
    assert [row["state"] for row in rows] == [*["failed"] * 4, "recovered", "complete"]
    assert [row["rank"] for row in rows] == [*[""] * 5, "1"]
    reasons = [
        "signal 9",
        "ZeroDivisionError",
        "non-finite",
        "Out of memory with one image",
        "going on with 1 at a time",
    ]
    for row, reason in zip(rows, reasons, strict=False):
        assert reason in row["reason"] and reason in printed
    assert printed.splitlines()[1].split()[:4] == ["1", "5", "complete", f"{float(rows[5]['score']):.4f}"]
    assert "images/s" not in printed  # they ran side by side
    assert len({path.read_text() for path in folder.glob("trials/*/split.json")}) == 1
    assert Image.open(folder / "scores.png").getcolors(2) is None
    assert not (folder / ".cache").exists()

    for row in rows:
        events = EventAccumulator(str(folder / "trials" / f"000{row['trial']}" / "tensorboard")).Reload()
        (content,) = events.PluginTagToContent("hparams").values()
        assert parse_session_start_info_plugin_data(content).hparams["state"].string_value == row["state"]

    assert str(folder) not in (folder / "best.gin").read_text()
    again = unet.train(folder / "best.gin", run_dir=tmp_path / "again", log_level="ERROR")
    assert again.metrics["best"]["valid_loss"] == pytest.approx(float(rows[5]["valid_loss"]), rel=1e-4)

    with pytest.raises(InputError, match="Add --resume"):
        run_sweep([folder / "sweep.gin"], run_dir=folder)
    with pytest.raises(InputError, match="epochs was 2 and is now 3"):
        run_sweep(params=["Trainer.epochs = 3"], run_dir=folder, resume=True)
    with pytest.raises(InputError, match="no sweep in"):
        run_sweep(run_dir=tmp_path / "swep", resume=True)


def test_a_poor_trial_is_pruned_and_can_be_continued(invoices, tmp_path):
    pruning = ["Sweep.prune = True", "Sweep.prune_after_trials = 1", "Sweep.prune_from = 0.5"]
    schedule = ["Trainer.monitor = 'loss'", "Trainer.epochs = 4", "Trainer.validate_every = 1"]
    result = run_sweep([], grid({"Optimizer.learning_rate": [3e-3, 1e-9]}, *pruning, *schedule), [invoices], tmp_path)
    assert [trial.state for trial in result.trials] == ["complete", "pruned"]
    assert "images/s" in result.table
    pruned = tmp_path / "trials" / "0001"
    assert [entry["epoch"] for entry in json.loads((pruned / "metrics.json").read_text())["history"]] == [1, 2]
    continued = unet.train(run_dir=pruned, resume=True, log_level="ERROR")
    assert [entry["epoch"] for entry in continued.metrics["history"]] == [1, 2, 3, 4]
    assert not (tmp_path / ".cache").exists()  # it ran as any run does, without the sweep's cache


def test_a_hung_trial_is_ended(invoices, tmp_path):
    result = run_sweep(
        [], grid({"fateful_loss.fate": ["hang"]}, *FATEFUL, "Sweep.trial_hours = 1e-4"), [invoices], tmp_path
    )
    assert "Sweep.trial_hours" in result.trials[0].outcome.reason
    assert "No trial ran to its end" in str(result.error)


def test_a_fault_common_to_all_trials_stops_the_sweep(invoices, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_SAME_FAILURES", 2)
    params = grid({"Trainer.epochs": [1, 2, 3, 4]}, "Sweep.sampler = 'random'", "Optimizer.freeze_encoder = 99")
    result = run_sweep([], params, [invoices], tmp_path)
    assert len(result.trials) == 2
    assert "freeze_encoder is 99" in str(result.error)


def test_a_storage_outage_and_a_full_disk_lose_nothing(invoices, tmp_path, monkeypatch, log):
    finish, outages = Study.finish, [StorageError("The server is away")] * 2

    def unreliable(*arguments):
        if outages:
            raise outages.pop()
        finish(*arguments)

    monkeypatch.setattr(Study, "finish", unreliable)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        result = run_sweep([], grid({"Optimizer.name": ["sgd", "adam"]}, "Trainer.epochs = 1"), [invoices], tmp_path)
    assert log.text.count("The server is away") == 1
    assert "keep_checkpoints" in str(result.error)
    assert [trial.state for trial in result.trials] == ["complete", "interrupted"]
    assert [trial.state for trial in run_sweep(run_dir=tmp_path, resume=True).trials] == ["complete"] * 2


def test_labels_that_change_during_a_sweep_stop_it(invoices, tmp_path, monkeypatch):
    data, launch = shutil.copytree(invoices, tmp_path / "data"), search._launch

    def launch_after_an_edit(*arguments):
        coco = json.loads((data / "annotations.json").read_text())
        (data / "annotations.json").write_text(json.dumps(coco | {"annotations": coco["annotations"][1:]}))
        return launch(*arguments)

    monkeypatch.setattr(search, "_launch", launch_after_an_edit)
    result = run_sweep([], grid({"Trainer.epochs": [1, 2]}), [data], tmp_path / "sweep")
    assert "labels have changed" in str(result.error)
    assert [trial.state for trial in result.trials] == ["interrupted"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"UNet.encoder": ["test_resnet", "resnet19"]}, "resnet19"),
        ({"UNet.encoder": ["test_vit"]}, "convolutional"),
        ({"UNet.pretrained": [False, "absent.pt"]}, "no such file"),
        ({"Experiment.init_from": [None, "absent"]}, "no checkpoint at .*absent"),
        ({"Precision.master_weights": [True]}, "cannot apply"),
    ],
)
def test_what_only_torch_can_judge_is_refused_before_any_trial(invoices, tmp_path, space, message):
    with pytest.raises(InputError, match=message):
        run_sweep([], grid(space), [invoices], tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "trials.csv").write_text("mine")
    with pytest.raises(InputError, match="not a sweep's"):
        run_sweep([], grid({"Trainer.epochs": [1]}), run_dir=tmp_path, resume=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_stopped_trial_saves_without_a_signal_and_resumes_from_another_directory(invoices, tmp_path, monkeypatch):
    monkeypatch.setattr(BaseProcess, "terminate", BaseProcess.kill)  # as on Windows
    monkeypatch.setattr(scheduler, "should_prune", lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.chdir(tmp_path)
    write_demo(tmp_path / "valid", count=1, seed=5)
    torch.save(timm.create_model(TINY_ENCODER).state_dict(), "weights.pth")
    params = grid({"UNet.pretrained": ["weights.pth"]}, "Data.valid_path = 'valid'", "Trainer.validate_every = 1")
    stopped = run_sweep([], [*params, "Data.batch_size = 1", "Trainer.save_every_seconds = 999"], [invoices], "sweep")
    assert [trial.state for trial in stopped.trials] == ["interrupted"]
    assert torch.load("sweep/trials/0000/last.pt")["history"]["step"] >= 4

    monkeypatch.setattr(scheduler, "should_prune", lambda *_: False)
    monkeypatch.chdir("sweep")
    assert [trial.state for trial in run_sweep(run_dir=".", resume=True).trials] == ["complete"]
    assert repr((tmp_path / "weights.pth").as_posix()) in (tmp_path / "sweep/best.gin").read_text()
