"""Decoding the pages of a TIFF, with any number of channels."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from unet.imaging.raster import Raster, UnusableError, check_size, darken, turn_upright, valid_orientation

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PREVIEWS = ("thumbnail", "label", "macro")


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in MAGIC


def count_pages(path: Path) -> int:
    return len(_pages_in(path)) if is_tiff(path) else 1


def read_page(path: Path, page: int) -> Raster:
    index, offset = _pages_in(path)[page]
    with TiffFile(path) as file:
        return _decode(file, index, offset)


def page_readers(data: bytes) -> list[Callable[[], Raster]]:
    """For a file in memory. Each decodes one page."""

    def read(index: int, offset: int) -> Raster:
        with TiffFile(io.BytesIO(data)) as file:
            return _decode(file, index, offset)

    with TiffFile(io.BytesIO(data)) as file:
        pages = _find_pages(file)
    return [partial(read, *page) for page in pages] if len(pages) > 1 else [partial(read_sole_page, data)]


def read_sole_page(data: bytes, is_mask: bool = False) -> Raster:
    with TiffFile(io.BytesIO(data)) as file:
        pages = _find_pages(file)
        if len(pages) > 1:
            raise UnusableError(f"is a TIFF with {len(pages)} pages. Save each page as its own image.")
        return _decode_channels(file) if _has_channels_as_pages(file) else _decode(file, *pages[0], is_mask)


def _has_channels_as_pages(file: TiffFile) -> bool:
    """As ImageJ and OME store one image of several channels. Slices and times stay pages."""
    is_described = file.is_imagej or file.is_ome or file.is_shaped
    if not is_described or file.pages.first.samplesperpixel > 1:
        return False
    try:
        return [series.axes for series in file.series if series.name not in _PREVIEWS] == ["CYX"]
    except Exception:  # a description that tifffile cannot follow leaves plain pages
        return False


def _decode_channels(file: TiffFile) -> Raster:
    """The values as they were measured. A channel's colour table is only for showing it."""
    series = file.series[0]
    channels, height, width = series.shape
    check_size(height, width, channels)
    if file.is_ome and any(page is None for page in series):
        raise UnusableError("has channels in other files. Save them all in one TIFF.")
    try:
        return Raster(np.moveaxis(series.asarray(maxworkers=1), 0, -1))
    except Exception as error:  # each codec raises its own type
        raise ValueError(error) from error


def _pages_in(path: Path) -> list[tuple[int, int]]:
    """Remembered until the file changes, because finding a page means walking through all before it."""
    status = path.stat()
    return _pages_of_version(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=64)
def _pages_of_version(path: Path, version: tuple[int, ...]) -> list[tuple[int, int]]:
    with TiffFile(path) as file:
        return _find_pages(file)


def _find_pages(file: TiffFile) -> list[tuple[int, int]]:
    """The index and offset of each page. A thumbnail or an overview is no page, and neither is a channel."""
    images = enumerate(each.aspage() for each in file.pages)
    pages = [(index, image.offset) for index, image in images if not (image.is_reduced or image.is_mask)]
    if not pages:
        raise ValueError("it has no page")
    # tifffile only logs a broken link, and drops the pages behind it.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError(f"it is cut short or damaged after page {len(pages)}")
    return pages[:1] if len(pages) > 1 and (_has_channels_as_pages(file) or _is_pyramid(file, pages)) else pages


def _is_pyramid(file: TiffFile, pages: list[tuple[int, int]]) -> bool:
    """Some writers do not mark overviews. Unlike the pages of a scan, they are tiled, and halve in size."""
    levels = (file.pages[index].aspage() for index, _ in pages)
    return all(
        large.is_tiled and any(_is_reduced(large, small, factor) for factor in (2, 4))
        for large, small in pairwise(levels)
    )


def _is_reduced(large: TiffPage, small: TiffPage, factor: int) -> bool:
    return (
        max(abs(large.imagelength / factor - small.imagelength), abs(large.imagewidth / factor - small.imagewidth)) < 1
    )


def _decode(file: TiffFile, index: int, offset: int, is_mask: bool = False) -> Raster:
    file.filehandle.seek(offset)
    page = TiffPage(file, index)
    check_size(page.imagelength, page.imagewidth, page.samplesperpixel)
    orientation = valid_orientation(page.tags.valueof("Orientation"))
    try:
        if _needs_libtiff(page):
            return Raster(_libtiff_rgb(file, index, orientation), orientation)
        samples = page.asarray(maxworkers=1)
    except Exception as error:  # each codec raises its own type
        raise ValueError(error) from error
    samples = np.moveaxis(samples, 0, -1) if page.axes == "SYX" else np.atleast_3d(samples)
    return _interpret(page, samples, orientation, is_mask)


def _interpret(page: TiffPage, samples: NDArray[Any], orientation: int, is_mask: bool) -> Raster:
    """Applies the page's colour model to its height x width x channels samples."""
    if page.photometric == PHOTOMETRIC.SEPARATED:  # CMYK
        return Raster(darken(~samples[..., :3], ~samples[..., 3:4]), orientation)
    if page.photometric == PHOTOMETRIC.CIELAB:
        lab = Image.frombytes("LAB", samples.shape[1::-1], samples[..., :3].tobytes())
        return Raster(np.array(lab.convert("RGB")), orientation)
    has_alpha = page.samplesperpixel in (2, 4) and len(page.extrasamples) == 1 and page.extrasamples[0] != 0
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        indices = samples.view(np.uint8) if samples.dtype == bool else samples
        return Raster(indices, orientation, has_alpha, (page.colormap.T >> 8).astype(np.uint8))
    if page.bitspersample < 8:
        samples = samples * np.uint8(255 // (2**page.bitspersample - 1))
    holds_numbers = is_mask and page.bitspersample > 8  # a deep mask is no picture
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u" and not holds_numbers:
        samples[..., 0] = 2 ** max(8, page.bitspersample) - 1 - samples[..., 0]
    is_premultiplied = has_alpha and page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA
    return Raster(samples, orientation, has_alpha, is_premultiplied=is_premultiplied, is_tiff=True)


def _needs_libtiff(page: TiffPage) -> bool:
    """tifffile converts YCbCr only inside an ordinary JPEG, and Pillow converts Lab only at 8 bits."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression != COMPRESSION.JPEG or page.planarconfig != 1
    return page.photometric == PHOTOMETRIC.CIELAB and page.bitspersample != 8


def _libtiff_rgb(file: TiffFile, index: int, orientation: int) -> NDArray[Any]:
    handle = file.filehandle
    handle.seek(0)
    data: Any = handle.memmap_array(np.uint8, (handle.size,)) if handle.is_file else handle.read()
    rgb = imagecodecs.tiff_decode(data, index=index, asrgb=True)[..., :3]
    return turn_upright(rgb, orientation - 4 if orientation > 4 else orientation)  # undoes libtiff's mirroring
