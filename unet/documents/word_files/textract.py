"""Amazon Textract's response, or a list of the responses of one job. Boxes are shares of the page."""

from pathlib import Path
from typing import Any

from unet.documents.word_files.stored import StoredPage, StoredPages, number
from unet.errors import InputError
from unet.files.parsing import read_json


def read_textract(path: Path) -> StoredPages:
    data, pages = read_json(path), StoredPages()
    responses = data if isinstance(data, list) else [data]
    if not responses or not all(isinstance(each, dict) and isinstance(each.get("Blocks"), list) for each in responses):
        raise InputError(f"{path}: has no `Blocks`. Save the response of DetectDocumentText or AnalyzeDocument.")
    if responses[-1].get("NextToken"):
        raise InputError(f"{path}: ends with a NextToken, so words are missing. Save all the responses as one list.")
    for index, block in enumerate((block for response in responses for block in response["Blocks"]), 1):
        try:
            _add(pages, block)
        except (ValueError, KeyError, TypeError) as error:
            fault = error if isinstance(error, ValueError) else "lacks its type, text or bounding box"
            raise InputError(f"{path}: block {index} {fault}. Use the response as Textract gave it.") from error
    return pages


def _add(pages: StoredPages, block: dict[str, Any]) -> None:
    kind = block["BlockType"]
    if kind not in ("PAGE", "WORD"):
        return
    # The responses for single pages number none of them.
    stated = block.get("Page") or max(1, len(pages) + (kind == "PAGE"))
    page = pages.setdefault(int(number(stated, "Page")), StoredPage(is_relative=True))
    if kind == "WORD":
        box = block["Geometry"]["BoundingBox"]
        left, top, width, height = (number(box[name], name) for name in ("Left", "Top", "Width", "Height"))
        if max(left, top, width, height) > 2:
            raise ValueError("has a box that is not in shares of the page")
        confidence = number(block.get("Confidence", 100), "Confidence") / 100
        if not isinstance(block["Text"], str):
            raise ValueError("has no string as its Text")
        page.add(block["Text"], left, top, width, height, confidence)
