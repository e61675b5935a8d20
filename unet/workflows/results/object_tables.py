"""objects.csv and counts.csv: a row for each object, and a row for each image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from unet.documents.pages import Page
from unet.files import atomic_file
from unet.imaging.canvas import OPENCV_CHANNELS
from unet.reporting.spreadsheet import csv_lines
from unet.structures.object_masks import ObjectMask
from unet.structures.prediction import ScoredBoxes
from unet.structures.records import Pixels
from unet.workflows.results.reorder_buffer import ReorderBuffer
from unet.workflows.results.result_folder import COUNTS_CSV, OBJECTS_CSV, path_from

_MEASURES = ("area", "perimeter", "major_axis", "minor_axis", "mean_intensity")
_COLUMNS = ("image", "page", "class", "score", "left", "top", "right", "bottom", "centroid_x", "centroid_y", *_MEASURES)


def measure(mask: ObjectMask, image: Pixels, pixel_size: float) -> list[float]:
    """The centroid, on pixel edges as boxes are, then _MEASURES. Lengths and the area are in units of `pixel_size`."""
    pixels = np.ascontiguousarray(mask.pixels()).view(np.uint8)
    moments = cv2.moments(pixels)
    area = moments["m00"]
    # Through the centres of the border pixels, holes included.
    contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    perimeter = sum(cv2.arcLength(contour, closed=True) for contour in contours)
    # Of the ellipse with the same second moments.
    mean, spread = moments["mu20"] + moments["mu02"], math.hypot(moments["mu20"] - moments["mu02"], 2 * moments["mu11"])
    axes = [math.sqrt(max(8 * (mean + sign * spread) / area, 0)) * pixel_size for sign in (1, -1)]
    centroid = [mask.left + moments["m10"] / area + 0.5, mask.top + moments["m01"] / area + 0.5]
    parts = (image[mask.window][..., at : at + OPENCV_CHANNELS] for at in range(0, image.shape[2], OPENCV_CHANNELS))
    intensity = sum(sum(cv2.mean(part, pixels)) for part in parts) / image.shape[2]
    return [*centroid, area * pixel_size**2, perimeter * pixel_size, *axes, intensity]


@dataclass(frozen=True)
class ObjectEncoder:
    """Each page's lines of the two tables."""

    folder: Path
    classes: tuple[str, ...]
    counted: range  # the labels that are objects
    pixel_size: float

    def encode(self, page: Page, objects: ScoredBoxes, pixels: Pixels) -> tuple[bytes, bytes]:
        place = path_from(self.folder, page.path), page.number
        counts = np.bincount(objects.boxes.labels, minlength=len(self.classes))[self.counted].tolist()
        return csv_lines((*place, *row) for row in self._rows(objects, pixels)), csv_lines(
            [(*place, sum(counts), *counts)]
        )

    def _rows(self, objects: ScoredBoxes, pixels: Pixels) -> Iterator[list[object]]:
        masks = objects.masks
        for row, corners in enumerate(objects.boxes.corners.tolist()):
            left, top, right, bottom = corners
            measures = (
                measure(masks[row], pixels, self.pixel_size) if masks else [(left + right) / 2, (top + bottom) / 2]
            )
            numbers = [float(f"{value:.8g}") for value in (round(objects.scores[row].item(), 6), *corners, *measures)]
            yield [self.classes[objects.boxes.labels[row]], *numbers, *([] if masks else [""] * len(_MEASURES))]


class ObjectWriter:
    def __init__(self, folder: Path, encoder: ObjectEncoder, spool: IO[bytes]) -> None:
        names = [f"count_{encoder.classes[label]}" for label in encoder.counted]
        self._tables = {
            folder / OBJECTS_CSV: (_COLUMNS, ReorderBuffer(spool)),
            folder / COUNTS_CSV: (("image", "page", "count", *names), ReorderBuffer(spool)),
        }

    def add(self, page_id: int, lines: tuple[bytes, bytes]) -> None:
        for (_, buffer), content in zip(self._tables.values(), lines, strict=True):
            buffer.add(page_id, content)

    def finish(self) -> None:
        for path, (header, buffer) in self._tables.items():
            with atomic_file(path) as file:
                file.write(csv_lines([header], "utf-8-sig"))  # Excel needs the mark to read UTF-8
                file.writelines(map(buffer.get, buffer.in_order()))
