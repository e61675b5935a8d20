"""What every decoder gives, and the limits that it checks before it decodes."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_PIXELS = 250_000_000
MAX_CHANNELS = 64
UPRIGHT = 1  # the EXIF orientation of an image that needs no turning

Alpha = Literal["transparency", "channel"]  # what a band that the file marks as alpha is


class Raster(NamedTuple):
    samples: NDArray[Any]  # height x width x channels, not yet turned
    orientation: int = UPRIGHT
    has_alpha: bool = False  # in the last channel
    palette: NDArray[np.uint8] | None = None  # colours x RGB, which the first channel indexes
    is_premultiplied: bool = False
    is_tiff: bool = False  # whose writers mark any fourth band as alpha, unless told not to


class UnusableError(Exception):
    """A sound file that this product cannot use. The message follows the file's name."""


def check_size(height: int, width: int, channels: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise UnusableError(f"has {width} x {height} pixels, over the limit of {MAX_PIXELS:,}. Cut it into parts.")
    if channels > MAX_CHANNELS:
        raise UnusableError(f"has {channels} channels, over the limit of {MAX_CHANNELS}. Keep those that matter.")


def valid_orientation(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else UPRIGHT


def turn_upright(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of the pixels as an EXIF orientation says to show them."""
    turned = stored.swapaxes(0, 1) if orientation >= 5 else stored
    return turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def turn_back(upright: NDArray[Any], orientation: int) -> NDArray[Any]:
    """The inverse of `turn_upright`."""
    return turn_upright(upright, {6: 8, 8: 6}.get(orientation, orientation))


def darken(light: NDArray[Any], share: NDArray[Any]) -> NDArray[Any]:
    """The rounded product of unsigned samples, where the type's largest value stands for 1."""
    white = np.iinfo(light.dtype).max
    return ((light.astype(np.uint32) * share + white // 2) // white).astype(light.dtype)
