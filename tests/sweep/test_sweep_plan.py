import math
import traceback
from pathlib import Path

import pytest

from tests.sweep_parts import FATEFUL, plan_of
from unet.config import load_config, settings_of
from unet.config.sweep_config import load_trial_config
from unet.errors import InputError
from unet.sweep.space import cell
from unet.sweep.sweep_plan import plan_sweep

CONFIGS = Path(__file__).parents[2] / "config"
RATES = "{'Optimizer.learning_rate': {'log': (1e-4, 1e-2)}}"
BY_LOSS = "Trainer.monitor = 'loss'"


@pytest.mark.parametrize(
    ("space", "params", "message"),
    [
        ("{}", [], "nothing to search"),
        ("{'Optimizer.learning_rat': [1]}", [], "Did you mean Optimizer.learning_rate"),
        ("{'a b': [1]}", [], "no name like"),
        ("{'Optimizer.learning_rate': (0.1, 0.2)}", [], "not understood"),
        ("{'Optimizer.learning_rate': {'log': (0, 1)}}", [], "starts above 0"),
        ("{'Optimizer.learning_rate': {'log': (2, 1)}}", [], "less than high"),
        ("{'Optimizer.learning_rate': [0.1, 0.1]}", [], "each once"),
        ("{'Trainer.epochs': {'int': (1, 2.5)}}", [], "whole numbers"),
        ("{'Trainer.epochs': {'linear': (1, 5)}}", [], "valid integer"),
        ("{'Augmentation.colour': {'linear': (0, 1)}}", [], "less than 1"),
        ("{'UNet.output_stride': {'int': (1, 4)}}", [], "output_stride = 3"),
        ("{'Optimizer.name': ['sgd', 'lion']}", [], "'lion' is not valid"),
        ("{'A.Blur.p': [0.1, 0.5]}", [], "would change nothing"),
        ("{'Sweep.trials': [1, 2]}", [], "steers the sweep"),
        (RATES, ["Sweep.sampler = 'grid'"], "List its values"),
        (RATES, ["Sweep.trails = 3"], "Did you mean Sweep.trials"),
        ("{'Data.valid_fraction': [0.1, 0.2]}", [], "scored on"),
        ("{'share': [0.1, 0.2]}", ["share = 0.1", "Data.valid_fraction = %share"], "valid_fraction cannot be swept"),
        ("{'Trainer.monitor': ['ap', 'miou']}", [], "ranked by it"),
        ("{'Criterion.box_weight': [1, 2]}", [BY_LOSS], "rescales the loss"),
        ("{'Criterion.mask_class_constant': [1.1, 2]}", [BY_LOSS], "rescales the loss"),
        ("{'Data.image_size': [64, 128]}", [BY_LOSS], "rescales the loss"),
        ("{'fateful_loss.fate': ['a', 'b']}", [BY_LOSS, *FATEFUL], "rescales the loss"),
        ("{'Criterion.detection_weight': [1, 0]}", [], "removes that head"),
        ("{'Criterion.box_weight': {'linear': (0, 1)}}", ["Trainer.monitor = 'ap'"], "removes that head"),
    ],
)
def test_a_bad_or_incomparable_search_is_refused(space, params, message):
    with pytest.raises(InputError, match=message):
        plan_of(space, *params)


def test_a_head_may_come_and_go_when_another_one_ranks():
    assert plan_of("{'Criterion.detection_weight': [0, 1]}", "Trainer.monitor = 'miou'").max_trials == 2
    assert plan_of(RATES, BY_LOSS).sign == -1


def test_references_tuples_and_macros_can_be_searched():
    space = (
        "{'Augmentation.transforms': [[], [@soft/A.Blur()]], 'soft/A.Blur.p': [%rare], 'Data.image_size': [(64, 96)]}"
    )
    plan = plan_of(space, "rare = 0.25")
    plain, blurred = (load_trial_config(plan.text, cell(plan.space, index)) for index in (0, 1))
    assert not plain.augmentation.transforms
    assert [(type(each).__name__, each.p) for each in blurred.augmentation.transforms] == [("Blur", 0.25)]
    assert blurred.data.image_size == (64, 96)
    assert "Sweep" not in blurred.references


@pytest.mark.parametrize(
    ("space", "params", "limit"),
    [
        (RATES, [], 20),
        (RATES, ["Sweep.hours = 2"], math.inf),
        ("{'Trainer.epochs': {'int': (1, 30)}}", ["Sweep.sampler = 'grid'"], 30),
        ("{'Trainer.epochs': [1, 2]}", ["Sweep.trials = 9"], 2),
    ],
)
def test_the_budget(space, params, limit):
    assert plan_of(space, *params).max_trials == limit


def test_the_shipped_configs_load_and_a_gin_param_wins_over_their_space():
    assert "Optimizer.learning_rate" in plan_sweep([CONFIGS / "sweep.gin"], [], []).space
    grid = plan_sweep([CONFIGS / "sweep_precision.gin"], [], [])
    assert (grid.max_trials, grid.prunes, grid.sweep.trials_per_device) == (8, False, 1)
    pinned = plan_sweep([CONFIGS / "sweep_precision.gin"], ["Data.batch_size=4"], [])
    assert (pinned.max_trials, pinned.config.data.batch_size) == (4, 4)


def test_plain_training_refuses_a_sweep_config():
    with pytest.raises(InputError, match="only `unet sweep` reads it"):
        load_config([CONFIGS / "sweep.gin"])


@pytest.mark.parametrize(
    "line",
    [
        "Sweep.storage = postgresql://me:sesame@127.0.0.1/db",
        "Sweep.storage = 'postgresql://me:sesame@127.0.0.1/db",
        "Sweep.storage = me:sesame@127.0.0.1",
        "Sweep.storage = ['postgresql://me:sesame@127.0.0.1/db']",
        "Sweep.store = 'postgresql://me:sesame@127.0.0.1/db'",
        "Sweep.storage: 'postgresql://me:sesame@127.0.0.1/db'",
        "storage = 'postgresql://me:sesame@127.0.0.1/db'",
    ],
)
def test_a_mistyped_storage_line_does_not_show_its_password(line, tmp_path):
    (tmp_path / "sweep.gin").write_text(line)
    for files, params in (([tmp_path / "sweep.gin"], []), ([], [line])):
        with pytest.raises(InputError) as refusal:
            plan_sweep(files, params, [])
        assert "sesame" not in "".join(traceback.format_exception(refusal.value))


def test_the_saved_text_lacks_the_url_even_through_a_macro():
    plan = plan_of(RATES, "url = 'postgresql://me:sesame@127.0.0.1/db'", "Sweep.storage = %url")
    assert "sesame" in plan.sweep.storage
    assert "sesame" not in repr(plan)


def test_every_path_is_saved_as_absolute(tmp_path, monkeypatch):
    names = [f"Data.{name}" for name in ("path", "valid_path", "test_path", "masks_dir", "ocr", "cache_dir")]
    names += ["UNet.pretrained", "UNet.text_encoder", "Experiment.init_from"]
    monkeypatch.chdir(tmp_path)
    for name in names:
        Path(name).mkdir()
    plan = plan_of(RATES, *(f"{name} = {name!r}" for name in names), "Data.images_dir = 'inside'")
    saved = settings_of(load_trial_config(plan.text, {}))
    assert {name: saved[name] for name in names} == {name: (tmp_path / name).as_posix() for name in names}
    assert saved["Data.images_dir"] == "inside"  # it moves with the dataset
    assert str(tmp_path) not in str(plan.terms())  # other machines keep them elsewhere


def test_a_path_that_a_swept_macro_sets_stays_swept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = plan_of({"weights": ["a.pth", "b.pth"]}, "weights = 'a.pth'", "UNet.pretrained = %weights")
    assert [Path(each.unet.pretrained) for each in plan.variants] == [tmp_path / "a.pth", tmp_path / "b.pth"]
