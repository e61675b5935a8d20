"""ALTO, of any version: XML with a `String` for each word."""

from pathlib import Path
from xml.etree.ElementTree import Element

from unet.documents.word_files.stored import StoredPage, StoredPages, number, page_size
from unet.errors import InputError
from unet.files.parsing import read_xml


def read_alto(path: Path) -> StoredPages:
    root, pages = read_xml(path), StoredPages()
    is_in_pixels = root.findtext(".//{*}MeasurementUnit", "").strip() == "pixel"
    for index, element in enumerate(root.iterfind(".//{*}Page"), 1):
        try:
            pages[index] = _page(element, is_in_pixels)
        except ValueError as error:
            raise InputError(f"{path}: page {index} {error}. Use the file as the OCR wrote it.") from error
    return pages


def _page(element: Element, is_in_pixels: bool) -> StoredPage:
    page = StoredPage()
    if "WIDTH" in element.attrib or not is_in_pixels:  # the unit cancels out, once the page's size is known
        page.size = page_size(*(number(element.get(name), name) for name in ("HEIGHT", "WIDTH")))
    for word in element.iterfind(".//{*}String"):
        try:
            left, top, width, height = (number(word.get(name), name) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
            page.add(word.get("CONTENT", ""), left, top, width, height, number(word.get("WC", 1), "WC"))
        except ValueError as error:
            raise ValueError(f"has a word, {word.get('CONTENT', '')[:40]!r}, that {error}") from error
    return page
