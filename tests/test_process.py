import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from unet.process import without_garbage_collection

PROGRAM = """
import atexit, sys
from unet.process import run_as_program

class Noisy:
    def __del__(self):
        print("taken apart", end="")

def command():
    atexit.register(print, "handled", end="")
    print("buffered ", end="")
    {ending}

noisy = Noisy()
run_as_program(command)
"""


@pytest.mark.parametrize(
    ("ending", "status", "more"), [("sys.exit(0)", 0, ""), ("sys.exit(2)", 2, ""), ("1 / 0", 1, "taken apart")]
)
def test_a_program_keeps_its_status_output_and_exit_handlers(ending, status, more):
    command, buffered = [sys.executable, "-c", PROGRAM.format(ending=ending)], os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=buffered)
    assert (done.returncode, done.stdout) == (status, f"buffered handled{more}")


def test_a_file_that_a_users_module_leaves_open_is_flushed(tmp_path):
    (tmp_path / "my_parts.py").write_text("log = open('seen.txt', 'w')\nlog.write('a line')\n")
    (tmp_path / "mine.gin").write_text("import my_parts\n")
    command = [sys.executable, "-m", "unet", "check", "--config-file", "mine.gin", "absent"]
    here = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.run(command, capture_output=True, cwd=tmp_path, env=here).returncode == 2
    assert (tmp_path / "seen.txt").read_text() == "a line"


def test_a_pause_that_another_thread_ends_meanwhile_stays_ended(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: False)  # as it was an instant ago
        with without_garbage_collection():
            pass
    is_enabled = gc.isenabled()
    gc.enable()
    assert is_enabled


def test_the_collector_is_left_as_it_was():
    with pytest.raises(ImportError), without_garbage_collection():
        with without_garbage_collection():
            pass
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
