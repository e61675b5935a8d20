"""The `unet` command. Command modules import torch only once they run."""

from importlib import import_module

import click

COMMANDS = ("train", "check", "evaluate", "compare", "predict", "export", "sweep", "doctor", "replay")


class _Commands(click.Group):
    """Each command is the function of its own name in the module of that name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"unet.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None


@click.group(cls=_Commands)
@click.version_option(package_name="joint-unet")
def main() -> None:
    """Train one U-Net to segment images, find boxes and classify the boxes you give it."""
