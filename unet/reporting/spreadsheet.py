"""Each image's scores and disputed labels, as a CSV file that spreadsheets open safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # they import torch
    from unet.evaluation.review import ImageReview
    from unet.structures.scores import Dispute

_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED_AMOUNT = re.compile(r"[+-] ?[$€£¥]?\d[\d.,]* ?[$€£¥%]?")


def image_table(images: Sequence["ImageReview"], metric_names: Sequence[str]) -> bytes:
    rows: list[Sequence[object]] = [["image", "score", *metric_names, "disputed", "disputed_labels"]]
    for image in images:
        values = [image.score, *map(image.metrics.get, metric_names)]
        numbers = ["" if value is None else f"{value:.4f}" for value in values]
        rows.append([image.id, *numbers, len(image.disputes), "\n".join(map(_sentence, image.disputes))])
    return csv_lines(rows, "utf-8-sig")  # Excel needs the mark to read UTF-8


def csv_lines(rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode(encoding, "replace")


def _sentence(dispute: "Dispute") -> str:
    text = f" reading {dispute.text!r}" if dispute.text else ""
    verdict = f"labelled {dispute.labelled!r}, predicted {dispute.predicted!r} ({dispute.confidence:.2f})"
    return f"{dispute.subject}{text}: {verdict}"


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A credit of -12.50 is none."""
    is_formula = cell.lstrip().startswith(_FORMULA_STARTS) and not _SIGNED_AMOUNT.fullmatch(cell)
    return "'" + cell if is_formula else cell
