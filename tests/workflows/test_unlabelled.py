import json
import shutil
import signal

import pytest
import torch

import unet
from tests import dataset_writers as w
from tests.builders import as_options, tiny_params
from tests.inference_datasets import unet_command
from tests.pictures import photo, photos, write_set
from tests.training.test_resume import assert_same_run
from unet.errors import InputError, RunError, StoppedError
from unet.training.guard import Guard
from unet.training.step import TrainingStep
from unet.workflows import teaching

pytestmark = pytest.mark.usefixtures("quick_runs")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for split, seeds in {"train": (0, 1), "valid": (2,), "test": (3,)}.items():
        write_set(root / "set" / split, photos(seeds))
    for seed in (10, 11):
        w.write_image(root / "more" / f"u{seed}.png", photo(seed))
    return root


def params(data, *more):
    return tiny_params("Trainer.epochs = 1", f"Data.unlabelled_path = '{data.as_posix()}'", *more)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return unet.train([], params(data), data=data / "set", run_dir=tmp_path_factory.mktemp("unbroken")).run_dir


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_each_round_is_a_run_and_the_best_of_all_is_kept(unbroken):
    rounds = [metrics(each) for each in (unbroken / "round-0", unbroken / "round-1", unbroken)]
    assert [each["steps"] for each in rounds] == [1, 2, 2]
    scores = [each["history"][0]["score"] for each in rounds]
    winner = (unbroken / "round-0", unbroken / "round-1", unbroken)[scores.index(max(scores))]
    assert rounds[-1]["best"]["score"] == max(scores)
    torch.testing.assert_close(torch.load(unbroken / "best.pt")["model"], torch.load(winner / "last.pt")["model"])
    assert json.loads((unbroken / "split.json").read_text())["valid"] == ["valid/p2.png"]


def test_the_unlabelled_images_count_as_seen(unbroken, tmp_path):
    write_set(tmp_path, photos((10, 20)))
    scores = json.loads(unet_command("evaluate", unbroken, "--data", tmp_path, "--json", "--device", "cpu").stdout)
    assert (scores["images"], scores["seen_in_training"]) == (1, 1)


def test_it_resumes_exactly_from_any_round_and_from_labelling(unbroken, data, tmp_path, monkeypatch):
    step, write, steps = Guard.run, teaching.write_labels, []

    def signalled(guard, index, rate):
        steps.append(index)
        if len(steps) in (1, 2, 4):  # at the end of round 0, and in the middle of the others
            signal.raise_signal(signal.SIGINT)
        step(guard, index, rate)

    def full_disk(path, labels):
        if path.parent.parent == tmp_path and "u11" in listed()[path.stem]:
            monkeypatch.setattr(teaching, "write_labels", write)
            raise RunError("full")
        write(path, labels)

    def listed():
        return json.loads((tmp_path / "unlabelled.json").read_text())["images"]

    monkeypatch.setattr(Guard, "run", signalled)
    monkeypatch.setattr(teaching, "write_labels", full_disk)
    with pytest.raises(StoppedError, match=f"{tmp_path.name}.? --resume"):
        unet.train([], params(data), data=data / "set", run_dir=tmp_path)
    for stop in (StoppedError, RunError, StoppedError):
        with pytest.raises(stop) as stopped:
            unet.train(run_dir=tmp_path, resume=True)
        assert stopped.type is stop
    unet.train(run_dir=tmp_path, resume=True)
    assert steps == [0, 0, 1, 0, 1]
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("Data.unlabelled_path = None", "began with 2 rounds"),
        ("Trainer.rounds = 3", "now give 3"),
        ("Data.unlabelled_path = '{data}/more/u10.png'", "has lost 1 image"),
    ],
)
def test_resuming_refuses_other_images_or_rounds(unbroken, data, tmp_path, change, message):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with pytest.raises(InputError, match=message):
        unet.train([], change.format(data=data.as_posix()), run_dir=run, resume=True)


def test_a_teacher_labels_for_another_model_and_a_crash_there_can_be_replayed(
    unbroken, data, tmp_path, monkeypatch, log
):
    accumulate = TrainingStep.accumulate

    def failing(*arguments):
        if (tmp_path / "pseudo-labels").exists():
            raise ZeroDivisionError
        return accumulate(*arguments)

    own = f"Experiment.teacher = '{unbroken.as_posix()}'", "Data.image_size = 96", "Data.batch_size = 4"
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"Step 1 failed on .*u10\.png") as crash:
        patch.setattr(TrainingStep, "accumulate", failing)
        unet.train([], params(data, *own), data=data / "set", run_dir=tmp_path)
    assert f"Labelling 2 images with {unbroken.as_posix()}" in log.text
    assert not (tmp_path / "round-1").exists()
    ids = str(crash.value).partition("failed on ")[2].partition(": Zero")[0]
    assert ids in unet_command("replay", tmp_path).stderr


def test_a_teacher_must_fit_the_data(unbroken, data, tmp_path):
    def refusal(folder, *more):
        options = as_options(params(data, f"Experiment.teacher = '{unbroken.as_posix()}'", *more))
        result = unet_command("check", folder, *options)
        assert result.exit_code == 2
        return result.stderr

    assert "other classes than this data: cat, dog" in refusal(write_set(tmp_path / "a", photos((20, 21)), "dog"))
    assert "Experiment.teacher was trained on" in refusal(write_set(tmp_path / "b", photos((0, 1, 10))))
    assert "no images to label" in refusal(data / "set", "Data.unlabelled_path = None")
    assert "predicts neither" in refusal(data / "set", "Criterion.detection_weight = 0", "Trainer.monitor = 'loss'")


def test_check_counts_them(data):
    options = "check", data / "set", "--gin-param", f"Data.unlabelled_path = '{data.as_posix()}'"
    assert "Unlabelled: 2 images; left out: 1 held out for testing, 2 labelled" in unet_command(*options).stdout
    assert json.loads(unet_command(*options, "--json").stdout)["unlabelled"]["images"] == 2


def test_data_with_text_is_refused_and_leaves_no_folder(invoices, data, tmp_path):
    with pytest.raises(InputError, match="boxes have text"):
        unet.train([], params(data), data=invoices, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
