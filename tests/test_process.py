import gc
import os
import subprocess
import sys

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


def test_the_collector_is_left_as_it_was():
    with pytest.raises(ImportError), without_garbage_collection():
        with without_garbage_collection():
            pass
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
