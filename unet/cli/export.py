"""`unet export`."""

from pathlib import Path

import click

from unet.cli.common import Command
from unet.errors import InputError
from unet.files.guard import replacing_files


@click.command(cls=Command)
@click.argument("run")
@click.option("--out", required=True, metavar="FILE.onnx", help="The file to write.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
def export(run: str, out: str, overwrite: bool) -> None:
    """Write RUN's model as one ONNX file, after checking it against torch."""
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"--out {out} must name a file that ends in .onnx.")
    with replacing_files(
        path.parent, path.name, [path.name], overwrite, lambda _: {path.name}, keeps_list=False
    ) as draft:
        from unet.workflows.export import export_onnx
        from unet.workflows.load import open_run

        trained = open_run(run)
        difference = export_onnx(trained, draft / path.name)
    size = path.stat().st_size / 2**20
    click.echo(
        f"Wrote {path} ({size:.0f} MiB). In ONNX Runtime, its probabilities are within {difference:.1g} of torch's."
    )
    if (spec := trained.model.spec).text_encoder_width:
        part = "tokenizer" if spec.tokens_per_box else "text encoder"
        click.echo(f"The {part} is not in it. Get the `text` input from unet.load(RUN).model.encode_texts(texts).")
