"""Commands in processes of their own, forked so that they need not import torch again."""

import multiprocessing
import os
import runpy
import sys
import time
from contextlib import contextmanager

import pytest
import torch

CAN_FORK = sys.platform == "linux" and not torch.cuda.is_available() and torch.get_num_threads() == 1
needs_fork = pytest.mark.skipif(
    not CAN_FORK, reason="torch survives a fork only on Linux, without CUDA and on one thread"
)


def _write_output_to(log):
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1)


@contextmanager
def forked(script, *arguments, log, **variables):
    """As `python SCRIPT ARGUMENTS > log`. It is killed at the end of the block."""

    def run():
        _write_output_to(log)
        os.environ.update(variables)
        sys.argv = list(map(str, (script, *arguments)))
        runpy.run_path(str(script), run_name="__main__")

    log.touch()
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_for(condition, process, log):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline, log.read_text()
        time.sleep(0.01)
