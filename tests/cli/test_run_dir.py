"""What `train` and `sweep` do with the files that they find in --run-dir."""

import pytest

from tests.builders import as_options, tiny_params
from tests.inference_datasets import unet_command
from unet.errors import InputError
from unet.training.run_folder import RunFolder, claim

COMMANDS = {"train": tiny_params(), "sweep": tiny_params("Sweep.space = {'Trainer.epochs': [1]}")}
CACHE_FILE = f".cache/samples-{'0' * 24}.bin"


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def listing(folder):
    return {path.relative_to(folder).as_posix(): path.is_dir() or path.read_text() for path in folder.rglob("*")}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("options", [[], ["--resume"]])
@pytest.mark.parametrize(
    "names",
    [[".cache/pip/a"], ["demo-data/annotations.json"], ["split.json"], ["split.json", "config.gin", "train.log"]],
    ids=" ".join,
)
def test_a_users_files_are_not_taken_for_ours(tmp_path, command, options, names):
    write(tmp_path, names)
    if "config.gin" in names:
        (tmp_path / "config.gin").write_text("Trainer.epochs = 1")
    before = listing(tmp_path)
    result = unet_command(
        command, "--data", "mistyped", "--run-dir", tmp_path, *options, *as_options(COMMANDS[command])
    )
    assert (result.exit_code, "new or empty --run-dir" in result.stderr, "--resume" in result.stderr) == (
        2,
        True,
        False,
    )
    assert listing(tmp_path) == before


def test_an_empty_log_does_not_make_a_folder_ours(tmp_path):
    write(tmp_path, ["split.json", "config.gin"])
    (tmp_path / "train.log").touch()
    with pytest.raises(InputError, match="not a run's"), claim(RunFolder(tmp_path), resume=True):
        pass


def test_a_failed_start_leaves_an_empty_folder_empty(tmp_path):
    with pytest.raises(ZeroDivisionError), claim(RunFolder(tmp_path), resume=False):
        write(tmp_path, [CACHE_FILE, "demo-data/annotations.json"])
        raise ZeroDivisionError
    assert not listing(tmp_path)


def test_a_killed_start_can_be_repeated_and_only_our_cache_is_deleted(tmp_path):
    write(tmp_path, [".lock", CACHE_FILE, ".cache/mine", "demo-data/annotations.json"])
    with claim(RunFolder(tmp_path), resume=False):
        pass
    assert listing(tmp_path).keys() == {".lock", ".cache", ".cache/mine", "demo-data", "demo-data/annotations.json"}
