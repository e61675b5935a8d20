"""Decoding JPEG and WebP with OpenCV. Pillow refuses even the header of a large one, by a limit that is the host's."""

import re
import struct
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import ExifTags, Image

from unet.imaging.raster import UPRIGHT, Raster, UnusableError, check_size, valid_orientation

JPEG_MAGIC = b"\xff\xd8\xff"
ANIMATION = "is an animation. Save each frame as its own image."

_JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # those that a length follows
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def is_webp(data: bytes) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WEBP"


def read_jpeg(data: bytes) -> Raster:
    segments = list(_jpeg_segments(data))
    frames = [content for marker, content in segments if marker in _START_OF_FRAME]
    if not frames or frames[0][0] != 8:
        raise ValueError("it has no 8-bit frame")
    height, width, channels = struct.unpack_from(">HHB", frames[0], 1)
    check_size(height, width)
    notes = [content for marker, content in segments if marker == _APP1]
    exif = b"".join(note[6:] for note in notes if note.startswith(b"Exif\0\0"))
    orientation = _orientation(exif, b"".join(note for note in notes if note.startswith(b"http://ns.adobe.com/xap/")))
    if channels == 4:  # OpenCV only approximates CMYK
        image = Image.frombytes("CMYK", (width, height), data, "jpeg", "CMYK;I", "")
        return Raster(np.array(image.convert("RGB")), orientation)
    return read_with_opencv(data, orientation, is_rgb=channels == 3)


def read_webp(data: bytes) -> Raster:
    chunks = list(_webp_chunks(data))
    if sum(name == b"ANMF" for name, _ in chunks) > 1:
        raise UnusableError(ANIMATION)
    named = dict(chunks)
    if canvas := named.get(b"VP8X"):  # without one, a side is under 16,384 pixels
        check_size(int.from_bytes(canvas[7:10], "little") + 1, int.from_bytes(canvas[4:7], "little") + 1)
    raster = read_with_opencv(data, _orientation(named.get(b"EXIF", b""), named.get(b"XMP ", b"")))
    check_size(*raster.samples.shape)
    return raster


def read_with_opencv(data: bytes, orientation: int, is_rgb: bool = False) -> Raster:
    """An image that is known to have three channels of 8 bits is decoded straight into their order."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION if is_rgb else cv2.IMREAD_UNCHANGED
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ValueError("it is damaged or cut short")
    if is_rgb or pixels.ndim == 2:
        return Raster(pixels if is_rgb else pixels[..., None], orientation)
    has_alpha = pixels.shape[2] == 4
    conversion = cv2.COLOR_BGRA2RGBA if has_alpha else cv2.COLOR_BGR2RGB
    return Raster(cv2.cvtColor(pixels, conversion, dst=pixels), orientation, has_alpha)


def exif_orientation(image: Image.Image) -> int:
    return valid_orientation(image.getexif().get(ExifTags.Base.Orientation))


def _orientation(exif: bytes, xmp: bytes) -> int:
    if not exif and not xmp:
        return UPRIGHT
    carrier = Image.Image()
    carrier.info = {"exif": exif, "xmp": xmp}
    try:
        return exif_orientation(carrier)
    except (SyntaxError, struct.error):  # damaged metadata does not spoil the pixels
        return UPRIGHT


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The marker and content of each segment before the pixels."""
    end = 0
    while (marker := _JPEG_MARKER.search(data, end)) and marker[1][0] != _START_OF_SCAN:
        start = marker.end()
        end = start + int.from_bytes(data[start : start + 2])
        yield marker[1][0], data[start + 2 : end]


def _webp_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 12
    while start + 8 <= len(data):
        name, length = struct.unpack_from("<4sI", data, start)
        yield name, data[start + 8 : start + 8 + length]
        start += 8 + length + length % 2
