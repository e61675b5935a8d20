"""The one image loader. Every command sees an image as this module gives it: upright, opaque, at full depth."""

import base64
import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from unet.errors import InputError
from unet.files.parsing import read_json
from unet.imaging import photos, tiff
from unet.imaging.photos import exif_orientation
from unet.imaging.raster import UPRIGHT, Alpha, Raster, UnusableError, check_size, darken, turn_upright
from unet.structures.records import Pixels

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"})
MASK_SUFFIXES = IMAGE_SUFFIXES | {".gif"}

# To predict on. In a dataset, such files are more often masks or leftovers.
READABLE_SUFFIXES = IMAGE_SUFFIXES | {".gif", ".avif", ".jp2", ".pbm", ".pgm", ".ppm"}

_PILLOW_READERS: dict[bytes, Any] = {  # by a pattern of the file's first bytes
    rb"\x89PNG": PngImageFile,
    rb"BM": BmpImageFile,
    rb"GIF8": GifImageFile,
    rb"....ftypavi[fs]": AvifImageFile,
    rb"\0\0\0\x0cjP  ": Jpeg2KImageFile,
    rb"P[1-6]\s": PpmImageFile,
}
_DECODING_ERRORS = OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, RuntimeError
_PNG_DEPTH_OFFSET = 24
ALPHA_DOUBT = (
    "has a last band that is marked as transparency, but looks like depth, infrared or other data. To learn from it, "
    "train with Data.alpha = 'channel'. To lay the image on white, train with Data.alpha = 'transparency'. To do "
    "neither, save the image without that band."
)
_SAVE_AGAIN = "Save it again as JPEG, PNG, TIFF, WebP or BMP."
_NO_IMAGE = f"is not an image that can be read. {_SAVE_AGAIN}"


def load_image(path: Path | str, page: int | None = None, alpha: Alpha | None = "transparency") -> Pixels:
    """Height x width x channels, uint8 or uint16. A TIFF with several pages needs `page`, counted from 0.

    With no `alpha`, a band that is marked as alpha but does not look like transparency is refused.
    """
    return load_with_orientation(Path(path) if isinstance(path, str) else path, page, alpha)[0]


def alpha_of(channels: int, stated: Alpha | None) -> Alpha | None:
    """For a model or a record with that many channels. Only a band that was kept makes them 2 or 4."""
    return "channel" if channels in (2, 4) else stated


def load_with_orientation(
    path: Path, page: int | None = None, alpha: Alpha | None = "transparency"
) -> tuple[Pixels, int]:
    """The upright pixels, and the EXIF orientation that was applied to get them."""
    with decoding(path):
        is_page = page is not None and tiff.is_tiff(path)
        raster = tiff.read_page(path, page or 0) if is_page else _read_image(_image_bytes(path))
        return _pixels(raster, alpha), raster.orientation


def count_pages(path: Path) -> int:
    """The number of pages that `load_image` can be asked for. It reads no pixels."""
    with decoding(path):
        return tiff.count_pages(path)


def page_decoders(name: str, data: bytes, alpha: Alpha | None) -> list[Callable[[], Pixels]]:
    """For a file in memory. Each gives what `load_image` does for one page."""

    def decode(read: Callable[[], Raster]) -> Pixels:
        with decoding(name):
            return _pixels(read(), alpha)

    with decoding(name):
        readers = tiff.page_readers(data) if data.startswith(tiff.MAGIC) else [partial(_read_image, data)]
    return [partial(decode, read) for read in readers]


def is_image(data: bytes) -> bool:
    """By its first bytes."""
    is_pillows = any(re.match(magic, data, re.DOTALL) for magic in _PILLOW_READERS)
    return is_pillows or data.startswith((photos.JPEG_MAGIC, *tiff.MAGIC)) or photos.is_webp(data)


def pixels_from_pil(image: Image.Image, alpha: Alpha | None = "transparency", name: str = "The image") -> Pixels:
    """What `load_image` gives, for an image that is already open."""
    with decoding(name):
        check_size(image.height, image.width)
        raster = _convert(image)  # first, because Pillow turns a TIFF as it loads it, and then drops the tag
        tags = getattr(image, "tag_v2", {})
        if image.mode.startswith("I;16") and tags.get(PHOTOMETRIC_INTERPRETATION) == 0:  # WhiteIsZero
            raster = Raster(~raster.samples)  # which Pillow applies only up to 8 bits
        return _pixels(raster._replace(orientation=exif_orientation(image), is_tiff=bool(tags)), alpha)


def read_mask(data: bytes, lossy: bool = False) -> Raster:
    """The values that a mask file stores, and not the colours that a viewer shows for them."""
    if data.startswith(photos.JPEG_MAGIC):
        if lossy:
            return photos.read_jpeg(data)
        raise UnusableError(
            "is a JPEG, whose compression invents values. If it shows one class, set Data.masks_hold = 'foreground'. "
            "Otherwise export the masks as PNG."
        )
    if data.startswith(tiff.MAGIC):
        return tiff.read_sole_page(data, is_mask=True)
    if photos.is_webp(data):
        return photos.read_webp(data)
    image = open_image(data)
    if getattr(image, "n_frames", 1) > 1:
        raise UnusableError("has several pages. Save the mask as one PNG.")
    if image.mode in ("RGB", "RGBA") and _is_deep_png(image, data):
        raise UnusableError("has several channels of 16 bits. Save the mask with one channel.")
    samples = np.atleast_3d(np.array(image.convert("L") if image.mode == "1" else image))
    colours = image.getpalette() if image.mode == "P" else None
    palette = np.array(colours, np.uint8).reshape(-1, 3) if colours else None
    return Raster(samples, exif_orientation(image), samples.shape[2] in (2, 4), palette)


@contextmanager
def decoding(name: Path | str) -> Iterator[None]:
    """Turns whatever a decoder raises into an error that names the file."""
    try:
        yield
    except UnusableError as error:
        raise InputError(f"{name}: {error}") from error
    except (*_DECODING_ERRORS, struct.error, cv2.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{name}: cannot be opened ({error.strerror}). Check the path.") from error
        raise InputError(f"{name}: cannot be decoded ({error}). {_SAVE_AGAIN}") from error


def open_image(data: bytes) -> Image.Image:
    """Reads the header alone. `Image.open` would apply the host's size limit in place of ours."""
    for magic, reader in _PILLOW_READERS.items():
        if re.match(magic, data, re.DOTALL):
            image = reader(io.BytesIO(data))
            check_size(image.height, image.width)
            return image
    raise UnusableError(_NO_IMAGE)


def _image_bytes(path: Path) -> bytes:
    if path.name.lower().endswith(".json"):  # LabelMe can hold the only copy of an image
        return base64.b64decode(read_json(path)["imageData"])
    return path.read_bytes()


def _read_image(data: bytes) -> Raster:
    if data.startswith(photos.JPEG_MAGIC):
        return photos.read_jpeg(data)
    if data.startswith(tiff.MAGIC):
        return tiff.read_sole_page(data)
    if photos.is_webp(data):
        return photos.read_webp(data)
    image = open_image(data)
    if getattr(image, "is_animated", False):
        raise UnusableError(photos.ANIMATION)
    # OpenCV is twice as fast, and Pillow would reduce 16-bit colour to 8 bits.
    is_plain = image.format == "PNG" and image.mode in ("L", "RGB") and "transparency" not in image.info
    raster = photos.read_with_opencv(data, UPRIGHT) if is_plain or _is_deep_png(image, data) else _convert(image)
    # Pillow decodes a whole PNG to look for EXIF data at its end.
    has_exif = "exif" in image.info or b"eXIf" in data
    return raster._replace(orientation=exif_orientation(image)) if has_exif else raster


def _is_deep_png(image: Image.Image, data: bytes) -> bool:
    return image.format == "PNG" and data[_PNG_DEPTH_OFFSET] == 16


def _convert(image: Image.Image) -> Raster:
    if image.mode.startswith(("I", "F")):
        return Raster(np.array(image)[..., None])
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        return Raster(np.array(image.convert(mode + "A")), has_alpha=True)
    return Raster(np.atleast_3d(np.array(image.convert(mode))))


def _pixels(raster: Raster, alpha: Alpha | None) -> Pixels:
    samples = _as_unsigned(raster.samples)
    pixels, opacity = (samples[..., :-1], samples[..., -1:]) if raster.has_alpha else (samples, None)
    if raster.palette is not None:
        pixels = raster.palette[pixels[..., 0]]
    if opacity is not None and alpha == "channel":
        pixels = np.concatenate([pixels, opacity], axis=2)
    elif opacity is not None and opacity.min() < np.iinfo(opacity.dtype).max:
        if alpha is None and _may_be_data(opacity, raster.is_tiff):
            raise UnusableError(ALPHA_DOUBT)
        # Transparent pixels hold arbitrary colours, often black under black ink. Viewers show them as paper.
        pixels = np.minimum(pixels, opacity) + ~opacity if raster.is_premultiplied else ~darken(~pixels, opacity)
    return np.ascontiguousarray(turn_upright(pixels, raster.orientation))


def _may_be_data(opacity: Pixels, is_tiff: bool) -> bool:
    """Transparency is mostly all or nothing. Outside TIFF it is also meant, so thin, soft strokes pass for it."""
    opaque, clear = np.count_nonzero(opacity == np.iinfo(opacity.dtype).max), np.count_nonzero(opacity == 0)
    between = opacity.size - opaque - clear
    return bool(between >= opaque if is_tiff else between > opaque + clear or not (opaque or between))


def _as_unsigned(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "f" or pixels.min() < 0 or pixels.max() > np.iinfo(np.uint16).max:
        raise UnusableError(f"holds {pixels.dtype.name} values. Scale it to unsigned 8 or 16 bits.")
    return pixels.astype(np.uint16, copy=False)
