"""The one image loader. Every command sees an image as this module gives it: upright, without alpha, at full depth."""

import base64
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from unet.errors import InputError
from unet.files.parsing import read_json
from unet.imaging import tiff_pages
from unet.structures.records import Pixels

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"})
MAX_PIXELS = 250_000_000
MAX_CHANNELS = 64
UPRIGHT = 1  # the EXIF orientation of an image that needs no turning

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_PNG_DEPTH_OFFSET = 24
_SAVE_AGAIN = "Save it again as JPEG, PNG, TIFF, WebP or BMP."

Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below a large scan; MAX_PIXELS replaces it


def load_image(path: Path | str, page: int | None = None) -> Pixels:
    """Height x width x channels, uint8 or uint16. A TIFF with several pages needs `page`, counted from 0."""
    return load_with_orientation(Path(path), page)[0]


def load_with_orientation(path: Path, page: int | None = None) -> tuple[Pixels, int]:
    """The upright pixels, and the EXIF orientation that was applied to get them."""
    with decoding(path):
        if page is not None and tiff_pages.is_tiff(path):
            stored, orientation = _decode_tiff(tiff_pages.open_page(path, page))
        else:
            data = _image_bytes(path)
            stored, orientation = _decode_tiff(_sole_page(data)) if data.startswith(tiff_pages.MAGIC) else _decode(data)
        return np.ascontiguousarray(turn_upright(stored, orientation)), orientation


def count_pages(path: Path) -> int:
    """Those that `load_image` can be asked for. It reads no pixels."""
    with decoding(path):
        return tiff_pages.count_pages(path)


def pixels_from_pil(image: Image.Image) -> Pixels:
    """What `load_image` gives, for an image that is already open."""
    with decoding("The image"):
        check_size(image.height, image.width)
        stored = _convert(image)  # first, because Pillow turns a TIFF as it loads it, and then drops the tag
        return np.ascontiguousarray(turn_upright(stored, exif_orientation(image)))


@contextmanager
def decoding(name: Path | str) -> Iterator[None]:
    """Turns whatever a decoder raises into an error that names the file."""
    try:
        yield
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: is not an image that can be read. {_SAVE_AGAIN}") from error
    except _UnusableError as error:
        raise InputError(f"{name}: {error}") from error
    except (OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, struct.error, cv2.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{name}: cannot be opened ({error.strerror}). Check the path.") from error
        raise InputError(f"{name}: cannot be decoded ({error}). {_SAVE_AGAIN}") from error


def open_image(data: bytes, *other_formats: str) -> Image.Image:
    """Reads the header only, and refuses an image past the limit."""
    image = Image.open(io.BytesIO(data), formats=(*_FORMATS, *other_formats))
    check_size(image.height, image.width)
    return image


def check_size(height: int, width: int, channels: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise _UnusableError(f"has {width} x {height} pixels, over the limit of {MAX_PIXELS:,}. Cut it into parts.")
    if channels > MAX_CHANNELS:
        raise _UnusableError(f"has {channels} channels, over the limit of {MAX_CHANNELS}. Keep those that matter.")


def exif_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    return int(orientation) if orientation in range(1, 9) else UPRIGHT


def turn_upright(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of the pixels as an EXIF orientation says to show them."""
    turned = stored.swapaxes(0, 1) if orientation >= 5 else stored
    return turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


class _UnusableError(Exception):
    """A sound file that this product cannot use. The message follows the file's name."""


def _image_bytes(path: Path) -> bytes:
    if path.name.lower().endswith(".json"):  # LabelMe can hold the only copy of an image
        return base64.b64decode(read_json(path)["imageData"])
    return path.read_bytes()


def _decode(data: bytes) -> tuple[Pixels, int]:
    image = open_image(data)
    if image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False):
        raise _UnusableError("is an animation. Save each frame as its own image.")
    is_png = image.format == "PNG"
    is_deep = is_png and data[_PNG_DEPTH_OFFSET] == 16  # Pillow would reduce 16-bit colour to 8 bits
    is_plain = image.mode in ("L", "RGB") and "transparency" not in image.info and image.format != "BMP"
    stored = _decode_with_opencv(data) if is_deep or is_plain else _convert(image)  # OpenCV is twice as fast
    # Pillow decodes a whole PNG to look for EXIF data at its end.
    return stored, UPRIGHT if is_png and b"eXIf" not in data else exif_orientation(image)


def _decode_with_opencv(data: Any) -> Pixels:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is damaged or cut short")
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.shape[2] == 4:
        return _on_white(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


def _convert(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        return _as_unsigned(np.array(image))[..., None]
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        return _on_white(np.array(image.convert(mode + "A")))
    return np.atleast_3d(np.array(image.convert(mode)))


def _on_white(pixels: Pixels) -> Pixels:
    """Transparent pixels hold arbitrary colours, often black under black ink. Viewers show them as paper."""
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    white = np.iinfo(pixels.dtype).max
    if alpha.min() == white:
        return colour
    ink = ((white - colour).astype(np.uint32) * alpha + white // 2) // white
    return (white - ink).astype(pixels.dtype)


def _as_unsigned(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "f" or pixels.min() < 0 or pixels.max() > np.iinfo(np.uint16).max:
        raise _UnusableError(f"holds {pixels.dtype.name} values. Scale it to unsigned 8 or 16 bits.")
    return pixels.astype(np.uint16, copy=False)


def _sole_page(data: bytes) -> tiff_pages.Stream:
    offsets = tiff_pages.page_offsets(io.BytesIO(data))
    if len(offsets) > 1:
        raise _UnusableError(f"is a TIFF with {len(offsets)} pages. Save each page as its own image.")
    return tiff_pages.starting_at(io.BytesIO(data), offsets[0])


def _decode_tiff(stream: Any) -> tuple[Pixels, int]:
    """Its first page."""
    import tifffile  # slow to import, and most datasets have no TIFF

    with tifffile.TiffFile(stream) as file:
        chosen = file.pages.first
        check_size(chosen.imagelength, chosen.imagewidth, chosen.samplesperpixel)
        tag = chosen.tags.valueof(ExifTags.Base.Orientation)
        orientation = int(tag) if tag in range(1, 9) else UPRIGHT
        is_grey_or_rgb = chosen.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if is_grey_or_rgb and chosen.bitspersample >= 8 and chosen.compression in tifffile.TIFF.DECOMPRESSORS:
            return _tiff_samples(chosen), orientation
        return turn_back(_decode_compressed_tiff(stream, chosen), orientation), orientation


def turn_back(upright: NDArray[Any], orientation: int) -> NDArray[Any]:
    """The inverse of `turn_upright`."""
    return turn_upright(upright, {6: 8, 8: 6}.get(orientation, orientation))


def _tiff_samples(page: Any) -> Pixels:
    """Any number of channels, which neither Pillow nor OpenCV reads."""
    try:
        samples = page.asarray(maxworkers=1)
    except Exception as error:  # each codec raises its own type
        raise ValueError(error) from error
    pixels = _as_unsigned(np.moveaxis(samples, 0, -1) if page.axes == "SYX" else np.atleast_3d(samples))
    return _on_white(pixels) if _has_alpha(page) else pixels


def _has_alpha(page: Any) -> bool:
    return page.samplesperpixel in (2, 4) and len(page.extrasamples) == 1 and page.extrasamples[0] != 0


def _decode_compressed_tiff(stream: Any, page: Any) -> Pixels:
    """Upright pixels, through the codecs (LZW, JPEG, fax) and colour models that only libtiff has."""
    is_cmyk = page.photometric == 5
    is_deep_colour = page.bitspersample > 8 and page.samplesperpixel > 1
    has_bands = page.samplesperpixel not in (1, 3) and not _has_alpha(page) and not is_cmyk
    if has_bands or (is_deep_colour and (is_cmyk or page.planarconfig != 1)):
        raise _UnusableError(
            f"has {page.samplesperpixel} channels of {page.bitspersample} bits in a layout that cannot be read. "
            "Save it with deflate (ZIP) compression or none, or run: pip install imagecodecs"
        )
    if is_deep_colour:
        return _as_unsigned(_decode_with_opencv(stream.getvalue()))
    return _convert(Image.open(stream, formats=["TIFF"]))
