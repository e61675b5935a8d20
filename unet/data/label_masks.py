"""An image's mask, made on demand from its mask file and its shapes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.data.class_lines import COLOUR
from unet.data.readers.entry import Shape
from unet.data.shapes import rasterise
from unet.errors import InputError
from unet.imaging.canvas import scale_mask
from unet.imaging.images import decoding, read_mask
from unet.imaging.photos import JPEG_MAGIC
from unet.imaging.raster import UPRIGHT, Raster, turn_back, turn_upright
from unet.structures.boxes import MAX_BOXES_PER_IMAGE
from unet.structures.records import IGNORE, Mask

DEFAULT_IGNORE_VALUE = 255
NO_CLASS = -1  # what masks of a signed type hold where they are not labelled
MAX_MASK_VALUES = MAX_BOXES_PER_IMAGE + 2  # more come from blurring or lossy compression
SOFT_CURE = "For one class with soft edges, set Data.masks_hold = 'foreground'."
_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True, slots=True)
class MaskContents:
    """What a mask file holds. A key is a value or a colour, as in a class file."""

    path: Path
    size: tuple[int, int]
    counts: dict[int, int]  # pixels per key
    palette: dict[int, int] | None  # per index in use, the key of its colour
    digest: bytes
    others: tuple[Path, ...] = ()  # as in `MaskFile`
    foreground: bool = False


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: Path
    classes: dict[int, int]  # the mask class, or IGNORE, per key
    orientation: int = UPRIGHT
    others: tuple[Path, ...] = ()  # painted over it
    foreground: bool = False

    def read(self) -> Mask:
        keys = _merged_keys((self.path, *self.others), self.foreground)[0]
        if keys.dtype == np.uint8:
            table = np.array([self.classes.get(key, IGNORE) for key in range(256)], np.uint8)
            mask = cv2.LUT(keys, table)
        else:
            known = sorted(self.classes)
            table = np.array([self.classes[key] for key in known], np.uint8)
            mask = table[np.searchsorted(known, keys).clip(max=len(known) - 1)]
        return np.ascontiguousarray(turn_upright(mask, self.orientation), np.uint8)


@dataclass(frozen=True, slots=True)
class LabelMask:
    """The `MaskSource` of every format: a file or plain background, with shapes painted over it in order."""

    size: tuple[int, int]
    file: MaskFile | None = None
    painted: tuple[tuple[Shape, int], ...] = ()
    orientation: int = UPRIGHT  # of the pixels that the shapes were drawn on

    def render(self, height: int, width: int) -> Mask:
        mask = self.file.read() if self.file else np.zeros(self.size, np.uint8)
        canvas = turn_back(mask, self.orientation)
        for shape, value in self.painted:
            for window, inside in rasterise(shape, *canvas.shape):
                np.copyto(canvas[window], np.uint8(value), where=inside)
        return scale_mask(mask, (height, width))


def inspect_mask(path: Path, others: Sequence[Path] = (), foreground: bool = False) -> MaskContents:
    keys, palette = _merged_keys((path, *others), foreground)
    if keys.dtype == np.uint8:
        histogram = count_values(keys)
        values, pixels = np.flatnonzero(histogram), histogram[histogram > 0]
    else:
        values, pixels = _count_runs(keys.ravel())
    if len(values) > MAX_MASK_VALUES:
        raise InputError(f"{path}: has {len(values):,} different values. Give each class one flat colour. {SOFT_CURE}")
    counts = dict(zip(values.tolist(), pixels.tolist(), strict=True))
    used = palette and {index: palette[index] if index < len(palette) else COLOUR for index in counts}
    size, digest = (keys.shape[0], keys.shape[1]), hashlib.sha256(keys.data).digest()
    return MaskContents(path, size, counts, used or None, digest, tuple(others), foreground)


def count_values(mask: Mask) -> NDArray[np.int64]:
    """Pixels per value from 0 to 255. Several times faster than `bincount`, which first widens every pixel."""
    flat = mask.reshape(1, -1)
    parts = (flat[:, start : start + _EXACT_IN_FLOAT32] for start in range(0, mask.size, _EXACT_IN_FLOAT32))
    histograms = (cv2.calcHist([part], [0], None, [256], [0, 256]).ravel().astype(np.int64) for part in parts)
    return sum(histograms, np.zeros(256, np.int64))


def _count_runs(keys: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The distinct keys and their pixel counts. Sorting a mask's runs is far cheaper than sorting its pixels."""
    starts = np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1])
    values, rows = np.unique(keys[starts], return_inverse=True)
    return values, np.bincount(rows, np.diff(starts, append=len(keys))).astype(np.int64)


def _merged_keys(paths: Sequence[Path], foreground: bool) -> tuple[NDArray[Any], list[int] | None]:
    merged, palette = read_keys(paths[0], foreground)
    for path in paths[1:]:
        keys = read_keys(path, foreground)[0]
        if keys.shape != merged.shape:
            raise InputError(f"{path}: has another size than {paths[0]}. Give the masks the size of their image.")
        merged = np.where((keys == 0) | (keys == COLOUR), merged, keys)
    return merged, palette


def read_keys(path: Path, foreground: bool = False) -> tuple[NDArray[Any], list[int] | None]:
    """Each upright pixel's key, and the key of each colour in the palette, if the file has one."""
    with decoding(path):
        raster = read_mask(data := path.read_bytes(), lossy=foreground)
    if foreground:
        is_bright = _is_bright(raster, is_jpeg=data.startswith(JPEG_MAGIC))
        return np.ascontiguousarray(turn_upright(is_bright, raster.orientation)) * np.uint8(255), None
    samples, palette = raster.samples, None if raster.palette is None else _colour_keys(raster.palette).tolist()
    keys = _keys_of_values(samples[..., 0], path) if samples.shape[2] == 1 else _keys_of_colours(samples, path)
    return np.ascontiguousarray(turn_upright(keys, raster.orientation)), palette


def _is_bright(raster: Raster, is_jpeg: bool) -> NDArray[np.bool_]:
    """Above half the range, which is that of 1, 8 or 16 bits, whichever first holds the values."""
    samples = raster.samples[..., :-1] if raster.has_alpha else raster.samples
    values = (samples if raster.palette is None else raster.palette[samples[..., 0]]).max(2)
    if raster.has_alpha and (alpha := raster.samples[..., -1]).min() < alpha.max():
        values = np.minimum(values, alpha) if values.any() else alpha
    highest = 255 if is_jpeg else np.nanmax(values)
    return np.asarray(values > (0.5 if highest < 2 else 127.5 if highest < 256 else 32767.5))


def _keys_of_values(pixels: NDArray[Any], path: Path) -> NDArray[Any]:
    if pixels.dtype == np.uint8:
        return pixels
    if not np.array_equal(pixels, np.round(pixels)) or np.abs(pixels).max() >= COLOUR:
        raise InputError(f"{path}: holds values that are not class numbers. Save whole numbers. {SOFT_CURE}")
    return pixels.astype(np.int32)


def _keys_of_colours(pixels: NDArray[np.uint8], path: Path) -> NDArray[Any]:
    """Each pixel's key. Grey stored as RGB gives values, and transparent counts as black."""
    if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
        raise InputError(f"{path}: has {pixels.shape[2]} channels of {pixels.dtype}. Save the mask with one channel.")
    if pixels.shape[2] in (2, 4):
        pixels, is_drawn = pixels[..., :-1], pixels[..., -1:] > 0
        if not is_drawn.all():
            if (is_drawn & ~pixels.any(2, keepdims=True)).any():
                raise InputError(f"{path}: has both black and transparent pixels. Save it without transparency.")
            pixels = pixels * is_drawn
    first = pixels[..., 0]
    is_grey = all(np.array_equal(first, pixels[..., channel]) for channel in range(1, pixels.shape[2]))
    return first if is_grey else _colour_keys(pixels)


def _colour_keys(colours: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return COLOUR | red << 16 | green << 8 | blue
