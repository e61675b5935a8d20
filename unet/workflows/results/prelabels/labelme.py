"""LabelMe: a JSON file beside each image."""

import base64
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unet.data.readers.results import IMAGES
from unet.workflows.results.prelabels.shapes import Prelabel, PrelabelledImage, Schema


def write(folder: Path, _schema: Schema, images: Iterable[PrelabelledImage]) -> None:
    for name, (height, width), _, shapes in images:
        document: dict[str, Any] = {"version": "5.5.0", "flags": {}, "shapes": list(map(_shape, shapes))}
        document |= {"imagePath": name, "imageData": None, "imageHeight": height, "imageWidth": width}
        (folder / IMAGES / name).with_suffix(".json").write_text(json.dumps(document), encoding="ascii")


def _shape(shape: Prelabel) -> dict[str, Any]:
    common: dict[str, Any] = {
        "label": shape.label,
        "group_id": shape.row,
        "description": shape.text,
        "flags": {},
        "mask": None,
    }
    if shape.polygon:
        return common | {"shape_type": "polygon", "points": shape.polygon}
    if (mask := shape.mask) is None:
        return common | {"shape_type": "rectangle", "points": [shape.box[:2], shape.box[2:]]}
    Image.fromarray(mask.pixels().astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    last = [mask.left + mask.shape[1] - 1, mask.top + mask.shape[0] - 1]  # this corner is a pixel of the mask
    encoded = base64.b64encode(png.getvalue()).decode()
    return common | {"shape_type": "mask", "points": [[mask.left, mask.top], last], "mask": encoded}
