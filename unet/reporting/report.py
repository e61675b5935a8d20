"""The evaluation as one HTML page that needs no other file. Every name and text in it is escaped."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from PIL import Image

from unet.evaluation.review import Review
from unet.reporting.comparison import draw_comparison
from unet.reporting.report_tables import Table, class_tables, overall_table
from unet.structures.scores import Confusion, Scores

_MOST_DISPUTES = 100
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1200px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae1 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 12px; text-align: left; border-bottom: 1px solid #e8ebef; overflow-wrap: break-word }
td { max-width: 34em }
.number { text-align: right }
.row { display: flex; flex-wrap: wrap; gap: 1em 4em; align-items: start }
.scroll { overflow-x: auto; max-width: 100% }
.matrix { font-size: 12px }
.matrix th { font-weight: normal; padding: 2px 6px; text-align: right; white-space: nowrap; border: 0 }
.matrix thead th { vertical-align: bottom; text-align: center }
.matrix thead span { writing-mode: vertical-rl; rotate: 180deg }
.matrix td { min-width: 26px; height: 24px; padding: 0; text-align: center; border: 1px solid #e8ebef }
figure { margin: 0 0 2em }
img { max-width: 100% }
"""


def render_report(title: str, notes: Sequence[str], scores: Scores, review: Review) -> bytes:
    body = [
        f"<h1>{escape(title)}</h1>",
        *map(_paragraph, notes),
        _table(overall_table(scores)),
        "<h2>By class</h2>",
        f"<div class=row>{''.join(map(_table, class_tables(scores)))}</div>",
        *(_matrix(kind, confusion) for kind, confusion in scores.confusions.items()),
        *_worst_images(review),
        *_disputes(review),
    ]
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        f'<meta charset=utf-8><meta http-equiv=Content-Security-Policy content="{policy}">'
        f'<meta name=viewport content="width=device-width"><title>{escape(title)}</title><style>{_STYLE}</style>'
    )
    page = "\n".join([f"<!doctype html><html lang=en><head>{head}</head><body>", *body, "</body></html>\n"])
    return page.encode(errors="replace")


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        kinds = (" class=number" if numeric else "" for numeric in table.numeric())
        return "<tr>" + "".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))

    rows = "\n".join(row("td", cells) for cells in table.cells())
    return f"<div class=scroll><table><thead>{row('th', table.header)}</thead>\n{rows}</table></div>"


def _matrix(kind: str, confusion: Confusion) -> str:
    counts, names = confusion.counts, [escape(name) for name in confusion.classes]
    unit, title = confusion.unit, confusion.title
    used = np.flatnonzero(counts.sum(0) + counts.sum(1))
    header = "".join(f"<th><span>{names[column]}</span></th>" for column in used)
    rows = [
        f"<tr><th>{names[row]}</th>" + "".join(_share(counts[row, c], counts[row].sum(), unit) for c in used)
        for row in used
    ]
    return (
        f"<h2>Confusion of {title}</h2><p>Each row is a true class, and shows the percentage of its {unit} "
        "that went to each predicted class. Point at a cell for its count.</p>"
        f"<div class=scroll><table class=matrix><thead><tr><th></th>{header}</thead>{''.join(rows)}</table></div>"
    )


def _share(count: int, total: int, unit: str) -> str:
    if not count:
        return "<td></td>"
    share = count / total
    style = f"background:rgb(31 84 190/{share**0.7:.2f});color:{'#fff' if share > 0.5 else 'inherit'}"
    return f'<td style="{style}" title="{count:,} {unit}">{round(100 * share) or "·"}</td>'


def _worst_images(review: Review) -> Iterable[str]:
    yield "<h2>The worst images</h2>"
    for image, example in review.worst:
        jpeg = io.BytesIO()
        Image.fromarray(draw_comparison(*example)).save(jpeg, "JPEG", quality=85)
        values = ", ".join(f"{name} {value:.3f}" for name, value in image.metrics.items())
        yield (
            f"<figure><figcaption><b>{escape(image.id)}</b>: {values}</figcaption>"
            f'<img alt="The truth beside the prediction" src="data:image/jpeg;base64,'
            f'{base64.b64encode(jpeg.getvalue()).decode()}"></figure>'
        )


def _disputes(review: Review) -> Iterable[str]:
    disputes = sorted((each for image in review.images for each in image.disputes), key=lambda each: -each.confidence)
    yield "<h2>Disputed labels</h2>"
    if not disputes:
        yield _paragraph("The model confidently contradicts no label.")
        return
    yield _paragraph(
        f"The model confidently contradicts {len(disputes)} of the labels. Either it or the label is wrong. "
        "The surest come first, and the CSV file beside this page has them all."
    )
    shown = disputes[:_MOST_DISPUTES]
    rows = [(each.image, each.subject, each.text, each.labelled, each.predicted, each.confidence) for each in shown]
    yield _table(Table(("Image", "Where", "Text", "Labelled", "Predicted", "Confidence"), rows))
