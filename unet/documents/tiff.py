"""How many pages an image file has."""

from pathlib import Path
from typing import Any

from unet.data.images import decoding

_TIFF_STARTS = (b"II", b"MM")


def count_frames(path: Path) -> int:
    """Those that `load_image` can be asked for. It reads no pixels."""
    with decoding(path), path.open("rb") as file:
        if file.read(2) not in _TIFF_STARTS:
            return 1
        import tifffile  # slow to import

        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            pages = [each.aspage() for each in tiff.pages]
            if pages and _next_page_offset(tiff):
                raise ValueError(f"it is cut short or damaged after page {len(pages)}")
            return sum(not (page.is_reduced or page.is_mask) for page in pages)


def _next_page_offset(tiff: Any) -> int:
    """0 after the true last page. tifffile only logs a broken link, and drops the pages behind it."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return int.from_bytes(tiff.filehandle.read(tiff.tiff.offsetsize))
