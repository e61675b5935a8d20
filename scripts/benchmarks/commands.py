"""Runs the product's commands as a user would, each in a process of its own."""

import subprocess
import sys
import time
from typing import NamedTuple

import click


class Finished(NamedTuple):
    seconds: float
    output: str


def run_unet(*arguments: object, quiet: bool = False) -> Finished:
    """Its log goes to standard error, unless `quiet`."""
    command, started = [sys.executable, "-m", "unet", *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE if quiet else None, text=True)
    if done.returncode:
        raise click.ClickException(f"unet {arguments[0]} ended with status {done.returncode}.\n{done.stderr or ''}")
    return Finished(time.perf_counter() - started, done.stdout)


def gin_options(*params: str) -> list[str]:
    return [f"--gin-param={param}" for param in params]
