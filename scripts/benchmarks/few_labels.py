"""Copies some images of a COCO dataset, with their labels, for the benchmark of few labels.

    python -m scripts.benchmarks.few_labels data/carparts/trainingset/annotations.json NAMES.txt data/carparts_40

NAMES.txt has one file name a line.
"""

import json
import shutil
from pathlib import Path

import click

from unet.cli.common import Command


@click.command(cls=Command, help=__doc__)
@click.argument("annotations", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("names", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(annotations: Path, names: Path, out: Path) -> None:
    coco, wanted = json.loads(annotations.read_bytes()), names.read_text("utf-8-sig").split()
    images = [image for image in coco["images"] if image["file_name"] in wanted]
    if missing := set(wanted) - {image["file_name"] for image in images}:
        raise click.UsageError(f"{annotations} has no image {min(missing)}.")
    out.mkdir(parents=True, exist_ok=True)
    for name in wanted:
        shutil.copyfile(next(annotations.parent.rglob(name)), out / name)
    ids = {image["id"] for image in images}
    labels = [each for each in coco["annotations"] if each["image_id"] in ids]
    (out / "annotations.json").write_text(json.dumps(coco | {"images": images, "annotations": labels}), "utf-8")


if __name__ == "__main__":
    main()
