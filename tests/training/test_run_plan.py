from types import SimpleNamespace

import pytest

from tests.builders import tiny_spec
from unet.config import load_config
from unet.loading.data_plan import DataPlan
from unet.settings import Augmentation
from unet.structures.preprocessing import Preprocessing
from unet.training.run_plan import plan_schedule, resolve_settings


def planned(*params, steps_per_epoch=40, device="cuda", preprocessing=None, mask_classes=(), valid=0):
    config = load_config(params=params)
    plan = DataPlan(preprocessing or tiny_spec().preprocessing, 8, Augmentation(), 8 * steps_per_epoch, 10, 100, False)
    spec = tiny_spec(mask_classes=mask_classes, encoder=config.unet.encoder or "resnet18")
    records = [SimpleNamespace(height=8, width=8)] * valid
    schedule = plan_schedule(config, plan, spec, steps_per_epoch, records, device)
    return resolve_settings(config, plan, spec, schedule), schedule


@pytest.mark.parametrize(
    ("device", "steps_per_epoch", "epochs"),
    [("cuda", 10, 150), ("cuda", 30, 75), ("cuda", 60, 67), ("cuda", 900, 30), ("cpu", 10, 30), ("cpu", 200, 15)],
)
def test_the_length_is_as_documented(device, steps_per_epoch, epochs):
    assert planned(steps_per_epoch=steps_per_epoch, device=device)[0].trainer.epochs == epochs


@pytest.mark.parametrize(
    ("device", "steps_per_epoch", "epochs"),
    [("cuda", 5, 300), ("cuda", 30, 150), ("cuda", 100, 80), ("cuda", 900, 30), ("cpu", 200, 15)],
)
def test_masks_get_a_longer_run_on_a_gpu(device, steps_per_epoch, epochs):
    schedule = planned(steps_per_epoch=steps_per_epoch, device=device, mask_classes=("background", "logo"))[1]
    assert schedule.epochs == epochs


@pytest.mark.parametrize(
    ("params", "steps_per_epoch", "dropout"),
    [([], 40, 0.15), (["Trainer.epochs = 29"], 40, 0), (["Trainer.epochs = 99"], 10, 0), (["UNet.dropout = 0"], 40, 0)],
)
def test_only_a_long_run_gets_dropout(params, steps_per_epoch, dropout):
    assert planned(*params, steps_per_epoch=steps_per_epoch)[0].unet.dropout == dropout


@pytest.mark.parametrize(
    ("params", "device", "compiles"),
    [
        (["UNet.encoder = 'test_efficientnet'"], "cuda", False),
        (["UNet.encoder = 'test_efficientnet'", "Trainer.epochs = 800"], "cuda", True),
        (["UNet.encoder = 'test_efficientnet'", "Trainer.epochs = 800"], "cpu", False),
        (["Trainer.epochs = 12000"], "cuda", False),
    ],
)
def test_only_a_long_gpu_run_compiles(params, device, compiles):
    assert planned(*params, device=device, preprocessing=Preprocessing((512, 512), (512, 512)))[1].compile == compiles


@pytest.mark.parametrize(
    ("params", "pretrained", "encoder_rate"),
    [
        (["UNet.encoder = 'test_convnext'"], False, None),
        (["UNet.encoder = 'test_resnet'", "Data.path = 'mine'"], True, None),
        (["UNet.encoder = 'test_convnext'", "Data.path = 'mine'"], True, 2e-4),
        (["UNet.encoder = 'test_convnext'", "Data.path = 'mine'", "Optimizer.encoder_learning_rate = 0.5"], True, 0.5),
    ],
)
def test_pretrained_weights_and_their_rate(params, pretrained, encoder_rate):
    config, _ = planned(*params)
    assert (config.unet.pretrained, config.optimizer.encoder_learning_rate) == (pretrained, encoder_rate)


@pytest.mark.parametrize(
    ("epochs", "valid", "validated"),
    [(2, 80, [1, 2]), (21, 80, [7, 14, 21]), (22, 800, [8, 16, 22]), (42, 80, [10, 20, 30, 40, 42]), (3, 1, [1, 2, 3])],
)
def test_validation_takes_a_tenth_of_a_run_but_a_short_run_has_three(epochs, valid, validated):
    schedule = planned(f"Trainer.epochs = {epochs}", valid=valid)[1]
    assert list(filter(schedule.validates, range(1, epochs + 1))) == validated
