"""What only a GPU can show. test_step.py also has cases that run there."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner

import unet
from tests.builders import (
    ALL_HEADS,
    as_options,
    late_weight_gradients_on,
    random_batch,
    take_step,
    tiny_params,
    tiny_parts,
    tiny_spec,
    tiny_step,
)
from unet import settings
from unet.cli import main
from unet.errors import RunError
from unet.tasks.classifier.head import BoxClassifier
from unet.tasks.masks.head import MaskHead
from unet.training.guard import Guard
from unet.training.precision import plan_precision
from unet.training.step import TrainingStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = ("Experiment.device = 'cuda'", "Precision.opt_level = 'O1'")


@pytest.mark.parametrize(
    ("level", "dtype", "name", "part", "tolerance"),
    [
        ("O0", None, "sgd", 2, 2e-3),
        ("O0", None, "adamw", 2, 2e-2),
        ("O0", None, "sgd", 4, 2e-3),
        ("O1", "float16", "sgd", 2, 2e-2),
    ],
)
def test_replay_and_eager_agree_over_changing_batches_and_rates(monkeypatch, level, dtype, name, part, tolerance):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    rates = [0.5, 0.0, 1.0, 0.1, 2.0, 0.0, 1.0, 0.3]
    batches = [random_batch(4, 1 + i % 5, seed=i, bucket=8 + 8 * (i % 3 == 2), device="cuda") for i in range(8)]
    losses, moved = [], []
    for cuda_graph in (True, False):
        step = tiny_step(level, dtype, "cuda", cuda_graph=cuda_graph, name=name, learning_rate=1e-4)
        step.scale.value.clamp_(max=256)
        losses.append([])
        for index, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
            before = step.weights.masters["heads.finder.sides.weight"].clone()
            losses[-1].append(sum(take_step(step, batch, index, rate, micro_batch=part).terms.values()))
            moved.append((step.weights.masters["heads.finder.sides.weight"] - before).norm().item())
        assert step.graphed == cuda_graph
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)
    assert moved[:8] == pytest.approx(moved[8:], rel=0.1)
    assert [distance == 0 for distance in moved[:8]] == [rate == 0 for rate in rates]


def test_the_compiled_step_gives_the_plain_losses_and_gradients_even_if_the_side_stream_lags(monkeypatch):
    monkeypatch.setattr("unet.training.step.adding_weight_gradients", late_weight_gradients_on)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("torch._inductor.config.fallback_random", True)  # the same random numbers as plain code draws
    parts, results = tiny_parts("cuda", tiny_spec(encoder="resnet18", heads=ALL_HEADS)), []
    for name, module in parts.model.named_modules():
        if name.endswith("bn2"):  # their scales start at zero, and so would their blocks' gradients
            module.weight.data.fill_(0.3)
        # Rounding flips a few ReLUs, and each flip would hide a real difference of a percent.
        for place, child in module.named_children():
            if isinstance(child, torch.nn.ReLU) and "maxpool" not in name:
                setattr(module, place, torch.nn.SiLU())
    for fast in (True, False):
        precision = plan_precision(settings.Precision("O0"), parts.ranks.device)
        step = TrainingStep(replace(parts, cuda_graph=fast, compile=fast), precision)
        for seed in range(2):
            step.discard()
            step.accumulate(random_batch(8, seed=seed, device="cuda"), None, seed, 8)
        assert step.graphed == step.compiled == fast
        results.append((step.weights.terms, {name: master.grad for name, master in step.weights.masters.items()}))
    (terms, gradients), (plain_terms, plain) = results
    torch.testing.assert_close(terms, plain_terms, rtol=1e-5, atol=0)
    errors = {name: float((gradients[name] - each).norm() / (each.norm() + 1e-4)) for name, each in plain.items()}
    assert {name: error for name, error in errors.items() if error > 1e-3} == {}


def test_attention_by_blocks_replays_with_the_same_losses(monkeypatch):
    losses = []
    for pairs in (10**6, 200):
        monkeypatch.setattr("unet.tasks.classifier.attention._PAIRS_AT_ONCE", pairs)
        step, batch = tiny_step("O1", "bfloat16", "cuda"), random_batch(boxes=13, bucket=16, device="cuda")
        losses.append([take_step(step, batch, index).terms["box"] for index in range(3)])
        assert step.graphed
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_a_step_does_not_wait_for_the_gpu():
    step, batch = tiny_step("O1", "float16", "cuda"), random_batch(device="cuda")
    take_step(step, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        step.accumulate(batch, step.totals(batch), 1, 2)
        report = step.update(0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert report[:3].isfinite().all()


def test_a_loss_that_cannot_be_captured_runs_eagerly(log):
    def waits_for_the_gpu(logits, labels):
        return F.cross_entropy(logits, labels, reduction="none") * min(1, labels.sum().item())

    step = tiny_step(device="cuda", criterion=settings.Criterion(box_loss=waits_for_the_gpu))
    assert take_step(step, random_batch(device="cuda")).applied
    assert "runs eagerly" in log.text


def test_real_lack_of_memory_while_the_graph_is_in_use(invoices, tmp_path, monkeypatch):
    run, graphed = Guard.run, []

    def squeeze(guard, index, rate):
        if index == 3:
            guard.step.free_memory()  # or the graph would keep what it has
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2.2 * 2**30) / total)
        run(guard, index, rate)
        graphed.append(guard.step.graphed)

    monkeypatch.setattr(Guard, "run", squeeze)
    params = tiny_params(*ON_GPU, "Data.image_size = 1536", "Data.batch_size = 4", "Trainer.epochs = 8")
    try:
        metrics = unet.train([], params, data=invoices, run_dir=tmp_path).metrics
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert any(recovery.get("micro_batch", 4) < 4 for recovery in metrics["recoveries"])
    assert graphed == [True] * 8
    assert metrics["history"][-1]["train_loss"] < metrics["history"][0]["train_loss"]


def test_nccl_with_one_process(invoices, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=1"]
    options = as_options(tiny_params(*ON_GPU, "Data.workers = 2"))
    command = [*torchrun, "train.py", "--data", invoices, "--run-dir", tmp_path, *options]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert finished.returncode == 0, finished.stderr
    assert "x 1 processes, 2 loader workers, CUDA graph" in finished.stderr
    assert "eagerly" not in finished.stderr


def test_resuming_onto_and_off_the_gpu(invoices, tmp_path, log):
    unet.train([], tiny_params(), data=invoices, run_dir=tmp_path)
    for epochs, params in ((3, ON_GPU), (4, ON_GPU), (5, ["Experiment.device = 'cpu'"])):
        result = unet.train([], [*params, f"Trainer.epochs = {epochs}"], run_dir=tmp_path, resume=True)
        assert result.optimizer_state["state"][0]["step"] == 2 * epochs
    assert result.metrics["history"][-1]["train_loss"] < result.metrics["history"][0]["train_loss"]
    assert "eagerly" not in log.text


def test_a_safer_precision_is_captured_again(invoices, tmp_path, monkeypatch, log):
    forward = MaskHead.forward

    def overflowing(head, features, prompt):
        logits = forward(head, features)
        return logits * torch.inf if logits.dtype == torch.float16 else logits

    monkeypatch.setattr(MaskHead, "forward", overflowing)
    params = tiny_params(*ON_GPU, "Precision.dtype = 'float16'")
    metrics = unet.train([], params, data=invoices, run_dir=tmp_path).metrics
    assert ([recovery["kind"] for recovery in metrics["recoveries"]], metrics["skipped_steps"]) == (["precision"], 2)
    assert "eagerly" not in log.text


def test_replay_shows_the_error_on_the_gpu(invoices, tmp_path, monkeypatch):
    monkeypatch.setattr(
        BoxClassifier, "forward", lambda head, features, queries: queries.tokens @ queries.tokens.double().mT
    )
    with pytest.raises(RunError, match="unet replay"):
        unet.train([], tiny_params(*ON_GPU), data=invoices, run_dir=tmp_path)
    outcome = CliRunner().invoke(main, ["replay", str(tmp_path), "--device", "cuda"])
    assert "Step 1 on cuda" in outcome.output
    assert "double" in str(outcome.exception).lower()


def test_doctor_passes_on_the_gpu():
    outcome = CliRunner().invoke(main, ["doctor"])
    assert outcome.exit_code == 0, outcome.output
    assert "CUDA graph" in outcome.output
