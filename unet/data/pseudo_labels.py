"""The labels that a model gave an unlabelled image, and the file in which a run keeps them."""

import hashlib
import io
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from unet.errors import InputError
from unet.files import atomic_file
from unet.imaging.canvas import scale_mask
from unet.structures.boxes import NO_BOXES, Boxes, scale_boxes
from unet.structures.object_masks import MASKS, ObjectMask, with_masks
from unet.structures.preprocessing import Size
from unet.structures.records import Mask, Record


@dataclass(frozen=True)
class PseudoLabels:
    size: Size  # at which the model saw the image. All the labels are of this size
    mask: Mask | None = None  # IGNORE where the model is unsure
    boxes: Boxes | None = None
    unsure: Boxes = NO_BOXES


@dataclass(frozen=True, slots=True)
class _StoredMask:
    path: Path

    def render(self, height: int, width: int) -> Mask:
        with np.load(self.path) as stored:
            return scale_mask(stored["mask"], (height, width))


def labels_path(folder: Path, record: Record) -> Path:
    return folder / f"{record.digest}.npz"


def write_labels(path: Path, labels: PseudoLabels) -> None:
    arrays = {"size": np.array(labels.size), "unsure": labels.unsure.corners}
    if labels.mask is not None:
        arrays["mask"] = labels.mask
    if (boxes := labels.boxes) is not None:
        arrays |= {"corners": boxes.corners, "classes": boxes.labels}
        if boxes and MASKS in boxes.extras:
            outlines = boxes.extras[MASKS]
            arrays["windows"] = np.array([(each.left, each.top, *each.shape, len(each.edges)) for each in outlines])
            arrays["edges"] = np.concatenate([each.edges for each in outlines])
    with atomic_file(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def with_labels(record: Record, path: Path) -> Record:
    try:
        content = path.read_bytes()
        with np.load(io.BytesIO(content)) as file:
            stored = dict(file)
    except (BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged. Delete it and resume, which labels {record.id} again.") from error
    size, original = tuple(stored["size"].tolist()), (record.height, record.width)
    boxes = Boxes.of(stored["corners"], stored["classes"]) if "corners" in stored else None
    if boxes and "windows" in stored:
        windows = stored["windows"]
        edges = np.split(stored["edges"], windows[:-1, 4].cumsum())
        outlines = [
            ObjectMask(size, left, top, (height, width), each)
            for (left, top, height, width, _), each in zip(windows.tolist(), edges, strict=True)
        ]
        boxes = with_masks(boxes, [each if each.area else None for each in outlines])
    return replace(
        record,
        digest=hashlib.sha256(record.digest.encode() + content).hexdigest()[:32],
        boxes=None if boxes is None else scale_boxes(boxes, size, original),
        crowd=scale_boxes(Boxes.of(stored["unsure"]), size, original),
        mask=_StoredMask(path) if "mask" in stored else None,
    )
