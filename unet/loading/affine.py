"""The random zoom, shift and rotation that put a sample on the canvas, as one matrix and one resampling."""

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.imaging.canvas import resample
from unet.loading.crops import Points
from unet.settings import Augmentation
from unet.structures.preprocessing import Size
from unet.structures.records import Pixels

Matrix = NDArray[np.float64]  # 2 x 3, from (x, y, 1) in the sample to (x, y) on the canvas, both on pixel edges
Axes = NDArray[np.bool_]  # for x and for y

UNMIRRORED = np.zeros(2, bool)
ASPECT_JITTER = 0.5  # of Augmentation.scale
# Interpolation smooths print and noise, so some samples only move by whole pixels and stay as sharp as at inference.
SHARP_SHARE = 0.15
UNIT_SQUARE = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def draw_placement(
    size: Size,
    canvas: Size,
    settings: Augmentation,
    rng: np.random.Generator,
    centre: Points | None = None,
    mirrored: Axes = UNMIRRORED,
) -> Matrix:
    """Places a whole image, or the crop around `centre`. With no strength, a whole image stays as it is."""
    image, frame = np.array(size[::-1]), np.array(canvas[::-1])
    zoom, rotation = _draw_distortion(settings, rng)
    zoomed = image * zoom
    if centre is None:
        # A smaller image floats within its old outline. A larger one fills the canvas before any of it is cut off.
        corner = rng.random(2) * (np.clip(zoomed, image, frame) - zoomed)
        pivot = corner + zoomed / 2
    else:
        corner = np.clip(
            frame / 2 - np.where(mirrored, image - centre, centre) * zoom, np.minimum(frame - zoomed, 0), 0
        )
        pivot = np.minimum(frame, zoomed) / 2
    shift = rng.uniform(-1, 1, 2) * (settings.shift or 0) * np.minimum(image, frame)
    offset = rotation @ (corner - pivot) + pivot + shift
    linear = rotation * zoom
    return np.column_stack([linear * np.where(mirrored, -1, 1), offset.round() + linear @ (image * mirrored)])


def draw_mirroring(settings: Augmentation, rng: np.random.Generator) -> Axes:
    """Draws nothing for an axis that is never mirrored."""
    count = ("none", "horizontal", "both").index(settings.mirror or "none")
    return np.pad(rng.random(count) < 0.5, (0, 2 - count))


def _draw_distortion(settings: Augmentation, rng: np.random.Generator) -> tuple[Points, Matrix]:
    if rng.random() < SHARP_SHARE:
        return np.ones(2), np.eye(2)
    scale = settings.scale or 0
    zoom, aspect, angle = rng.uniform(-1, 1, 3) * (scale, scale * ASPECT_JITTER, np.radians(settings.rotate))
    cos, sin = np.cos(angle), np.sin(angle)
    return (1 + zoom) * np.exp([aspect / 2, -aspect / 2]), np.array([[cos, -sin], [sin, cos]])


def warp(image: Pixels, matrix: Matrix, canvas: Size, interpolation: int, fill: int) -> Pixels:
    # OpenCV takes no source over 32767 px, so it gets only the part that reaches the canvas.
    linear, offset = matrix[:, :2], matrix[:, 2]
    reach = (UNIT_SQUARE * canvas[::-1] - offset) @ np.linalg.inv(linear).T
    last = np.array(image.shape[1::-1]) - 1
    start = np.clip(reach.min(axis=0) - 2, 0, last).astype(int)
    stop = np.clip(reach.max(axis=0) + 2, 0, last).astype(int) + 1
    window = image[start[1] : stop[1], start[0] : stop[0]]
    on_centres = np.column_stack([linear, offset + linear @ (start + 0.5) - 0.5])
    return resample(
        lambda part: cv2.warpAffine(part, on_centres, canvas[::-1], flags=interpolation, borderValue=(fill,) * 4),
        window,
    )


def move_corners(corners: NDArray[np.floating], matrix: Matrix) -> NDArray[np.float64]:
    """The upright boxes around the moved ones."""
    linear = matrix[:, :2].T
    centres = (corners[:, :2] + corners[:, 2:]) / 2 @ linear + matrix[:, 2]
    halves = (corners[:, 2:] - corners[:, :2]) / 2 @ np.abs(linear)
    return np.hstack([centres - halves, centres + halves])
