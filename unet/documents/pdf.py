"""PDF pages as pixels. The file is opened for each page, so that nothing accumulates and any process can ask.

Where `data` holds the file, `path` is only its name in messages.
"""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from unet.errors import InputError
from unet.imaging.raster import MAX_PIXELS
from unet.structures.records import Pixels

DEFAULT_DPI, MIN_DPI, MAX_DPI = 200, 36, 1200
POINTS_PER_INCH = 72

_LOCK = threading.Lock()  # PDFium allows one call at a time, even on different files
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def count_pages(path: Path, data: bytes | None = None) -> int:
    with _open(path, data) as document:
        return len(document)


def render_page(path: Path, number: int, dpi: int, data: bytes | None = None) -> Pixels:
    """The page as a viewer shows it: turned, cropped, and with its form filled in."""
    with open_page(path, number, data=data) as page:
        width, height = (math.ceil(side * dpi / POINTS_PER_INCH) for side in page.get_size())
        if not 0 < width * height <= MAX_PIXELS:
            raise InputError(
                f"{path}: page {number} would have {width} x {height} pixels at {dpi} DPI, "
                f"and the limit is {MAX_PIXELS:,}. Lower --dpi."
            )
        with closing(page.render(dpi / POINTS_PER_INCH, rev_byteorder=True)) as bitmap:
            return np.array(bitmap.to_numpy()[..., :3])


@contextmanager
def open_page(path: Path, number: int, flattened: bool = False, data: bytes | None = None) -> Iterator[Any]:
    """Holds the lock, so whatever is made from the page must be closed inside the block.

    A `flattened` page has its form's values, and any text that was typed over it, in its text layer.
    """
    with _open(path, data) as document:
        with closing(document[number - 1]) as page:
            if not ((flattened or document.formenv) and _flatten(page)):  # a live form would be drawn tinted
                yield page
                return
        with closing(document[number - 1]) as page:  # the change shows only in a page that is loaded afresh
            yield page


def _flatten(page: Any) -> bool:
    """Merges forms and annotations into the page, in memory only. False if there were none."""
    from pypdfium2 import raw

    for index in reversed(range(raw.FPDFPage_GetAnnotCount(page.raw))):  # PDFium would merge those that no one sees
        annotation = raw.FPDFPage_GetAnnot(page.raw, index)
        flags = raw.FPDFAnnot_GetFlags(annotation)
        raw.FPDFPage_CloseAnnot(annotation)
        if flags & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW):
            raw.FPDFPage_RemoveAnnot(page.raw, index)
    shown = page.get_bbox()  # PDFium would turn a page that inherits its size into US Letter
    page.set_mediabox(*shown)
    page.set_cropbox(*shown)
    return bool(raw.FPDFPage_Flatten(page.raw, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS)


@contextmanager
def _open(path: Path, data: bytes | None) -> Iterator[Any]:
    with _LOCK:
        try:
            import pypdfium2 as pdfium
        except ImportError as error:
            raise InputError(f"{path}: reading a PDF needs an extra. Run: pip install 'joint-unet[pdf]'") from error
        try:
            with closing(pdfium.PdfDocument(path if data is None else data)) as document:
                if document.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL:
                    raise InputError(f"{path}: is a dynamic XFA form, which has no fixed pages. Print it to a new PDF.")
                document.init_forms()
                yield document
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise InputError(f"{path}: is encrypted. Open it with its password and save a copy without.") from error
            raise InputError(f"{path}: is damaged, or is not a PDF ({error}) Get a fresh copy of it.") from error
        except OSError as error:
            raise InputError(f"{path}: cannot be opened. Check the path and its permissions.") from error
