"""Faults injected into whole runs."""

import errno
import json
import os
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

import unet
from tests.builders import tiny_params
from unet.cli import main
from unet.errors import RunError
from unet.evaluation.evaluator import Evaluator
from unet.model.network import JointUNet
from unet.training.step import TrainingStep
from unet.training.weights import Weights

pytestmark = pytest.mark.usefixtures("quick_runs", "quick_halves")

FP16 = ("Precision.opt_level = 'O2'", "Precision.dtype = 'float16'")


@pytest.fixture
def train(tmp_path, invoices):
    return lambda *params: unet.train([], tiny_params(*params), data=invoices, run_dir=tmp_path)


@pytest.fixture
def now(monkeypatch):
    """The step under way, counted from 1."""
    state, seeded_parts = {"step": 0}, TrainingStep.seeded_parts

    def noting(self, batch, step, micro_batch):
        state["step"] = step + 1
        return seeded_parts(self, batch, step, micro_batch)

    monkeypatch.setattr(TrainingStep, "seeded_parts", noting)
    return state


def tamper(monkeypatch, change):
    """Passes one layer's output through `change`, in every model that trains."""
    build = Weights.__init__

    def building(self, *arguments):
        build(self, *arguments)
        self.model.decoder.context.enter[0].register_forward_hook(lambda module, inputs, output: change(output))

    monkeypatch.setattr(Weights, "__init__", building)


def nan_in_last_row(output):
    return torch.cat([output[:-1], output[-1:] * torch.nan])


def stored(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_forward_fault_that_fp32_cures_lowers_the_precision_for_good(train, monkeypatch, tmp_path, log):
    tamper(monkeypatch, lambda output: nan_in_last_row(output) if output.dtype == torch.float16 else output)
    metrics = train(*FP16).metrics
    (recovery,) = metrics["recoveries"]
    assert "first in layer decoder.context.enter.0; loss terms: segmentation, detection, box" in recovery["cause"]
    assert recovery["cause"].count("invoice_") == 1
    assert metrics["precision"] in ("O1 bfloat16", "O0 float32")
    assert f"going on at {metrics['precision']}" in log.text
    assert (metrics["skipped_steps"], metrics["best"]["epoch"]) == (2, 2)
    resumed = unet.train([], "Trainer.epochs = 3", run_dir=tmp_path, resume=True).metrics
    assert (resumed["recoveries"], resumed["skipped_steps"]) == ([recovery], 2)


def test_a_setting_makes_a_recovery_an_error(train, monkeypatch):
    tamper(monkeypatch, lambda output: output * torch.nan if output.dtype == torch.float16 else output)
    with pytest.raises(RunError, match=r"Trainer\.recover is False.*Precision\.opt_level"):
        train(*FP16, "Trainer.recover = False")


def test_an_incurable_fault_stops_the_run_and_spares_the_checkpoints(train, monkeypatch, now, tmp_path):
    tamper(monkeypatch, lambda output: nan_in_last_row(output) if now["step"] > 2 else output)
    with pytest.raises(RunError, match=r"(?s)Step 3 .*context\.enter\.0.*invoice_.*not cure.*learning_rate"):
        train(*FP16, "Precision.loss_scale = 8", "Trainer.epochs = 50", "Trainer.save_every_seconds = 0")
    last = torch.load(tmp_path / "last.pt")
    assert last["history"]["step"] == 2
    assert all(tensor.isfinite().all() for tensor in [*last["model"].values(), *last["training"]["weights"].values()])
    outcome = CliRunner().invoke(main, ["replay", str(tmp_path)])
    assert (outcome.exit_code, "first in layer decoder.context.enter.0" in outcome.output) == (1, True)


def test_a_passing_fault_costs_one_step(train, monkeypatch, now, log):
    faults = [torch.nan]
    tamper(monkeypatch, lambda output: output * faults.pop() if now["step"] == 2 and faults else output)
    metrics = train().metrics
    assert (metrics["skipped_steps"], metrics["recoveries"], len(metrics["history"])) == (1, [], 2)
    assert "not when run again" in log.text


def test_gradients_that_stay_non_finite_stop_the_run(train, monkeypatch, tmp_path, log):
    monkeypatch.setattr("unet.training.guard.MAX_SKIPS", 4)
    tamper(monkeypatch, lambda output: output + (output * 0).sqrt())
    with pytest.raises(RunError, match="4 of the last 4 steps had non-finite gradients"):
        train("Trainer.epochs = 50")
    assert not (tmp_path / "best.pt").exists()
    assert "Step 1 was skipped: its loss is finite, but its gradients are not" in log.text
    assert "2 of 2 steps skipped" in log.text
    with pytest.warns(UserWarning, match=r"(?s)Error detected in.*sqrt\(\)"):
        assert "returned nan" in str(CliRunner().invoke(main, ["replay", str(tmp_path)]).exception)


def test_a_non_finite_validation_counts_for_nothing(train, monkeypatch):
    summarise, finite = Evaluator.summarise, [False, True, False, True]
    monkeypatch.setattr(Evaluator, "summarise", lambda *both: replace(summarise(*both), finite=finite.pop(0)))
    metrics = train("Trainer.epochs = 4", "Trainer.validate_every = 1", "Trainer.patience = 1").metrics
    assert [entry["epoch"] for entry in metrics["history"]] == [2, 4]


def test_out_of_memory_halves_the_batch_and_leaves_no_trace(tmp_path, invoices, monkeypatch):
    def run(name, *params):
        return unet.train([], tiny_params(*params), data=invoices, run_dir=tmp_path / name)

    expected = run("accumulated", "Optimizer.accumulate = 2")
    losses = TrainingStep.losses

    def short_of_memory(self, batch, totals=None, fast=False):
        terms = losses(self, batch, totals, fast)  # after the forward pass has moved the BatchNorm statistics
        if len(batch.images) > 2 and torch.is_grad_enabled():
            raise torch.OutOfMemoryError("CUDA out of memory")
        return terms

    monkeypatch.setattr(TrainingStep, "losses", short_of_memory)
    result = run("recovered", "Data.batch_size = 4")
    assert [(r["kind"], r["micro_batch"]) for r in stored(result.run_dir)["recoveries"]] == [("out_of_memory", 2)]
    torch.testing.assert_close(result.model_state, expected.model_state, rtol=0, atol=0)


def test_out_of_memory_in_a_later_validation(train, monkeypatch, now):
    measure = Evaluator.measure

    def short_of_memory(self, model, batch_size, *more):
        if batch_size > 1 and now["step"] > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return measure(self, model, batch_size, *more)

    monkeypatch.setattr(Evaluator, "measure", short_of_memory)
    metrics = train().metrics
    assert ([r["validation_batch"] for r in metrics["recoveries"]], len(metrics["history"])) == ([1], 2)


def test_an_image_that_does_not_fit_names_the_setting(train, monkeypatch):
    monkeypatch.setattr(JointUNet, "features", lambda *_: torch.empty(2**50))
    with pytest.raises(RunError, match=r"one image.*Data\.image_size"):
        train()


def test_a_crash_keeps_its_batch_and_replay_shows_the_error(train, monkeypatch, now, tmp_path):
    tamper(monkeypatch, lambda output: output @ output.double() if now["step"] == 3 else output)
    with pytest.raises(RunError, match=r"(?s)Step 3 failed on (.*?): RuntimeError.*unet replay") as raised:
        train()
    outcome = CliRunner().invoke(main, ["replay", str(tmp_path)])
    assert "Double" in str(outcome.exception) or "double" in str(outcome.exception)
    assert str(raised.value).split("failed on ")[1].split(":")[0] in outcome.output


def test_a_full_disk_damages_nothing(train, monkeypatch, now, tmp_path):
    def fsync(descriptor):
        if now["step"] > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(RunError, match=r"Cannot write.*No space left"):
        train("Trainer.save_every_seconds = 0")
    assert torch.load(tmp_path / "last.pt")["history"]["step"] == 2
    assert torch.load(tmp_path / "best.pt")["metrics"] == stored(tmp_path)["best"]
    assert not list(tmp_path.glob("*.partial"))
