"""Finding the image that a label file means, also when the file's paths come from another machine."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from unet.data.readers.layout import is_image_folder
from unet.errors import InputError, some
from unet.files.names import Likeness, best_matches, fold, shared_start
from unet.imaging.images import IMAGE_SUFFIXES

PDF = ".pdf"
_FEW = 16


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def image_stem(name: str) -> str:
    return fold(name[: name.rfind(".")] if suffix_of(name) in IMAGE_SUFFIXES else name)


class ImageIndex:
    def __init__(self, split_of_folder: Callable[[Path], str | None]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_path: dict[str, Path] = {}
        self._namesakes: dict[str, dict[str, list[Path]]] = {}  # by stem, then by each folder name in the path
        self._split_of_folder = split_of_folder

    def add(self, images: Iterable[Path]) -> None:
        for image in images:
            if str(image) not in self._by_path:
                self._by_path[str(image)] = image
                self._by_stem[stem := image_stem(image.name)].append(image)
                self._namesakes.pop(stem, None)
                if stem.endswith(PDF):  # labels name it with its suffix or without
                    self._by_stem[stem.removesuffix(PDF)].append(image)

    def remove(self, images: Iterable[Path]) -> None:
        for image in images:
            if self._by_path.pop(str(image), None):
                self._by_stem[stem := image_stem(image.name)].remove(image)
                self._namesakes.pop(stem, None)

    def all(self) -> list[Path]:
        return list(self._by_path.values())

    def has_stem(self, stem: str) -> bool:
        return bool(self._by_stem.get(stem))

    def at(self, folder: Path, name: str) -> Path | None:
        """The image at exactly this path, indexed or not."""
        path = os.path.normpath(os.path.join(folder, name))  # noqa: PTH118  (pathlib is slow, once per image)
        if path not in self._by_path and suffix_of(path) in IMAGE_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
            self.add([Path(path)])
        return self._by_path.get(path)

    def closest(self, name: str, near: Path) -> Path | None:
        """The image of that stem whose folders best match those in `name`, and then the folder `near`."""
        *folders, file = name.split("/")
        candidates = self._by_stem.get(image_stem(file), [])
        if len(candidates) > _FEW:
            candidates = self._sharing_a_folder(image_stem(file), [*folders, *near.parts])
        # A folder that exists is not another machine's. `Path.is_dir` would raise on a name that is too long.
        if folders and candidates and os.path.isdir(place := near.joinpath(*folders)):  # noqa: PTH112
            inside = os.path.normpath(place)
            candidates = [each for each in candidates if each.is_relative_to(inside)]
        if split := self._split_of_folder(near):  # splits often number their images alike
            candidates = [each for each in candidates if self._split_of_folder(each.parent) in (split, None)]
        if len(candidates) <= 1:
            return candidates[0] if candidates else None
        best = best_matches(candidates, lambda candidate: _likeness(candidate, folders, file, near))
        if len(best) > 1:
            raise InputError(f"'{name}' could be any of {some(best)}. Remove the copies, or set Data.images_dir.")
        return best[0]

    def _sharing_a_folder(self, stem: str, folders: list[str]) -> list[Path]:
        """With a 0001.jpg in each of a thousand folders, only those in the most telling folder are worth comparing."""
        if stem not in self._namesakes:
            self._namesakes[stem] = defaultdict(list)
            for image in self._by_stem[stem]:
                for folder in set(image.parts[:-1]):
                    self._namesakes[stem][folder].append(image)
        return min(filter(None, map(self._namesakes[stem].get, folders)), key=len, default=self._by_stem[stem])


def _likeness(candidate: Path, folders: list[str], file: str, near: Path) -> Likeness:
    own = candidate.parts[:-1]
    return (
        shared_start(own[::-1], folders[::-1]),
        shared_start(own, near.parts),
        len(set(own) & set(near.parts)),
        -len(own),
        is_image_folder(candidate.parent.name),
        fold(candidate.name) == fold(file),
        candidate.name.startswith(file),
    )
