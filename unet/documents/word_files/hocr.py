"""hOCR: HTML in which the `title` of each page and word holds its box."""

import re
from html.parser import HTMLParser
from pathlib import Path

from unet.documents.word_files.stored import StoredPage, StoredPages, number, page_size
from unet.errors import InputError
from unet.files.parsing import read_text

_PAGE, _WORD = "ocr_page", "ocrx_word"

Properties = dict[str, list[str]]


def read_hocr(path: Path) -> StoredPages:
    parser = _Parser()
    try:
        parser.feed(read_text(path))
        parser.close()
        if any(parser.open.values()):
            raise ValueError("ends inside a page")
    except ValueError as error:
        raise InputError(f"{path}: line {parser.getpos()[0]} {error}. Use the file as the OCR wrote it.") from error
    if parser.has_loose_text and not any(page.texts for page in parser.pages):
        raise InputError(f"{path}: has text, but no `{_WORD}` elements. Have the OCR write a box for each word.")
    return dict(enumerate(parser.pages, 1))


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pages: list[StoredPage] = []
        self.open: dict[str, list[str]] = {_PAGE: [], _WORD: []}  # the element's tag, once for each level of it
        self.has_loose_text = False
        self._word: Properties = {}
        self._parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        classes, title = (dict(attrs).get(name) or "" for name in ("class", "title"))
        for kind, tags in self.open.items():
            if tags[:1] == [tag] or (not tags and kind in classes.split()):
                tags.append(tag)
        if _PAGE in classes.split():
            properties = _properties(title)
            size = page_size(*_box(properties)[:1:-1]) if "bbox" in properties else None
            self.pages.append(StoredPage(size))
        elif _WORD in classes.split():
            if not self.open[_PAGE]:
                raise ValueError(f"has a word outside any `{_PAGE}`")
            self._word, self._parts = _properties(title), []

    def handle_data(self, data: str) -> None:
        if self.open[_WORD]:
            self._parts.append(data.strip())  # each letter may be an element on its own line
        elif self.open[_PAGE] and data.strip():
            self.has_loose_text = True

    def handle_endtag(self, tag: str) -> None:
        if self.open[_WORD] == [tag]:
            left, top, right, bottom = _box(self._word)
            confidence = number((self._word.get("x_wconf") or ["100"])[0], "x_wconf") / 100
            self.pages[-1].add("".join(self._parts), left, top, right - left, bottom - top, confidence)
        for tags in self.open.values():
            if tags[:1] == [tag]:
                tags.pop()


def _properties(title: str) -> Properties:
    parts = (part.split() for part in re.sub(r'"[^"]*"', "", title).split(";"))  # a quoted file name may hold a ;
    return {part[0]: part[1:] for part in parts if part}


def _box(properties: Properties) -> list[float]:
    if len(properties.get("bbox", ())) != 4:
        raise ValueError("lacks a bbox of four numbers")
    return [number(value, "bbox") for value in properties["bbox"]]
