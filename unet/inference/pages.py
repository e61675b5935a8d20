"""The user's files and folders as a list of pages to predict on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unicodedata import normalize

from unet.data.images import IMAGE_SUFFIXES, load_image
from unet.data.readers.tree import images_under
from unet.data.records import Boxes, Pixels
from unet.errors import InputError


@dataclass(frozen=True)
class Page:
    id: int  # from 1, in the order of the inputs
    name: str  # of its output files; unique
    path: Path  # absolute
    load: Callable[[], Pixels]
    given: Boxes | None = None


def find_pages(inputs: Sequence[Path]) -> list[Page]:
    """A file that is named twice is one page. Folders of masks and overlays, ours included, are not entered."""
    paths = list(dict.fromkeys(path for each in inputs for path in _files(each.expanduser())))
    names = _unique_names([path.stem for path in paths])
    return [
        Page(number, name, path, partial(load_image, path))
        for number, (name, path) in enumerate(zip(names, paths, strict=True), 1)
    ]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Name image files, or folders that hold them.")
    if not path.is_dir():
        return [path.parent.resolve() / path.name]  # a link keeps its own name
    if files := list(images_under(path.resolve())):
        return files
    raise InputError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}). Name another folder.")


def _unique_names(stems: Sequence[str]) -> Iterator[str]:
    """The second 'scan' is 'scan-2', unless another image has that name."""
    own, counts = set(map(_on_any_disk, stems)), dict[str, int]()
    for stem in stems:
        key = _on_any_disk(stem)
        counts[key] = counts.get(key, 0) + 1
        while counts[key] > 1 and f"{key}-{counts[key]}" in own:
            counts[key] += 1
        yield stem if counts[key] == 1 else f"{stem}-{counts[key]}"


def _on_any_disk(name: str) -> str:
    """Windows and macOS take names that differ in case or in Unicode form for the same file."""
    return normalize("NFC", name).casefold()
