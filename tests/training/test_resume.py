import json
import shutil
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import unet
from tests.builders import as_options, tiny_params
from tests.forked import forked, needs_fork, wait_for
from unet.errors import InputError, StoppedError
from unet.training.guard import Guard
from unet.training.resume import resumed_config
from unet.training.run_folder import RunFolder
from unet.workflows.train import run_experiment

pytestmark = pytest.mark.usefixtures("quick_runs")

PARAMS = tiny_params("Trainer.epochs = 3", "Precision.loss_scale = 'dynamic'", "Trainer.save_every_seconds = 0")


def assert_same_run(first, second):
    for name, keys in (("last.pt", ("model", "history")), ("best.pt", ("model", "metrics"))):
        ours, theirs = torch.load(first / name), torch.load(second / name)
        torch.testing.assert_close([ours[key] for key in keys], [theirs[key] for key in keys], rtol=0, atol=0)
        if name == "last.pt":
            torch.testing.assert_close(ours["training"]["weights"], theirs["training"]["weights"], rtol=0, atol=0)
            assert ours["training"]["loss_scale"] == theirs["training"]["loss_scale"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, invoices):
    return unet.train([], PARAMS, data=invoices, run_dir=tmp_path_factory.mktemp("unbroken"), resume=True).run_dir


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


def test_signals_stop_at_a_step_boundary_and_resume_exactly(unbroken, invoices, tmp_path, monkeypatch):
    run, signals = Guard.run, {2: signal.SIGINT, 3: signal.SIGTERM}  # within an epoch, and on its last step

    def signalled(guard, index, rate):
        if index in signals:
            signal.raise_signal(signals[index])
        run(guard, index, rate)

    monkeypatch.setattr(Guard, "run", signalled)
    for index, number in signals.items():
        with pytest.raises(StoppedError, match=f"{number.name} after step {index + 1}.*--resume") as stopped:
            unet.train([], PARAMS, data=invoices, run_dir=tmp_path, resume=True)
        assert stopped.value.exit_status == 128 + number
    unet.train(run_dir=tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


@needs_fork
def test_a_killed_run_resumes_exactly_with_other_workers(unbroken, invoices, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    options = ["--data", invoices, "--run-dir", run, *as_options([*PARAMS, "Data.workers = 2"])]
    with forked("train.py", *options, log=log) as process:
        wait_for(lambda: "Epoch 2/3" in log.read_text(), process, log)
    assert torch.load(run / "last.pt")["history"]["step"] < 6
    unet.train([], "Data.workers = 0", run_dir=run, resume=True)
    assert_same_run(run, unbroken)


def test_more_epochs_at_another_opt_level(copy, quick_halves):
    params = ["Trainer.epochs = 4", "Precision.opt_level = 'O2'", "Precision.dtype = 'bfloat16'"]
    result = unet.train("config/config.gin", params, run_dir=copy, resume=True)
    assert [entry["epoch"] for entry in result.metrics["history"]] == [1, 2, 3, 4]
    assert (result.metrics["precision"], result.optimizer_state["state"][0]["step"]) == ("O2 bfloat16", 8)


@pytest.mark.parametrize(
    "change",
    [
        "UNet.output_stride = 2",
        "Optimizer.name = 'sgd'",
        "Data.image_size = 96",
        "Criterion.box_weight = 0",
        "Optimizer.freeze_encoder = 0",
    ],
)
def test_a_changed_model_is_refused_by_name(unbroken, change):
    config = (unbroken / "config.gin").read_text()
    with pytest.raises(InputError, match=change.split()[0]):
        unet.train([], change, run_dir=unbroken, resume=True)
    assert (unbroken / "config.gin").read_text() == config


def test_data_may_move_but_not_change(copy, invoices, tmp_path):
    moved = shutil.copytree(invoices, tmp_path / "moved")
    assert unet.train(data=moved, run_dir=copy, resume=True).metrics["steps"] == 6
    coco = json.loads((moved / "annotations.json").read_text())
    coco["annotations"][0]["bbox"][0] += 2
    (moved / "annotations.json").write_text(json.dumps(coco))
    with pytest.raises(InputError, match=r"has changes in \S*invoice_000"):
        unet.train(run_dir=copy, resume=True)


def test_a_parameter_undoes_a_setting_but_a_files_default_does_not(copy, tmp_path, log):
    (tmp_path / "mine.gin").write_text("Precision.opt_level = 'O1'\nOptimizer.clip_norm = %clip\nTrainer.epochs = None")
    params = ["clip = 5", "Precision.loss_scale = None"]
    config = resumed_config(RunFolder(copy), [tmp_path / "mine.gin"], params, None)
    assert (config.precision.opt_level, config.trainer.epochs) == ("O0", 3)
    assert (config.optimizer.clip_norm, config.precision.loss_scale) == (5, None)
    assert "Keeping the run's Precision.opt_level = 'O0'" in log.text


def test_without_a_checkpoint_all_is_planned_anew(copy, invoices):
    (copy / "last.pt").unlink()
    assert resumed_config(RunFolder(copy), [], ["Optimizer.name = 'sgd'"], invoices).optimizer.learning_rate is None
    assert resumed_config(RunFolder(copy), ["config/config.gin"], [], None).data.path == invoices.as_posix()


def test_a_finished_run_keeps_its_figures_and_its_length(copy):
    before = (copy / "metrics.json").read_text()
    unet.train(run_dir=copy, resume=True)
    assert (copy / "metrics.json").read_text() == before
    with pytest.raises(InputError, match="has reached epoch 3"):
        unet.train([], "Trainer.epochs = 2", run_dir=copy, resume=True)


def test_a_closed_console_does_not_end_the_run(copy, monkeypatch):
    def write(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr("tqdm.tqdm.write", write)
    assert unet.train([], "Trainer.epochs = 4", run_dir=copy, resume=True).metrics["steps"] == 8


@pytest.mark.parametrize("content", ["", '{"best": ', "[]"])
def test_a_damaged_metrics_file_is_written_again(copy, content):
    before = json.loads((copy / "metrics.json").read_text())
    (copy / "metrics.json").write_text(content)
    unet.train(run_dir=copy, resume=True)
    after = json.loads((copy / "metrics.json").read_text())
    assert (after["history"], after["best"]) == (before["history"], before["best"])


@pytest.mark.parametrize(("source", "target"), [("best.pt", "last.pt"), ("last.pt", "best.pt")])
def test_one_checkpoint_copied_over_the_other_is_refused(copy, source, target):
    shutil.copy(copy / source, copy / target)
    with pytest.raises(InputError, match=rf"{target} holds no .*Experiment\.init_from"):
        unet.train(run_dir=copy, resume=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("stopped", [False, True])
def test_the_cache_is_unmapped_before_it_is_deleted(copy, monkeypatch, stopped):
    unlink = Path.unlink

    def as_on_windows(path, **options):
        if str(path) in Path("/proc/self/maps").read_text():
            raise PermissionError
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    config = resumed_config(RunFolder(copy), [], [f"Trainer.epochs = {5 if stopped else 4}"], None)
    with pytest.raises(StoppedError) if stopped else nullcontext():
        run_experiment(config, copy, True, lambda entry: stopped and signal.raise_signal(signal.SIGINT))
    assert not (copy / ".cache").exists()
