"""Small TSV tables and PDFs, and a model that reads words."""

import shutil

import pytest
import torch

from scripts.generators.invoice_pdfs import write_pdf
from tests.inference_builders import ColourModel
from unet.model.task import Head
from unet.tasks.classifier.head import Classified

HEADER = "level\tpage_num\tblock_num\tpar_num\tline_num\tword_num\tleft\ttop\twidth\theight\tconf\ttext"

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="needs the tesseract program")


def tsv(size, *pages):
    """Each page is a list of (left, top, right, bottom, text). `size` is (height, width)."""
    lines = [HEADER]
    for number, words in enumerate(pages, 1):
        lines.append(f"1\t{number}\t0\t0\t0\t0\t0\t0\t{size[1]}\t{size[0]}\t-1\t")
        lines += [f"5\t{number}\t1\t1\t1\t1\t{x}\t{y}\t{r - x}\t{b - y}\t96.5\t{text}" for x, y, r, b, text in words]
    return "\n".join(lines) + "\n"


def text_sheet(*lines, entries=""):
    """A page of 300 x 200 points. Each line is (x, y, text), with y from the bottom."""
    content = " ".join(f"BT /Font 14 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in lines)
    return f"/MediaBox[0 0 300 200]{entries}", content.encode(), b"null"


def text_pdf(path, *texts):
    return write_pdf(path, [text_sheet((20, 150, text)) for text in texts])


class _DigitClassifier(Head):
    def prompt(self, batch):
        return ((batch.text >= ord("0")) & (batch.text <= ord("9"))).sum(-1).float()

    def queries(self, boxes, context):
        return torch.zeros(boxes.shape[:2])

    def forward(self, features, digits):
        return Classified(torch.stack([torch.full_like(digits, 0.5), digits], -1), digits)


class DigitModel(ColourModel):
    """Calls a box a total if its text has a digit."""

    def __init__(self, text_unit="words"):
        super().__init__(box_classes=("other", "total"), text_unit=text_unit)
        self.heads["classifier"] = _DigitClassifier()
