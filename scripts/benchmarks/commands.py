"""Runs the product's commands as a user would, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import click


class Finished(NamedTuple):
    seconds: float
    output: str
    megabytes: float = 0  # on Linux: the peak of its largest process, and at least what the caller holds


def run_unet(*arguments: object, quiet: bool = False) -> Finished:
    """Its log goes to standard error, unless `quiet`."""
    command, started = [sys.executable, "-m", "unet", *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log if quiet else None, text=True) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if code := os.waitstatus_to_exitcode(status):
            log.seek(0)
            raise click.ClickException(f"unet {arguments[0]} ended with status {code}.\n{log.read()}")
    return Finished(time.perf_counter() - started, output, usage.ru_maxrss / 1024)


def gin_options(*params: str) -> list[str]:
    return [f"--gin-param={param}" for param in params]
