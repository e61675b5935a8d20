"""The results of `unet predict` as data: which files they are, and what a user has corrected in them."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.data.readers.entry import Entry, class_name
from unet.errors import InputError
from unet.files.guard import list_name
from unet.files.parsing import read_json, read_lines
from unet.imaging.images import decoding, open_image

COCO_FILE, MASKS = "predictions.json", "masks"
TOOLS_FILE = "predictions_for_tools.json"
CLASS_FILE = f"{MASKS}/classes.txt"
DESCRIPTION = "Predicted by joint-unet"
FILE_LIST = list_name("predict")
UNFINISHED = "predictions.unfinished"  # what release 0.1 left when it was stopped
PRELABEL_JOB, ORDER_FILE, IMAGES = "prelabels", "prelabels.csv", "images"  # of `unet predict --for`
AS_PREDICTED = "as_predicted"  # the key of an image's digests

Json = dict[str, Any]


def result_folders(files: Iterable[Path]) -> dict[Path, set[Path]]:
    """The folders of results among those of `files`, each with what `unet predict` wrote in it."""
    folders = {file.parent for file in files if file.name in (COCO_FILE, UNFINISHED)}
    folders |= {file.parents[1] for file in files if file.name == "classes.txt" and file.parent.name == MASKS}
    return {folder: written for folder in sorted(folders) if (written := _written_in(folder))}


def prelabel_folders(files: Iterable[Path]) -> dict[Path, set[Path]]:
    """The same for `unet predict --for`, without the images: a tool's export may name those."""
    written = {}
    for folder in (file.parent for file in files if file.name == ORDER_FILE):
        with suppress(InputError, TypeError):
            listed = (folder / name for name in read_json(folder / list_name(PRELABEL_JOB)))
            written[folder] = {path for path in listed if path.suffix in (".json", ".xml", ".csv")}
    return written


def path_to_name(folder: Path) -> Path:
    """What --data must be for these results to be labels."""
    return folder if (folder / ORDER_FILE).exists() else folder / COCO_FILE


def _written_in(folder: Path) -> set[Path]:
    if (folder / FILE_LIST).exists():
        with suppress(InputError, TypeError):
            return {folder / name for name in read_json(folder / FILE_LIST)}
    elif not (folder / UNFINISHED).exists() and not mentions(folder / COCO_FILE, DESCRIPTION):
        return set()
    names = COCO_FILE, TOOLS_FILE, "fields.json", "fields.csv"
    return {*(folder / name for name in names), *(folder / MASKS).glob("*")}


def mentions(path: Path, *texts: str) -> bool:
    """Whether one of `texts` is in the first kilobyte of the file."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(1024)
        return any(text.encode() in start for text in texts)
    return False


def digests(mask: NDArray[np.uint8], annotations: Sequence[Json]) -> dict[str, str | None]:
    """What `unet predict` stores with an image, so that a correction can be told from a prediction."""
    return {"mask": _mask_digest(mask), "outlines": _outline_digest(annotations)}


def is_results_file(file: Path, document: Json) -> bool:
    info = document.get("info")
    is_described = isinstance(info, dict) and info.get("description") == DESCRIPTION
    return is_described or (file.name == COCO_FILE and (file.parent / FILE_LIST).exists())


def keep_corrections(
    entry: Entry, image: Json, annotations: Sequence[Json], categories: Collection[str], choice: str | None
) -> None:
    """Of an image's outlines and its mask file, drops the one that a correction of the other has made stale."""
    stored = image.get(AS_PREDICTED) or {}
    outlines = _outline_digest(annotations)
    if entry.mask is None or (outlines is None and stored.get("outlines") is None):
        return
    pixels = None
    if entry.mask.exists():
        with decoding(entry.mask):
            pixels = np.array(open_image(entry.mask.read_bytes()))
    new_outlines = outlines != stored.get("outlines")
    new_mask = pixels is not None and _mask_digest(pixels) != stored.get("mask")
    if not new_outlines and not new_mask and pixels is not None:
        return
    if pixels is None or not new_outlines:
        choice = "outlines" if pixels is None else "masks"
    elif choice is None:
        if new_mask or _has_other_classes(entry.mask, pixels, categories):
            raise InputError(_question(is_known=bool(stored), new_mask=new_mask))
        choice = "outlines"
    if choice == "outlines":
        entry.mask, entry.blank_mask = None, True
    else:
        for shape in entry.shapes or ():
            if shape.box:
                shape.polygons = shape.bitmaps = ()


def _question(is_known: bool, new_mask: bool) -> str:
    if not is_known:
        seen = "has both outlines and a predicted mask, and nothing shows which was corrected."
    elif new_mask:
        seen = "has had both its outlines and its mask corrected."
    else:
        seen = "has corrected outlines, but its mask also holds classes that have no outlines."
    return f"{seen} Set Data.corrections = 'outlines' to use the outlines, or 'masks' to use the mask files."


def _has_other_classes(mask: Path, pixels: NDArray[Any], categories: Collection[str]) -> bool:
    table = mask.with_name("classes.txt")
    names = read_lines(table) if table.exists() else []
    return any(class_name(names[value]) not in categories for value in np.unique(pixels) if 0 < value < len(names))


def _mask_digest(pixels: NDArray[Any]) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]


def _outline_digest(annotations: Sequence[Json]) -> str | None:
    """None without outlines. Objects without one count too, as the mask lacks those that were added."""
    if not any(each.get("segmentation") for each in annotations):
        return None
    objects = ([each.get("category_id"), each.get("segmentation") or None] for each in annotations)
    return hashlib.sha256("".join(sorted(json.dumps(each, sort_keys=True) for each in objects)).encode()).hexdigest()[
        :16
    ]
