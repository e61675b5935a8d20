"""Decoding the pages of a TIFF, with any number of channels."""

import io
from functools import lru_cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from unet.imaging.raster import Raster, UnusableError, check_size, darken, turn_upright, valid_orientation

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in MAGIC


def count_pages(path: Path) -> int:
    return len(_pages_in(path)) if is_tiff(path) else 1


def read_page(path: Path, page: int) -> Raster:
    index, offset = _pages_in(path)[page]
    with TiffFile(path) as file:
        return _decode(file, index, offset)


def read_sole_page(data: bytes, is_mask: bool = False) -> Raster:
    with TiffFile(io.BytesIO(data)) as file:
        pages = _find_pages(file)
        if len(pages) > 1:
            raise UnusableError(f"is a TIFF with {len(pages)} pages. Save each page as its own image.")
        return _decode(file, *pages[0], is_mask)


def _pages_in(path: Path) -> list[tuple[int, int]]:
    """Remembered until the file changes, because finding a page means walking through all before it."""
    status = path.stat()
    return _pages_of_version(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=64)
def _pages_of_version(path: Path, version: tuple[int, ...]) -> list[tuple[int, int]]:
    with TiffFile(path) as file:
        return _find_pages(file)


def _find_pages(file: TiffFile) -> list[tuple[int, int]]:
    """The index and offset of each page. A thumbnail is no page."""
    images = enumerate(each.aspage() for each in file.pages)
    pages = [(index, image.offset) for index, image in images if not (image.is_reduced or image.is_mask)]
    if not pages:
        raise ValueError("it has no page")
    # tifffile only logs a broken link, and drops the pages behind it.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError(f"it is cut short or damaged after page {len(pages)}")
    return pages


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
    if has_alpha and page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA and samples.dtype.kind == "u" and not is_mask:
        colour, alpha = samples[..., :-1], samples[..., -1:]
        return Raster(np.minimum(colour, alpha) + ~alpha, orientation)  # premultiplied, so white is only added
    return Raster(samples, orientation, has_alpha)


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
