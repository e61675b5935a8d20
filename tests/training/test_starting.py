"""What a run reads as it starts, and what it writes beside the steps."""

import shutil
import threading
from pathlib import Path

import pytest
import torch

import unet
from tests import dataset_writers as w
from tests.builders import tiny_params
from unet.errors import InputError, RunError
from unet.model import checkpoints
from unet.training import archive
from unet.training.guard import Guard

pytestmark = pytest.mark.usefixtures("narrow_model")

PARAMS = tiny_params("Trainer.epochs = 1", "UNet.foundation = False")


def write_forms(folder):
    boxes = [{"id": n, "category_id": 3, "bbox": [12 * n, 0, 10, 8], "text": "a", "key_ids": []} for n in range(3)]
    boxes[2]["key_ids"] = [0]
    w.write_coco(folder, "abc", boxes)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = write_forms(tmp_path_factory.mktemp("forms"))
    return unet.train([], PARAMS, data=data, run_dir=tmp_path_factory.mktemp("run")).run_dir


def test_a_resume_notices_other_links(run, tmp_path):
    data = shutil.copytree(checkpoints.read_checkpoint(run)["data"]["path"], tmp_path / "forms")
    labels = data / "annotations.json"
    labels.write_bytes(labels.read_bytes().replace(b'"key_ids": [0]', b'"key_ids": [1]'))
    with pytest.raises(InputError, match=r"train split has other links in \S+\.png"):
        unet.train(data=data, run_dir=run, resume=True)


def test_each_checkpoint_is_read_once(run, tmp_path, monkeypatch):
    read, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda path, **options: read.append(Path(path).name) or load(path, **options))
    unet.train(run_dir=run, resume=True)
    assert read == ["last.pt", "best.pt"]
    params = tiny_params("Trainer.epochs = 1", f"Experiment.init_from = {run.as_posix()!r}")
    unet.train([], params, data=write_forms(tmp_path / "forms"), run_dir=tmp_path / "tuned")
    assert read[2:] == ["best.pt"]


def test_a_file_that_was_replaced_is_read_again(run, tmp_path):
    saved, path = checkpoints.read_checkpoint(run), tmp_path / "best.pt"
    with checkpoints.reading_once():
        for threshold in (0.25, 0.5):
            checkpoints.write_checkpoint(path, saved | {"score_threshold": threshold})
            assert checkpoints.read_checkpoint(path)["score_threshold"] == threshold


def test_steps_go_on_while_the_best_model_is_written_and_its_failure_ends_the_run(tmp_path, monkeypatch):
    stepped, step = threading.Event(), Guard.run

    def run_step(guard, index, rate):
        step(guard, index, rate)
        if index:
            stepped.set()

    def write(path, checkpoint):
        assert stepped.wait(60)
        raise RunError(f"Cannot write {path.name}")

    monkeypatch.setattr(Guard, "run", run_step)
    monkeypatch.setattr(archive, "write_checkpoint", write)
    data = write_forms(tmp_path / "forms")
    with pytest.raises(RunError, match=r"Cannot write best\.pt"):
        unet.train([], tiny_params(), data=data, run_dir=tmp_path / "run")
