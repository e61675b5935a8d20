"""The labels that a model gave an unlabelled image, and the file in which a run keeps them."""

import hashlib
import io
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from unet.errors import InputError
from unet.files import atomic_file
from unet.imaging.canvas import scale_mask
from unet.structures.boxes import NO_BOXES, Boxes, scale_boxes
from unet.structures.object_masks import MASKS, ObjectMask, with_masks
from unet.structures.preprocessing import Size
from unet.structures.records import IGNORE, Mask, Record

SURE_PIXEL = 0.6  # the confidence from which it is taught, or its class's median if that is less
_LEVELS = 50  # of confidence, as it is stored


@dataclass(frozen=True)
class PseudoLabels:
    size: Size  # at which the model saw the image. All the labels are of this size
    mask: Mask | None = None
    confidence: NDArray[np.float32] | None = None  # in each pixel's class
    boxes: Boxes | None = None
    unsure: Boxes = NO_BOXES


@dataclass(frozen=True, slots=True)
class _StoredMask:
    path: Path
    bars: NDArray[np.uint8]

    def render(self, height: int, width: int) -> Mask:
        with np.load(self.path) as stored:
            mask, levels = stored["mask"], stored["levels"]
        mask[levels < self.bars[mask]] = IGNORE
        return scale_mask(mask, (height, width))


def labels_path(folder: Path, record: Record) -> Path:
    return folder / f"{record.digest}.npz"


def write_labels(path: Path, labels: PseudoLabels) -> None:
    arrays = {"size": np.array(labels.size), "unsure": labels.unsure.corners}
    if labels.mask is not None and labels.confidence is not None:
        levels = (labels.confidence * _LEVELS).round().astype(np.uint8)
        shape = int(labels.mask.max()) + 1, _LEVELS + 1
        counts = np.bincount(np.ravel_multi_index((labels.mask, levels), shape).ravel(), minlength=shape[0] * shape[1])
        arrays |= {"mask": labels.mask, "levels": levels, "counts": counts.reshape(shape)}
    if (boxes := labels.boxes) is not None:
        arrays |= {"corners": boxes.corners, "classes": boxes.labels}
        if boxes and MASKS in boxes.extras:
            outlines = boxes.extras[MASKS]
            arrays["windows"] = np.array([(each.left, each.top, *each.shape, len(each.edges)) for each in outlines])
            arrays["edges"] = np.concatenate([each.edges for each in outlines])
    with atomic_file(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def with_labels(records: Sequence[Record], folder: Path) -> list[Record]:
    stored = [_read(record, labels_path(folder, record)) for record in records]
    bars = _bars(each["counts"] for _, each in stored if "counts" in each)
    return [
        replace(
            _with_boxes(record, arrays),
            digest=hashlib.sha256(record.digest.encode() + digest + bars.tobytes()).hexdigest()[:32],
            mask=_StoredMask(labels_path(folder, record), bars) if "counts" in arrays else None,
        )
        for record, (digest, arrays) in zip(records, stored, strict=True)
    ]


def _read(record: Record, path: Path) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """The file's digest, and all but its pixels."""
    content = path.read_bytes()
    try:
        with np.load(io.BytesIO(content)) as file:
            arrays = {name: file[name] for name in file if name not in ("mask", "levels")}
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged. Delete it and resume, which labels {record.id} again.") from error
    return hashlib.sha256(content).digest(), arrays


def _bars(counts: Iterable[NDArray[np.int64]]) -> NDArray[np.uint8]:
    """The least level that is taught, by class. One bar for all would leave nothing of the hard classes."""
    total = np.zeros((IGNORE + 1, _LEVELS + 1), np.int64)
    for each in counts:
        total[: len(each)] += each
    medians = (2 * total.cumsum(1) > total.sum(1, keepdims=True)).argmax(1)
    return np.minimum(medians, round(SURE_PIXEL * _LEVELS)).astype(np.uint8)


def _with_boxes(record: Record, stored: dict[str, NDArray[Any]]) -> Record:
    if "corners" not in stored:
        return record
    size, original = tuple(stored["size"].tolist()), (record.height, record.width)
    boxes = Boxes.of(stored["corners"], stored["classes"])
    if "windows" in stored:
        windows = stored["windows"]
        edges = np.split(stored["edges"], windows[:-1, 4].cumsum())
        outlines = [
            ObjectMask(size, left, top, (height, width), each)
            for (left, top, height, width, _), each in zip(windows.tolist(), edges, strict=True)
        ]
        boxes = with_masks(boxes, [each if each.area else None for each in outlines])
    crowd = scale_boxes(Boxes.of(stored["unsure"]), size, original)
    return replace(record, boxes=scale_boxes(boxes, size, original), crowd=crowd)
