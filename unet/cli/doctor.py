import click

from unet.cli.common import Command
from unet.errors import RunError
from unet.process import lasting_imports


@click.command(cls=Command)
def doctor() -> None:
    """Report versions and devices, and try a tiny training step at every opt level."""
    try:
        with lasting_imports():
            from unet.devices import available_devices, driver_problem
            from unet.reporting.environment import environment_report
            from unet.workflows.doctor import run_checks
    except Exception as error:  # a torchvision built for another torch fails on import, with a RuntimeError
        if isinstance(error, OSError) and error.errno:  # such as a full disk
            raise
        raise RunError(
            f"The libraries do not load: {type(error).__name__}: {error}\n"
            "Reinstall torch and torchvision together, in one pip command and from one index."
        ) from error

    click.echo("\n".join(environment_report()))
    failures = 0
    for device in available_devices():
        click.echo(f"Checks on {device}:")
        for name, passed, remark in run_checks(device):
            click.echo(f"  {name:<12} {remark}")
            failures += not passed
    if problem := driver_problem():
        raise RunError(problem)
    if failures:
        raise RunError(
            f"{failures} checks failed. Avoid those opt levels, or reinstall torch and torchvision together."
        )
