"""Words that a program passes in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from unet.documents.word_files.stored import StoredPage, number, words_of_boxes
from unet.documents.words import PageImage, PageWords, check_boxes
from unet.errors import InputError
from unet.structures.boxes import Boxes

Word = Mapping[str, Any]

_EXAMPLE = "{'text': 'Total', 'box': (left, top, right, bottom), 'confidence': 0.98, 'page': 1}"


class OwnWords:
    """Boxes are in the page's pixels. `confidence` is optional, and so is `page` for a file of one page."""

    def __init__(self, words: Iterable[Word], pages: int) -> None:
        self._pages = defaultdict[int, StoredPage](StoredPage)
        if not isinstance(words, Iterable):
            raise InputError(f"`words` must be a list of words such as {_EXAMPLE}.")
        for index, word in enumerate(words):
            try:
                self._add(word, pages)
            except ValueError as error:
                raise InputError(f"words[{index}] {error}. Pass a list of words such as {_EXAMPLE}.") from error

    def __call__(self, page: PageImage) -> PageWords:
        found = self._pages[page.number]
        check_boxes(str(page), Boxes.of(found.corners), page.size)
        return words_of_boxes(page, found)

    def _add(self, word: Word, pages: int) -> None:
        if not isinstance(word, Mapping) or not isinstance(word.get("text"), str):
            raise ValueError("is not a dict with a string as its text")
        try:
            left, top, right, bottom = (number(edge, "box") for edge in word["box"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError("has no box of four numbers") from error
        confidence = number(word.get("confidence", 1), "confidence")
        if not 0 <= confidence <= 1:
            raise ValueError(f"has the confidence {confidence:g}, which is not from 0 to 1")
        page = number(word.get("page", 1 if pages == 1 else None), "page")
        if page not in range(1, pages + 1):
            raise ValueError(f"is on page {page:g}, but the pages count from 1 to {pages}")
        self._pages[int(page)].add(word["text"], left, top, right - left, bottom - top, confidence)
