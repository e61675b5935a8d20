"""A kilobyte that tells an image's pixels from others', also after re-encoding. Checkpoints store it as it is."""

import hashlib
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.structures.records import Pixels

SIDE = 64  # of the thumbnail
GRID = (32, 16)  # rows and columns of the sketch

FINGERPRINT = np.dtype(
    [
        ("digest", "S16"),  # equal only for identical pixels
        ("size", "<u4", 2),
        ("brightness", "<f4"),  # from 0 to 255
        ("paper", "<f4"),  # the share of the pixels that are as bright as a page's ground
        ("sketch", "<f2", GRID[0] * GRID[1]),  # in grey levels
    ]
)
Fingerprints = NDArray[Any]  # of that type

# From a hash, because no random generator promises the same numbers in every version.
_BITS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"joint-unet").digest(SIDE * SIDE // 8), np.uint8))
_SIGNS = (_BITS.reshape(SIDE, SIDE).astype(np.float32) * 2 - 1) * np.float32(SIDE / np.sqrt(GRID[0] * GRID[1]))
_LARGE = 1024
_PAPER_LEVEL = 190
_TEXT_MARK, _TEXT_END = b"TEXT", 10


def pixels_digest(pixels: Pixels) -> bytes:
    digest = hashlib.sha256(b"%d %d" % pixels.shape[:2])
    digest.update(pixels.data)
    return digest.digest()


def fingerprint(pixels: Pixels, digest: bytes) -> bytes:
    """The sketch sums a grey thumbnail's detail in small blocks, with fixed random signs.

    That keeps the distances between images, and where they differ, but is no picture: a shared model shows none.
    """
    grey = _grey(pixels)
    thumbnail = cv2.resize(
        grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA if grey.size > SIDE**2 else cv2.INTER_LINEAR
    )
    detail = (thumbnail - cv2.blur(thumbnail, (5, 5))) * _SIGNS
    sketch = cv2.resize(detail, GRID[::-1], interpolation=cv2.INTER_AREA)
    paper = np.count_nonzero(grey > _PAPER_LEVEL) / grey.size
    return np.array(
        (digest[:16], pixels.shape[:2], cv2.mean(thumbnail)[0], paper, sketch.ravel()), FINGERPRINT
    ).tobytes()


def with_text(fingerprint: bytes, text_digest: bytes) -> bytes:
    """For a document whose exact text is known. The start of its digest then stands for that text."""
    start = (_TEXT_MARK + text_digest)[:_TEXT_END]
    return start + fingerprint[_TEXT_END:]


def differ_in_text(first: Fingerprints, second: Fingerprints) -> NDArray[np.bool_]:
    """Pair by pair, where both texts are known."""
    ours, theirs = (each["digest"].astype(f"S{_TEXT_END}") for each in (first, second))
    return np.strings.startswith(ours, _TEXT_MARK) & np.strings.startswith(theirs, _TEXT_MARK) & (ours != theirs)


def stack(fingerprints: Iterable[bytes]) -> Fingerprints:
    return np.frombuffer(b"".join(fingerprints), FINGERPRINT)


def _grey(pixels: Pixels) -> NDArray[np.float32]:
    """The luma, which JPEG keeps best. A large image is first reduced, to save memory."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.shape[2] == 3 else pixels
    grey = grey[..., 0] if pixels.shape[2] == 1 else grey
    if min(grey.shape[:2]) > 2 * _LARGE:
        grey = cv2.resize(grey, (_LARGE, _LARGE), interpolation=cv2.INTER_AREA)
    levels = grey.mean(2, np.float32) if grey.ndim == 3 else grey.astype(np.float32)
    return levels if pixels.dtype == np.uint8 else levels / 257
