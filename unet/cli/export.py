"""`unet export`."""

import re
from pathlib import Path
from typing import Any

import click

from unet.cli.common import Command
from unet.errors import InputError
from unet.files.guard import replacing_files


def _batch(ctx: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "any":
        return text
    if not (text.isdecimal() and int(text) >= 1):
        raise click.BadParameter("give a number of images, 1 or more, or 'any'.")
    return int(text)


def _size(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text, re.IGNORECASE)):
        raise click.BadParameter("give the height and the width in pixels, such as 480x640.")
    return int(match[1]), int(match[2])


@click.command(cls=Command)
@click.argument("run")
@click.option("--out", required=True, metavar="FILE.onnx", help="The file to write.")
@click.option("--batch", metavar="N|any", callback=_batch, help="Add a first axis of N images, or of any number.")
@click.option("--size", metavar="HxW", callback=_size, help="Fix the images' height and width. Default: any.")
@click.option("--boxes", metavar="N", type=click.IntRange(0), help="Fix the number of given boxes. 0 takes none.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
def export(run: str, out: str, overwrite: bool, **shapes: Any) -> None:
    """Write RUN's model as one ONNX file, after checking it against torch."""
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"--out {out} must name a file that ends in .onnx.")
    with replacing_files(
        path.parent, path.name, [path.name], overwrite, lambda _: {path.name}, keeps_list=False
    ) as draft:
        from unet.inference.onnx_graph import Shapes
        from unet.workflows.export import export_onnx
        from unet.workflows.load import open_run

        trained = open_run(run)
        difference = export_onnx(trained, draft / path.name, Shapes(**shapes))
    size = path.stat().st_size / 2**20
    click.echo(
        f"Wrote {path} ({size:.0f} MiB). In ONNX Runtime, its probabilities are within {difference:.1g} of torch's."
    )
    if (spec := trained.model.spec).text_encoder_width and shapes["boxes"] != 0:
        part = "tokenizer" if spec.tokens_per_box else "text encoder"
        click.echo(f"The {part} is not in it. Get the `text` input from unet.load(RUN).model.encode_texts(texts).")
