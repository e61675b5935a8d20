"""The user's files and folders as a list of pages to predict on."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path

from unet.documents import pdf
from unet.documents.words import PageImage, page_title
from unet.errors import InputError, counted, some
from unet.files.names import fold
from unet.files.walking import is_present, shows_labels, walk_all
from unet.imaging.images import READABLE_SUFFIXES, count_pages, load_image
from unet.imaging.raster import Alpha
from unet.structures.boxes import GivenBoxes
from unet.structures.records import Pixels

logger = logging.getLogger(__name__)

MAX_PAGES = 10_000  # in one file
_SUFFIXES = READABLE_SUFFIXES | {".pdf"}
# Every decoder of HEIC is under the GPL or LGPL.
_CURES = dict.fromkeys((".heic file", ".heif file"), "HEIC is not read: save the photos as JPEG.") | {"other file": ""}


@dataclass(frozen=True)
class Page:
    """One page to predict on, as plain data that can be sent to another process."""

    id: int  # from 1, in the order of the inputs
    name: str  # of its output files; unique
    path: Path  # absolute
    number: int = 1
    count: int = 1  # of pages in its file; 0 if that is unknown
    dpi: int | None = None  # for a PDF alone
    given: GivenBoxes | None = None
    fault: str | None = None  # why it cannot be done
    # For what a program holds in memory. `path` is then only its name in messages.
    data: bytes | None = field(default=None, repr=False)  # of a PDF
    decode: Callable[[], Pixels] | None = None  # of an image

    def __str__(self) -> str:
        return page_title(self.path, self.number, self.count)

    def load(self, alpha: Alpha | None = "transparency") -> Pixels:
        if self.fault:
            raise InputError(self.fault)
        if self.decode:
            return self.decode()
        if self.dpi:
            return pdf.render_page(self.path, self.number, self.dpi, self.data)
        return load_image(self.path, self.number - 1 if self.count > 1 else None, alpha)

    def open(self, alpha: Alpha | None = "transparency") -> PageImage:
        return PageImage(self.path, self.load(alpha), self.number, self.count, is_pdf=bool(self.dpi), data=self.data)


def find_pages(inputs: Sequence[Path], dpi: int = pdf.DEFAULT_DPI) -> list[Page]:
    """The inputs' pages. A file that is named twice counts once. What is passed over in a folder is logged."""
    check_dpi(dpi)
    paths = dict.fromkeys(path for each in inputs for path in _files(each.expanduser()))
    pages = [page for path in paths for page in _pages_of(path, dpi)]
    names = _unique_names([page.name for page in pages])
    return [replace(page, id=id_, name=name) for id_, (page, name) in enumerate(zip(pages, names, strict=True), 1)]


def check_dpi(dpi: int) -> None:
    if not isinstance(dpi, Real) or not pdf.MIN_DPI <= dpi <= pdf.MAX_DPI:
        raise InputError(f"The DPI is {dpi!r}, but must be from {pdf.MIN_DPI} to {pdf.MAX_DPI}.")


def check_page_count(name: Path | str, count: int) -> None:
    if not 1 <= count <= MAX_PAGES:
        raise InputError(f"{name}: has {count:,} pages, where 1 to {MAX_PAGES:,} are allowed. Split or repair it.")


def _pages_of(path: Path, dpi: int) -> list[Page]:
    """A file that cannot be opened is one page, which says why when it is loaded."""
    is_pdf = path.suffix.lower() == ".pdf"
    first = Page(0, path.stem, path, dpi=dpi if is_pdf else None)
    try:
        count = pdf.count_pages(path) if is_pdf else count_pages(path)
        check_page_count(path, count)
    except InputError as error:
        return [replace(first, count=0, fault=str(error))]
    if count == 1:
        return [first]
    return [
        replace(first, name=f"{path.stem}-p{number:0{len(str(count))}}", number=number, count=count)
        for number in range(1, count + 1)
    ]


def _files(path: Path) -> list[Path]:
    if not is_present(path):
        raise InputError(f"{path} does not exist. Name images or PDFs, or folders that hold them.")
    if not path.is_dir():
        return [path.parent.resolve() / path.name]  # a link keeps its own name
    root, files, passed = path.resolve(), [], defaultdict[str, list[str]](list)

    def pass_over(each: Path, kind: str) -> None:
        passed[kind].append(each.relative_to(root).as_posix())

    def enter(folder: Path) -> bool:
        if shows_labels(folder.name):
            pass_over(folder, "mask or overlay folder")
        return not shows_labels(folder.name)

    for folder, names in walk_all(root, enter, pass_over):
        for file in (folder / name for name in names):
            if (suffix := file.suffix.lower()) in _SUFFIXES:
                files.append(file)
            else:
                pass_over(file, f"{suffix or 'other'} file")
    for kind, names in passed.items():
        cure = _CURES.get(kind, "To read one, name it as an input." if kind[0] != "." else "")
        logger.warning(
            "%s", f"Passed over {counted(len(names), kind)} in {path}: {some(sorted(names))}. {cure}".strip()
        )
    if not files:
        raise InputError(f"{path} holds no images or PDFs ({', '.join(sorted(_SUFFIXES))}). Name another folder.")
    return files


def _unique_names(stems: Sequence[str]) -> Iterator[str]:
    """The second 'scan' is 'scan-2', unless another image has that name."""
    own, counts = set(map(fold, stems)), dict[str, int]()
    for stem in stems:
        key = fold(stem)
        counts[key] = counts.get(key, 0) + 1
        while counts[key] > 1 and f"{key}-{counts[key]}" in own:
            counts[key] += 1
        yield stem if counts[key] == 1 else f"{stem}-{counts[key]}"
