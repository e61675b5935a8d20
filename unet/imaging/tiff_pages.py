"""Finding the pages of a TIFF. Decoders walk a file from its first page, so each page is shown to them as the first."""

import io
import mmap
from functools import lru_cache
from pathlib import Path
from typing import Any

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class _MappedFile(mmap.mmap):
    """Like a BytesIO of a whole file, of which only the parts in use are read."""

    def getvalue(self) -> "_MappedFile":
        return self

    def fileno(self) -> int:
        raise io.UnsupportedOperation("The file on disk starts at another page.")


Stream = io.BytesIO | _MappedFile


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in MAGIC


def count_pages(path: Path) -> int:
    return len(_offsets_in(path)) if is_tiff(path) else 1


def open_page(path: Path, page: int) -> Stream:
    offset = _offsets_in(path)[page]
    with path.open("rb") as file:
        return starting_at(_MappedFile(file.fileno(), 0, access=mmap.ACCESS_COPY), offset)  # changes stay in memory


def starting_at(stream: Stream, offset: int) -> Stream:
    """Points the header's link, which is as long as the part before it, at another page."""
    stream.seek(0)
    magic = stream.read(4)
    length = 8 if b"+" in magic else 4
    stream.seek(length)
    stream.write(offset.to_bytes(length, "little" if magic.startswith(b"II") else "big"))
    stream.seek(0)
    return stream


def page_offsets(source: Any) -> list[int]:
    """Of a path or a stream. A thumbnail is no page."""
    import tifffile  # slow to import, and most datasets have no TIFF

    with tifffile.TiffFile(source) as tiff:
        pages = (each.aspage() for each in tiff.pages)
        offsets = [page.offset for page in pages if not (page.is_reduced or page.is_mask)]
        if not offsets:
            raise ValueError("it has no page")
        # tifffile only logs a broken link, and drops the pages behind it.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise ValueError(f"it is cut short or damaged after page {len(offsets)}")
        return offsets


def _offsets_in(path: Path) -> list[int]:
    status = path.stat()
    return _offsets_of_version(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=64)
def _offsets_of_version(path: Path, version: tuple[int, ...]) -> list[int]:
    return page_offsets(path)
