"""What a program passes in, as pages: paths, bytes, streams, PIL images and arrays."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from unet.documents import pdf
from unet.documents.pages import Page, check_dpi, check_page_count, find_pages
from unet.errors import InputError, brief_reason
from unet.imaging.images import decoding, is_image, page_decoders, pixels_from_pil
from unet.imaging.raster import Alpha, check_size
from unet.structures.records import Pixels

type Input = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | ArrayLike

_KINDS = "Pass a path, a file's bytes, a binary stream, a PIL image or an array."
_BYTES = bytes | bytearray | memoryview
_PDF_MARK, _PDF_MARK_WITHIN = b"%PDF-", 1024
_LONGEST_PATH = 4096
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True)
class Inputs:
    """For a model with that many channels."""

    channels: int
    alpha: Alpha | None

    def pages(self, given: Input, dpi: int = pdf.DEFAULT_DPI, name: str | None = None) -> list[Page]:
        """A single page holds its own copy, so the caller may close a stream or fill a buffer again."""
        check_dpi(dpi)
        if isinstance(given, str | os.PathLike):
            return _pages_at(os.fspath(given), dpi)
        if isinstance(given, _BYTES) or hasattr(given, "read"):
            name = name or "the file"
            return self._pages_in(name, _content(name, given), dpi)
        name = name or "the image"
        if isinstance(given, Image.Image):
            return _image_pages(name, self._frames(name, given))
        pixels = self._array_pixels(name, given)
        return _image_pages(name, [lambda: pixels])

    def photo_at(self, given: Input) -> Page | None:
        """The page of a JPEG or PNG file, else None. For a small one, `pages` holds the GIL longer than decoding."""
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
        if not (path.lower().endswith(_PHOTO_SUFFIXES) and os.path.isfile(path)):  # noqa: PTH113 (Path's can raise)
            return None
        file = Path(path).absolute()
        return Page(1, file.stem, file)

    def each_of(self, images: Iterable[Input]) -> Iterator[Input]:
        """Refuses one input, whose letters, lines or rows would pass for several."""
        shape = tuple(getattr(images, "shape", ()))
        is_one_array = len(shape) == 2 or (len(shape) == 3 and self._has_channels_last(shape))
        is_one = is_one_array or isinstance(images, str | _BYTES | Mapping) or hasattr(images, "readline")
        try:
            each = None if is_one else iter(images)
        except TypeError:
            each = None
        if each is None:
            raise InputError("predict_many takes several images, such as a list or a generator. For one, use predict.")
        return each

    def _pages_in(self, name: str, data: bytes, dpi: int) -> list[Page]:
        if is_image(data):
            return _image_pages(name, page_decoders(name, data, self.alpha))
        if _PDF_MARK not in data[:_PDF_MARK_WITHIN]:
            raise InputError(f"{name}: is no PDF, and no image that can be read. Save it as JPEG, PNG, TIFF or PDF.")
        count = pdf.count_pages(Path(name), data)
        check_page_count(name, count)
        return [Page(number, name, Path(name), number, count, dpi, data=data) for number in range(1, count + 1)]

    def _frames(self, name: str, image: Image.Image) -> list[Callable[[], Pixels]]:
        """Every page of a TIFF. Of any other image, the frame that it shows."""
        with decoding(name):
            count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        if count == 1:
            pixels = pixels_from_pil(image, self.alpha, name)
            return [lambda: pixels]
        lock, shown = threading.Lock(), image.tell()

        def decode(index: int) -> Pixels:
            with lock, decoding(name):
                image.seek(index)
                try:
                    return pixels_from_pil(image, self.alpha, name)
                finally:
                    image.seek(shown)

        return [partial(decode, index) for index in range(count)]

    def _array_pixels(self, name: str, given: Any) -> Pixels:
        try:
            array = np.asarray(given)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name}: is no array ({brief_reason(error)}). {_KINDS}") from error
        if not array.ndim:
            raise InputError(f"{name}: is of the type {type(given).__name__}. {_KINDS}")
        pixels = np.atleast_3d(array)
        is_picture = array.ndim in (2, 3) and array.size and self._has_channels_last(pixels.shape)
        if array.dtype not in (np.uint8, np.uint16) or not is_picture:
            raise InputError(
                f"{name}: is a {array.dtype} array of shape {array.shape}. "
                "Pass height x width x channels in RGB order, as uint8 (0 to 255) or uint16."
            )
        with decoding(name):
            check_size(*pixels.shape)
        if pixels.dtype == np.uint8 and pixels.shape[2] == 4 and self.channels < 4:
            return pixels_from_pil(Image.fromarray(pixels), self.alpha, name)  # the fourth channel is alpha
        return np.array(pixels, order="C")

    def _has_channels_last(self, shape: tuple[int, ...]) -> bool:
        return shape[2] <= max(self.channels, 4)


def _pages_at(path: str, dpi: int) -> list[Page]:
    if not path or len(path) > _LONGEST_PATH or "\0" in path:
        raise InputError(f"{path[:40]!r} is not a path. Pass a file's content as bytes, not as text or base64.")
    if os.path.isdir(Path(path).expanduser()):  # noqa: PTH112 (before Python 3.14, Path.is_dir can raise)
        raise InputError(f"{path}: is a folder. Name one file.")
    pages = find_pages([Path(path)], dpi)
    if pages[0].fault:
        raise InputError(pages[0].fault)
    return pages


def _content(name: str, given: Any) -> bytes:
    """A stream is read from where it stands, and stays open."""
    try:
        data = given if isinstance(given, _BYTES) else given.read()
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{name}: cannot be read ({brief_reason(error)}). Pass a stream open as 'rb'.") from error
    if not isinstance(data, _BYTES):
        raise InputError(f"{name}: its read() gives {type(data).__name__}, not bytes. {_KINDS}")
    if not data:
        raise InputError(f"{name}: is empty." + ("" if data is given else " If it was read before, call seek(0)."))
    return bytes(data)


def _image_pages(name: str, decoders: list[Callable[[], Pixels]]) -> list[Page]:
    check_page_count(name, len(decoders))
    return [
        Page(number, name, Path(name), number, len(decoders), decode=decode)
        for number, decode in enumerate(decoders, 1)
    ]
