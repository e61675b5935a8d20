"""`unet export`."""

from pathlib import Path

import click

from unet.cli.common import Command
from unet.errors import InputError
from unet.workflows.results.layout import make_folder, refuse_existing


@click.command(cls=Command)
@click.argument("run")
@click.option("--out", required=True, metavar="FILE.onnx", help="The file to write.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
def export(run: str, out: str, overwrite: bool) -> None:
    """Write RUN's model as one ONNX file, after checking it against torch."""
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"--out {out} must name a file that ends in .onnx.")
    if not overwrite:
        refuse_existing([path])

    from unet.workflows.export import export_onnx
    from unet.workflows.load import open_run

    trained = open_run(run)
    make_folder(path.parent)
    difference = export_onnx(trained, path)
    size = path.stat().st_size / 2**20
    click.echo(
        f"Wrote {path} ({size:.0f} MiB). In ONNX Runtime, its probabilities are within {difference:.1g} of torch's."
    )
    if trained.model.spec.text_encoder_width:
        click.echo("The text encoder is not in it. Get the `text` input from unet.load(RUN).model.encode_texts(texts).")
