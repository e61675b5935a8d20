"""What the commands share: error reporting, logging and the config options."""

import errno
import io
import logging
import math
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from unet.errors import InputError, RunError, UnetError, brief_reason
from unet.process import reuse_freed_memory

logger = logging.getLogger(__name__)


class Command(click.Command):
    """Logs to standard error, and turns our errors and the system's into one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        from unet.logs import console_logging

        reuse_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a file name that is not UTF-8
        try:
            with console_logging(ctx.params.get("log_level", logging.INFO)):
                try:
                    return super().invoke(ctx)
                except BrokenPipeError:
                    raise  # click ends quietly
                except OSError as error:
                    logger.debug("The error in full:", exc_info=True)
                    raise explained(error) from error
        except UnetError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)


def explained(error: OSError) -> UnetError:
    """What the system refused, with the file and the cure."""
    reason = error.strerror or brief_reason(error)
    what = f"{error.filename}: {reason}" if error.filename else reason
    # Python tells a full temporary folder by failing to write in it, and then says that there is none.
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or "temporary directory" in reason:
        folder = tempfile.tempdir or "the temporary folder"
        place = "there" if error.filename else f"where the results go and in {folder}"
        return RunError(f"{what}. Free some space {place}. TMPDIR can name another folder for temporary files.")
    if not error.filename:
        return RunError(f"{what}. Cure that, and run the command again.")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return InputError(f"{what}. Fix its permissions, close any program that has it open, or use another path.")
    return InputError(f"{what}. Check that path.")


def print_result(text: str) -> None:
    """To standard output. If its reader has gone, as `head` does, the command still writes its files."""
    try:
        click.echo(text)
    except BrokenPipeError:
        with Path(os.devnull).open("wb") as nowhere:  # or Python would fail again as it exits
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def config_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `config_files` and `gin_params`, as `unet.config.load_config` takes them."""
    command = click.option(
        "--gin-param", "gin_params", multiple=True, metavar="'Name.setting = value'", help="Wins over the files."
    )(command)
    return click.option(
        "--config-file", "config_files", multiple=True, metavar="FILE", help="A gin file. Later files win."
    )(command)


def training_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `data`, `run_dir`, `resume` and `log_level`."""
    levels = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR"], case_sensitive=False)
    options = [
        click.option("--data", multiple=True, metavar="PATH", help="A dataset. Repeat it to train on several."),
        click.option("--run-dir", metavar="DIR", help="Where the results go. Default: a new folder in runs/."),
        click.option("--resume", is_flag=True, help="Continue what is in --run-dir."),
        click.option("--log-level", type=levels, default="INFO", help="DEBUG adds each step's loss and samples."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def device_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `device` and `batch_size`."""
    batch_size = click.option("--batch-size", type=click.IntRange(1), help="Images or tiles at once. Default: planned.")
    return click.option("--device", help="cpu, cuda, cuda:N or mps. Default: the fastest here.")(batch_size(command))


class Probability(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number from 0 to 1.", param, ctx) if math.isnan(number) else number


def object_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `threshold`, `min_confidence` and `min_area`, so that users score what they deploy."""
    threshold = (
        "The lowest score of an object. Default: the best on validation. 0 also lists runner-up classes, for AP."
    )
    options = [
        click.option("--threshold", type=Probability(0, 1), help=threshold),
        click.option("--min-confidence", type=Probability(0, 1), default=0.0, help="Drop less probable mask regions."),
        click.option(
            "--min-area", type=click.IntRange(0), default=0, help="Drop regions and outlines of fewer pixels."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
