from functools import partial

from unet.cli import main
from unet.process import run_as_program


def run() -> None:
    run_as_program(partial(main, prog_name="unet"))


if __name__ == "__main__":
    run()
