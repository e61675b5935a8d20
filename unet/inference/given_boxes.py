"""Pairs pages with the boxes that a file gives for them, although its paths may come from another machine."""

import filecmp
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from unet.data.readers.given import read_given_boxes
from unet.documents.pages import Page
from unet.errors import InputError, some
from unet.files.names import Likeness, NameMatcher, fold, shared_start
from unet.structures.boxes import Boxes
from unet.structures.records import TextUnit


def with_given_boxes(pages: Sequence[Page], path: Path, unit: TextUnit, stated: str | None = None) -> list[Page]:
    """Each page with its boxes, or with a fault. The model learned from `unit`, and the user has `stated` theirs."""
    given, folder = read_given_boxes(path, unit), path.resolve().parent
    for each in {each.unit for each in given.values()}:
        refuse_other_unit(unit, each or stated, str(path), f"--boxes-are {unit}")
    refuse_other_unit(unit, stated or unit, str(path), f"--boxes-are {unit}")
    if unit == "words" and not any(text.strip() for each in given.values() for text in each.boxes.texts):
        raise InputError(f"{path}: its boxes have no `text`, so they are not words. Add it, or use --ocr.")
    images, named = {page.path for page in pages}, [(_parts(key)[-1], key) for key in given]
    matcher = NameMatcher(named, images, cache(lambda image, key: _likeness(image, key, folder)))
    if not any(map(matcher.closest, images)):
        raise InputError(
            f"{path} lists none of the input images, but {some(list(given), 3) or 'nothing'}. Check --boxes."
        )
    paired = []
    for page in pages:
        leads = {key: matcher.lead(page.path, key, matcher.rivals(page.path)) for key in matcher.closest(page.path)}
        keys = [key for key, lead in leads.items() if lead >= 0]
        fault = None
        if page.count > 1:
            fault = f"{page}: --boxes cannot name the pages of a file. Use --ocr, or save each page as an image."
        elif not keys:
            fault = f"{page}: is not listed in {path}. Add it there, or leave it out."
        elif len(keys) > 1 or leads[keys[0]] == 0:
            cure = "Give each image's file_name its folder."
            fault = f"{page}: its name alone does not say which boxes in {path} are its. {cure}"
        elif _is_another_image(folder / keys[0], page.path):
            cure = "Give this image its own boxes, or correct that file_name."
            fault = f"{page}: the boxes under its name in {path} are for another image, {folder / keys[0]}. {cure}"
        paired.append(replace(page, fault=page.fault or fault) if fault else replace(page, given=given[keys[0]]))
    return paired


def refuse_other_unit(learned: TextUnit, stated: str | None, name: str, option: str) -> None:
    """Boxes of which nothing is stated are entities, as labelling tools draw them."""
    if stated is None and learned == "words":
        raise InputError(
            f"This model learned from single words, and nothing says that the boxes of {name} are words. "
            f"If they are, pass {option}. If not, let an OCR give the words."
        )
    if stated not in (None, learned):
        raise InputError(
            f"This model learned from {learned}, and would misread the {stated} of {name}. "
            f"Give it {learned}, or train a model {'with' if learned == 'entities' else 'without'} Data.ocr."
        )


def boxes_at_size(page: Page, size: tuple[int, int]) -> Boxes | None:
    if page.given and page.given.size not in (None, size):
        own, drawn = ("{1} x {0}".format(*each) for each in (size, page.given.size or size))
        cure = "Set --dpi to that of the boxes." if page.dpi else "Use the image that they were drawn on, upright."
        raise InputError(f"{page}: is {own} pixels, but its boxes are for an image of {drawn}. {cure}")
    return page.given.boxes if page.given else None


def _is_another_image(listed: Path, image: Path) -> bool:
    """train/1.jpg does not stand for test/1.jpg, but it does for a copy of itself."""
    try:
        return listed.is_file() and not listed.samefile(image) and not filecmp.cmp(listed, image, shallow=False)
    except OSError:
        return False


def _parts(path: str) -> list[str]:
    return fold(path).replace("\\", "/").split("/")


def _likeness(image: Path, key: str, folder: Path) -> Likeness:
    """Whether the key is the very file, then how many of the paths' last parts agree."""
    return os.path.normpath(folder / key) == str(image), shared_start(_parts(str(image))[::-1], _parts(key)[::-1])
