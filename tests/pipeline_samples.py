"""Records whose pixels, mask, box classes and texts all tell the same story, so that any misalignment shows."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass
from unittest.mock import patch

import cv2
import numpy as np

from unet.loading.data_plan import plan_data
from unet.settings import Augmentation, Config, Data
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.records import Dataset, Record

SHADE = 20  # a box of class k is painted SHADE * (k + 1) in the image, and k + 1 in the mask


@dataclass(frozen=True)
class PaintedMask:
    boxes: Boxes

    def render(self, height, width):
        mask = np.zeros((height, width), np.uint8)
        for (left, top, right, bottom), label in zip(self.boxes.corners.astype(int), self.boxes.labels, strict=True):
            mask[top:bottom, left:right] = label + 1
        return mask


def numbered_boxes(corners, text=True):
    return Boxes.of(corners, np.arange(len(corners)), [f"box {k}" * text for k in range(len(corners))])


def described(name, size, boxes=None, masked=False):
    """A record without a file, for what needs no pixels."""
    mask = PaintedMask(boxes) if masked else None
    counts = np.bincount(mask.render(*size).ravel()) if masked else None
    return Record(name, None, *size, 3, 8, name, boxes, NO_BOXES, mask, counts)


def stored(folder, name, image, boxes=None, mask=None, crowd=NO_BOXES):
    path = folder / f"{name}.png"
    cv2.imwrite(str(path), image[..., ::-1])
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    counts = None if mask is None else np.bincount(mask.render(*image.shape[:2]).ravel())
    return Record(name, path, *image.shape, image.itemsize * 8, digest, boxes, crowd, mask, counts)


def painted(folder, name, size, corners, text=True):
    boxes = numbered_boxes(corners, text)
    mask = PaintedMask(boxes)
    return stored(folder, name, np.repeat(mask.render(*size)[..., None] * SHADE, 3, axis=2), boxes, mask)


def painted_set(folder, count=5):
    """Images of 48 x 64, the nth with n % 3 boxes."""
    corners = np.array([[4, 6, 24, 20], [30, 24, 54, 40]])
    return [painted(folder, f"image{n}", (48, 64), corners[: n % 3] + n) for n in range(count)]


def planned(records, accelerated=False, augmentation=None, **data):
    dataset = Dataset("test", {"train": list(records)}, (), (), ())
    config = Config(data=Data(**data), augmentation=augmentation or Augmentation())
    has_files = all(record.image for record in records)
    with nullcontext() if has_files else patch("unet.loading.data_plan.scene_variety", lambda *_: 0.0):
        return plan_data(dataset, config, accelerated)
