"""What the machine refuses ends in one message."""

import errno
import os
import sys
import tempfile
from contextlib import redirect_stdout

import pytest
import torch

from tests.builders import as_options, tiny_params, write_checkpoint
from tests.inference_builders import random_model
from tests.inference_datasets import unet_command, write_coco
from unet.cli import main

pytestmark = pytest.mark.usefixtures("narrow_model")


@pytest.mark.parametrize(
    ("number", "status", "cure"),
    [(errno.ENOSPC, 1, "Free some space"), (errno.EACCES, 2, "permissions"), (errno.ENAMETOOLONG, 2, "Check")],
)
def test_an_escaped_error_names_the_file_and_the_cure(monkeypatch, number, status, cure):
    def refuse(*_):
        raise OSError(number, os.strerror(number), "some/file")

    monkeypatch.setattr("unet.config.load_config", refuse)
    result = unet_command("check", "data")
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"Error: some/file: {os.strerror(number)}. ") and cure in line
    assert result.exit_code == status


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("unet.config.load_config", lambda *_: tempfile.mkdtemp())
    monkeypatch.setattr(tempfile, "tempdir", None)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        result = unet_command("check", "data")
    assert (result.exit_code, str(tmp_path) in result.stderr, "Free some space" in result.stderr) == (1, True, True)


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
@pytest.mark.parametrize(("command", "written"), [("evaluate", "report.html"), ("check", "contact_sheet.png")])
def test_files_are_written_when_nobody_reads_the_output(tmp_path, command, written):
    data = str(write_coco(tmp_path / "data"))
    run = [str(write_checkpoint(tmp_path / "run", random_model())), "--data"] if command == "evaluate" else []
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, redirect_stdout(pipe):
        main([command, *run, data, "--out", str(tmp_path / "out")], standalone_mode=False)
    assert (tmp_path / "out" / written).stat().st_size > 1000


@pytest.fixture
def old_driver(monkeypatch):
    def refuse(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_properties", refuse)
    monkeypatch.setattr(torch.cuda, "set_device", refuse)


@pytest.mark.parametrize(("device", "status"), [(None, 0), ("cuda", 2)])
def test_train_says_what_to_install_for_an_old_driver(old_driver, invoices, tmp_path, device, status):
    params = tiny_params(f"Experiment.device = {device!r}", "Trainer.epochs = 1")
    result = unet_command("train", "--data", invoices, "--run-dir", tmp_path, *as_options(params))
    assert (result.exit_code, result.stderr.count("Install a newer NVIDIA driver")) == (status, 1)


def test_doctor_checks_the_cpu_and_fails_for_an_old_driver(old_driver, monkeypatch):
    monkeypatch.setattr("unet.workflows.doctor._LEVELS", [])
    result = unet_command("doctor")
    assert "Checks on cpu" in result.stdout and "Checks on cuda" not in result.stdout
    assert (result.exit_code, "Install a newer NVIDIA driver" in result.stderr) == (1, True)
