"""Pairs pages with the boxes that a file gives for them, although its paths may come from another machine."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from unicodedata import normalize

from unet.data.problems import some
from unet.data.readers.given import read_given_boxes
from unet.errors import InputError
from unet.inference.pages import Page

Likeness = tuple[bool, int]  # the very file; how many of the paths' last parts agree


def with_given_boxes(pages: Sequence[Page], path: Path) -> tuple[list[Page], list[InputError]]:
    """The pages that `path` lists, with their boxes, and what is wrong with the others."""
    given, folder = read_given_boxes(path), path.resolve().parent
    by_name = defaultdict(list)
    for key in given:
        by_name[_parts(key)[-1]].append(key)
    of_page: defaultdict[int, dict[str, Likeness]] = defaultdict(dict)
    of_key: defaultdict[str, list[Likeness]] = defaultdict(list)
    for page in pages:
        for key in by_name[_parts(page.path.name)[-1]] or by_name[_parts(page.path.stem)[-1]]:
            of_page[page.id][key] = _likeness(page.path, key, folder)
            of_key[key].append(of_page[page.id][key])
    if not any(of_page.values()):
        raise InputError(
            f"{path} lists none of the input images, but {some(list(given), 3) or 'nothing'}. Check --boxes."
        )
    paired, problems = [], []
    for page in pages:
        best = max(of_page[page.id].values(), default=None)
        keys = [key for key, likeness in of_page[page.id].items() if likeness == best == max(of_key[key])]
        if not keys:
            problems.append(InputError(f"{page.path}: is not listed in {path}. Add it there, or leave it out."))
        elif len(keys) > 1 or of_key[keys[0]].count(of_page[page.id][keys[0]]) > 1:
            cure = "Give each image's file_name its folder."
            problems.append(
                InputError(f"{page.path}: its name alone does not say which boxes in {path} are its. {cure}")
            )
        else:
            paired.append(replace(page, given=given[keys[0]]))
    return paired, problems


def _parts(path: str) -> list[str]:
    return normalize("NFC", path).replace("\\", "/").casefold().split("/")


def _likeness(image: Path, key: str, folder: Path) -> Likeness:
    pairs = zip(reversed(_parts(str(image))), reversed(_parts(key)), strict=False)
    return os.path.normpath(folder / key) == str(image), len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
