import json
import re
import shutil
from pathlib import Path

import gin
import pytest
import torch
from click.testing import CliRunner
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unet
from tests.builders import as_options, tiny_params
from unet.cli import main
from unet.data.demo import write_demo
from unet.errors import InputError
from unet.evaluation.metrics import Metrics
from unet.workflows.load import open_run

pytestmark = pytest.mark.usefixtures("narrow_model")

ROOT = Path(__file__).parents[2]
METRICS = {"miou", "foreground_miou", "box_accuracy", "box_macro_f1", "ap", "ap50"}


def command(run_dir, data, *params, options=()):
    arguments = ["train", "--data", str(data), "--run-dir", str(run_dir), *as_options(tiny_params(*params)), *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, invoices):
    folder = tmp_path_factory.mktemp("runs") / "a run"
    outcome = command(folder, invoices, options=["--config-file", ROOT / "config/config.gin", "--log-level", "debug"])
    assert outcome.exit_code == 0, outcome.output
    return folder, outcome.output


def test_a_run_leaves_the_documented_files(finished):
    folder, _ = finished
    names = {path.name for path in folder.iterdir()} - {".lock"}
    assert names == {"config.gin", "split.json", "best.pt", "last.pt", "metrics.json", "train.log", "tensorboard"}
    metrics = json.loads((folder / "metrics.json").read_text())
    assert [entry["epoch"] for entry in metrics["history"]] == [1, 2]
    assert metrics["best"] == max(metrics["history"], key=lambda entry: entry["score"])
    of_fields = {"field_precision", "field_recall", "field_f1", "document_accuracy"}
    of_values = {"value_accuracy", "value_accuracy_exact"}
    assert metrics["best"].keys() == METRICS | of_fields | of_values | {"epoch", "train_loss", "valid_loss", "score"}
    split = json.loads((folder / "split.json").read_text())
    assert (len(split["train"]), len(split["valid"]), len({*split["train"], *split["valid"]})) == (4, 1, 5)
    for name in ("best.pt", "last.pt"):
        assert torch.load(folder / name, weights_only=True)["format_version"] == 4
        assert len(open_run(folder / name).model.spec.box_classes) == 14


def test_the_log_tells_the_story(finished):
    folder, output = finished
    story = [
        "Environment:",
        "class weights",
        "Schedule:",
        "Precision:",
        r"Step 1: loss.*invoice_",
        "Epoch 1/2.*images/s",
    ]
    story += ["better model found", "Best model", re.escape(f"tensorboard --logdir '{folder / 'tensorboard'}'")]
    for text in (output, (folder / "train.log").read_text()):
        assert re.search(".*".join(story), text, re.DOTALL)
    assert "\r" not in output


def test_tensorboard_gets_losses_metrics_and_pictures(finished):
    events = EventAccumulator(str(finished[0] / "tensorboard")).Reload()
    expected = {f"{split}/{term}loss" for split in ("train", "valid") for term in ("", "box_", "detection_")}
    expected |= {f"metrics/{name}" for name in METRICS} | {"train/learning_rate", "speed/images_per_second"}
    expected |= {"precision/loss_scale", "precision/skipped_steps", "precision/gradient_norm", "speed/peak_memory_gib"}
    assert expected <= set(events.Tags()["scalars"])
    assert len(events.Tags()["images"]) == 3  # two confusion matrices and the validation page


def test_the_saved_config_repeats_the_run(finished, tmp_path):
    result = unet.train(finished[0] / "config.gin", run_dir=tmp_path)
    torch.testing.assert_close(result.model_state, torch.load(finished[0] / "best.pt")["model"], rtol=0, atol=0)
    assert result.metrics["history"] == json.loads((finished[0] / "metrics.json").read_text())["history"]
    assert result.optimizer_state["state"][0]["step"] == 4


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (["Trainer.epoks = 1"], "Trainer.epochs"),
        (["Experiment.device = 'gpu'"], "Experiment.device"),
        (["UNet.pretrained = 'missing.pth'"], "UNet.pretrained"),
        (["Experiment.init_from = 'missing'"], "Experiment.init_from"),
        (["Trainer.monitor = 'ap'", "Criterion.detection_weight = 0"], "Trainer.monitor"),
        ([f"Criterion.{name}_weight = 0" for name in ("box", "segmentation", "detection")], "nothing to train"),
    ],
)
def test_bad_settings_stop_before_anything_is_written(tmp_path, invoices, params, message):
    outcome = command(tmp_path / "run", invoices, *params)
    assert (outcome.exit_code, outcome.output.count("Error:")) == (2, 1)
    assert message in outcome.output
    assert not (tmp_path / "run").exists()


def test_a_missing_dataset_is_named(tmp_path):
    outcome = command(tmp_path / "run", tmp_path / "nowhere")
    assert outcome.exit_code == 2
    assert "nowhere" in outcome.output


def test_no_folder_is_overwritten(finished, invoices, tmp_path):
    folder, _ = finished
    (tmp_path / "config.gin").write_text("# mine")
    files = [*tmp_path.iterdir(), *folder.glob("[!.]*.*")]
    before = [path.stat().st_mtime_ns for path in files]
    outcomes = {"already holds a run": command(folder, invoices)}
    outcomes["not a run's"] = command(tmp_path, invoices, options=["--resume"])
    with FileLock(folder / ".lock"):
        outcomes["Another process"] = command(folder, invoices, options=["--resume"])
    for message, outcome in outcomes.items():
        assert (outcome.exit_code, message in outcome.output) == (2, True)
    assert [path.stat().st_mtime_ns for path in files] == before


def test_damaged_test_images_do_not_stop_a_training(tmp_path, invoices):
    shutil.copytree(invoices, tmp_path / "data/train")
    shutil.copytree(invoices, tmp_path / "data/test")
    for image in (tmp_path / "data/test/images").iterdir():
        image.write_bytes(b"not an image")
    assert command(tmp_path / "run", tmp_path / "data", "Trainer.epochs = 1").exit_code == 0
    assert "test/" not in (tmp_path / "run/split.json").read_text()


def test_the_reference_recipe_has_no_finder(tmp_path, invoices):
    params = tiny_params("Precision.opt_level = 'O1'", "Trainer.epochs = 1", "Optimizer.accumulate = 2")
    result = unet.train(ROOT / "config/reference.gin", params, data=invoices, run_dir=tmp_path)
    assert result.metrics["best"].keys() & METRICS == METRICS - {"ap", "ap50"}
    assert (result.metrics["precision"], result.metrics["steps"]) == ("O1 float16", 1)


@pytest.mark.parametrize(("patience", "last_epoch"), [(2, 3), (None, 7)])
def test_planned_patience_counts_only_late(tmp_path, invoices, monkeypatch, patience, last_epoch):
    scores = Metrics.scores
    monkeypatch.setattr("unet.training.run_plan.PLANNED_PATIENCE", 2)
    monkeypatch.setattr(Metrics, "scores", lambda self: type(scores(self))({"box_macro_f1": 0.5}))
    params = tiny_params(f"Trainer.patience = {patience}", "Trainer.epochs = 10", "Trainer.validate_every = 1")
    result = unet.train([], [*params, "Data.batch_size = 4"], data=invoices, run_dir=tmp_path)
    assert (result.metrics["best"]["epoch"], result.metrics["history"][-1]["epoch"]) == (1, last_epoch)


def test_fine_tuning_matches_classes_by_name(finished, tmp_path):
    write_demo(tmp_path / "data", count=3, seed=1)
    coco = json.loads((tmp_path / "data/annotations.json").read_text())
    coco["categories"][0]["name"] = "zz_new"
    coco["categories"].reverse()
    (tmp_path / "data/annotations.json").write_text(json.dumps(coco))
    names = (tmp_path / "data/masks/classes.txt").read_text().split()
    (tmp_path / "data/masks/classes.txt").write_text("\n".join([names[0], "new", *names[:1:-1]]))
    params = tiny_params(f"Experiment.init_from = {str(finished[0])!r}", "Optimizer.learning_rate = 1e-12")
    unet.train([], [*params, "Trainer.epochs = 1"], data=tmp_path / "data", run_dir=tmp_path / "run")

    def rows(folder):
        model = open_run(folder).model
        boxes = zip(model.spec.box_classes, model.heads.classifier.predict.weight, strict=True)
        masks = zip(model.spec.mask_classes, model.heads.masks.predict.weight.split(16), strict=True)
        return {f"box {name}": row for name, row in boxes} | {f"mask {name}": row for name, row in masks}

    old, new = rows(finished[0]), rows(tmp_path / "run")
    assert new.keys() - old.keys() == {"box zz_new", "mask new"}
    for name in new.keys() & old.keys():
        torch.testing.assert_close(new[name], old[name])
    with pytest.raises(InputError, match=r"UNet\.encoder = 'test_resnet'"):
        unet.train([], [*params, "UNet.encoder = 'test_convnext'"], data=tmp_path / "data", run_dir=tmp_path / "other")


def test_the_documented_extensions_train(tmp_path, invoices):
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    (tmp_path / "my_parts.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "mine.gin").write_text(re.search(r"```gin\n(.*?)```", page, re.DOTALL)[1])
    unet.train(tmp_path / "mine.gin", tiny_params("Trainer.epochs = 1"), data=invoices, run_dir=tmp_path / "run")
    result = unet.train([], "Trainer.epochs = 2", run_dir=tmp_path / "run", resume=True)
    assert result.optimizer_state["param_groups"][0]["alpha"] == 0.9
    assert "splice 0.4, Fade, GaussianBlur" in (tmp_path / "run/train.log").read_text()
    assert "focal_loss.gamma = 1.5" in (tmp_path / "run/config.gin").read_text()


@gin.configurable
def constant_loss(logits, labels, value=0.0, learns=True):
    return (logits if learns else logits.detach()).flatten(1).sum(1) * 0 + value


def test_own_losses_take_the_place_of_ours(tmp_path, invoices):
    losses = ["Criterion.box_loss = @box/constant_loss", "Criterion.segmentation_loss = @mask/constant_loss"]
    values = ["box/constant_loss.value = 7.0", "mask/constant_loss.value = 20.0", "Criterion.detection_weight = 0"]
    result = unet.train([], tiny_params("Trainer.epochs = 1", *losses, *values), data=invoices, run_dir=tmp_path)
    (entry,) = result.metrics["history"]
    assert (entry["train_loss"], entry["valid_loss"]) == pytest.approx((27, 27))


def test_a_head_that_gets_no_gradient_is_an_error(tmp_path, invoices):
    params = tiny_params("Criterion.box_loss = @constant_loss", "constant_loss.learns = False")
    with pytest.raises(InputError, match="'box classifier' gets no gradient"):
        unet.train([], params, data=invoices, run_dir=tmp_path)


def test_doctor_tries_every_level_and_fails_when_one_does(monkeypatch):
    outcome = CliRunner().invoke(main, ["doctor"])
    assert outcome.exit_code == 0, outcome.output
    assert len(re.findall(r"^  (?:roi_pool|O\d \w+) +ok", outcome.output.split("on cpu")[1], re.MULTILINE)) == 8
    monkeypatch.setattr("unet.workflows.doctor._LEVELS", [])
    monkeypatch.setattr("unet.workflows.doctor.roi_pool", lambda features, *_: features.sum())
    outcome = CliRunner().invoke(main, ["doctor"])
    assert (outcome.exit_code, "FAILED" in outcome.output) == (1, True)


def test_the_planned_ignore_value_is_saved_for_other_data(finished):
    assert "Data.ignore_value = 255" in (finished[0] / "config.gin").read_text()
    assert open_run(finished[0]).data.ignore_value == 255
