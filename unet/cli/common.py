"""What the commands share: error reporting, logging and the config options."""

import logging
from collections.abc import Callable
from typing import Any

import click

from unet.errors import UnetError


class Command(click.Command):
    """Logs to standard error, and turns the product's own errors into one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        from unet.reporting.logs import console_logging

        try:
            with console_logging(ctx.params.get("log_level", logging.INFO)):
                return super().invoke(ctx)
        except UnetError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)


def config_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `config_files` and `gin_params`, as `unet.config.load_config` takes them."""
    command = click.option(
        "--gin-param", "gin_params", multiple=True, metavar="'Name.setting = value'", help="Wins over the files."
    )(command)
    return click.option(
        "--config-file", "config_files", multiple=True, metavar="FILE", help="A gin file. Later files win."
    )(command)
