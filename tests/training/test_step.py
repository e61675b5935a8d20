import itertools
import math

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.builders import ALL_HEADS, random_batch, take_step, tiny_parts, tiny_step
from unet import settings
from unet.errors import InputError
from unet.model.criterion import loss_terms
from unet.training import precision
from unet.training.diagnosis import precision_report
from unet.training.optimizers import rate_factor
from unet.training.precision import LossScale, plan_precision

pytestmark = pytest.mark.usefixtures("narrow_model", "quick_halves")

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
LEVELS = [("O0", None), *itertools.product(("O1", "O2", "O3"), ("bfloat16", "float16"))]
OPTIMIZERS = ["adamw", "adam", "sgd"]


def everything(step):
    """All that a bad step must leave alone, as one vector."""
    state = step.state_dict()
    tensors = [state["weights"], state["optimizer"]["state"], step.average_state(), step.weights.model.state_dict()]
    return torch.cat([tensor.cpu().flatten().float() for tensor in tree_leaves([tensors, step.updates])])


def spoil_forward(step):
    layer = step.weights.model.decoder.context.enter[0]
    poison = torch.zeros((), device=step.device)
    layer.register_forward_hook(lambda module, inputs, output: output + poison.to(output.dtype))
    return poison


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch_size", [1, 2, 9])
@pytest.mark.parametrize(("level", "dtype"), LEVELS)
def test_every_level_trains_at_every_batch_size(level, dtype, batch_size, device):
    step, batch = tiny_step(level, dtype, device), random_batch(batch_size, device=device)
    step.scale.value.clamp_(max=256)
    reports = [take_step(step, batch) for _ in range(2 if device == "cpu" else 20)]
    assert all(report.applied for report in reports)
    assert sum(reports[-1].terms.values()) < sum(reports[0].terms.values())
    assert step.graphed == (device == "cuda")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("level", "dtype"), [("O0", None), ("O1", "float16"), ("O2", "bfloat16"), ("O3", "float16")])
def test_a_bad_step_changes_nothing_even_the_first(level, dtype, name, device):
    step, batch = tiny_step(level, dtype, device, name=name), random_batch(1, device=device)
    step.scale.value.clamp_(max=256)
    poison = spoil_forward(step)
    for _ in range(2):
        before, scale = everything(step), step.scale.value.item()
        poison.fill_(math.inf)
        report = take_step(step, batch)
        assert not report.applied
        assert not report.forward_finite
        assert torch.equal(everything(step), before)
        assert step.scale.value == scale
        poison.zero_()
        assert take_step(step, batch).applied
        assert everything(step).isfinite().all()
    assert step.updates == 2


def test_overflow_halves_the_scale_and_changes_nothing_else():
    step = tiny_step("O2", "float16")
    step.scale.value.fill_(2**24)
    before = everything(step)
    report = take_step(step, random_batch(1))
    assert (report.forward_finite, report.applied, step.scale.value.item()) == (True, False, 2**23)
    assert torch.equal(everything(step), before)


def test_the_scale_keeps_between_its_floor_and_ceiling(monkeypatch):
    monkeypatch.setattr(precision, "GROWTH_INTERVAL", 2)
    yes, no = torch.tensor(True), torch.tensor(False)
    dynamic, static = LossScale("dynamic", CPU), LossScale(128.0, CPU)
    for outcome, expected in (((no, yes), 1), ((yes, no), 2**24)):
        for scale in [dynamic, static] * 200:
            scale.update(*outcome)
        assert (dynamic.value.item(), static.value.item()) == (expected, 128)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_match_a_plain_torch_loop(name):
    options = {"name": name, "clip_norm": 2.0, "encoder_learning_rate": 3e-4}
    step, parts = tiny_step(precision={"loss_scale": 8.0}, **options), tiny_parts(**options)
    model = parts.model.train()
    groups = [
        {"params": [p], "lr": 3e-4 if key.startswith("encoder") else 1e-3, "weight_decay": 0.01 * (p.ndim > 1)}
        for key, p in model.named_parameters()
    ]
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}[name]
    optimizer = kind(groups, **({"momentum": 0.9} if name == "sgd" else {"betas": (0.9, 0.99)}))
    for index in range(2):
        _, batch = next(step.seeded_parts(random_batch(seed=index), index, 2))
        optimizer.zero_grad()
        outputs = model(batch)
        losses = loss_terms(parts.criterion.sums(outputs.heads, batch), parts.criterion.totals(batch))
        losses.sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        report = take_step(step, batch, index)
        assert [*report.terms.values(), report.gradient_norm] == pytest.approx(
            [*losses.tolist(), norm.item()], rel=1e-2
        )
    start = tiny_parts().model.state_dict()
    ours, theirs = (
        torch.cat([(state[key] - start[key]).flatten() for key in step.weights.parameters])
        for state in (step.weights.named_values, model.state_dict())
    )
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


def test_the_average_follows_weights_and_statistics():
    step = tiny_step()
    expected = step.average_state()
    for index, share in enumerate([0.9, 9 / 11]):
        take_step(step, random_batch(), index)
        for name, value in step.weights.named_values.items():
            expected[name] = (1 - share) * expected[name] + share * value
    torch.testing.assert_close(step.average_state(), expected)


def test_micro_batches_give_the_whole_batchs_gradient():
    gradients = []
    for micro_batch in (3, 2):
        step, batch = tiny_step(), random_batch(3)
        batch.labels[2, 1:] = -1
        step.weights.model.eval()  # batch statistics and dropout would differ by design
        step.accumulate(batch, step.totals(batch), 0, micro_batch)
        gradients.append(step.weights.gradients)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("level", "overrides", "weights"),
    [
        ("O1", {}, "weights float32, BatchNorm float32, master weights none"),
        ("O2", {}, "weights float16, BatchNorm float32, master weights float32"),
        ("O3", {}, "weights float16, BatchNorm float16, master weights none"),
        ("O2", {"master_weights": False}, "weights float16, BatchNorm float32, master weights none"),
        ("O3", {"keep_batchnorm_fp32": True}, "weights float16, BatchNorm float32, master weights none"),
    ],
)
def test_observed_dtypes_are_apexs(level, overrides, weights):
    report = "\n".join(precision_report(tiny_step(level, "float16", precision=overrides), random_batch(1), 1))
    assert weights in report
    (activations,) = (line.partition(": ")[2] for line in report.splitlines() if "activations" in line)
    assert set(activations.split(", ")) == {f"{part} float16" for part in ("encoder", "decoder", *ALL_HEADS)}
    assert "pooling inputs float32, loss float32" in report
    assert ("static 1" if level == "O3" else "dynamic") in report


@pytest.mark.parametrize(("level", "keeps_small_updates"), [("O2", True), ("O3", False)])
def test_only_master_weights_remember_what_rounding_loses(level, keeps_small_updates):
    step = tiny_step(level, "bfloat16")
    take_step(step, random_batch(1))
    stored = step.state_dict()
    value = stored["weights"]["heads.finder.sides.weight"]
    assert torch.equal(value, value.bfloat16().float()) != keeps_small_updates
    assert {tensor.dtype for tensor in tree_leaves(stored["optimizer"]["state"])} == {torch.float32}
    assert step.weights.averaged.dtype == torch.float32


def test_a_users_optimizer_skips_bad_steps_too():
    step, batch = tiny_step(factory=torch.optim.RMSprop), random_batch()
    poison, before = spoil_forward(step), step.weights.values.clone()
    poison.fill_(math.nan)
    take_step(step, batch)
    assert torch.equal(step.weights.values, before)
    poison.zero_()
    take_step(step, batch)
    assert step.weights.finite()
    assert "square_avg" in step.state_dict()["optimizer"]["state"][0]


@pytest.mark.parametrize(
    "options",
    [
        {"opt_level": "O1", "master_weights": True},
        {"opt_level": "O1", "keep_batchnorm_fp32": True},
        {"opt_level": "O0", "keep_batchnorm_fp32": False},
        {"loss_scale": 1e-9},
    ],
)
def test_contradictions_are_refused(options):
    with pytest.raises(InputError, match=f"Precision.{list(options)[-1]}"):
        plan_precision(settings.Precision(**options), CPU)


@pytest.mark.parametrize(
    ("card", "capability", "planned"),
    [
        ("H100", (9, 0), "O1 bfloat16"),
        ("Tesla T4", (7, 5), "O1 float16"),
        ("GeForce GTX 1660", (7, 5), "O0 float32"),
        ("GeForce GTX 1080", (6, 1), "O0 float32"),
    ],
)
def test_the_plan_picks_what_the_card_computes_fast(monkeypatch, card, capability, planned):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: card)
    assert str(plan_precision(settings.Precision(), torch.device("cuda"))) == planned
    assert str(plan_precision(settings.Precision("O0", "bfloat16"), torch.device("cuda"))) == "O0 float32"
    if capability < (8, 0):
        with pytest.raises(InputError, match="no bfloat16"):
            plan_precision(settings.Precision(dtype="bfloat16"), torch.device("cuda"))


def test_schedules_by_hand():
    cosine = settings.Optimizer(warmup_fraction=0.1)
    assert [rate_factor(cosine, step, 10, 10) for step in (0, 9, 10, 55)] == pytest.approx([0.1, 1, 1, 0.505])
    steps = settings.Optimizer(schedule="step", warmup_fraction=0, decay_every=2, decay_factor=0.5)
    assert [rate_factor(steps, step, 10, 10) for step in (0, 19, 20, 40)] == [1, 1, 0.5, 0.25]


def test_sgd_without_momentum_steps_along_the_gradient():
    step, batch = tiny_step(name="sgd", momentum=0.0, weight_decay=0.0, clip_norm=0.0), random_batch()
    step.accumulate(batch, step.totals(batch), 0, 2)
    master = step.weights.masters["heads.finder.sides.weight"]
    expected = master.detach() - 1e-3 * master.grad
    step.update(1.0)
    torch.testing.assert_close(master.detach(), expected, rtol=0, atol=1e-8)
