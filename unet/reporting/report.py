"""The evaluation as one HTML page that needs no other file. The template escapes every name and text."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from unet.documents.confidence import Calibration
from unet.evaluation.object_metrics import ObjectMetrics
from unet.evaluation.review import Review
from unet.reporting.captions import Picture
from unet.reporting.comparison import draw_comparison
from unet.reporting.document_tables import review_tables, wrong_documents
from unet.reporting.report_tables import class_tables, overall_table
from unet.reporting.tables import Table
from unet.structures.scores import Confusion, Scores

_MOST_DISPUTES = 100


def render_report(
    title: str, notes: Sequence[str], scores: Scores, review: Review, objects: ObjectMetrics, calibration: Calibration
) -> bytes:
    disputes = sorted((each for image in review.images for each in image.disputes), key=lambda each: -each.confidence)
    rows = [(each.image, each.subject, each.text, each.labelled, each.predicted, each.confidence) for each in disputes]
    loader = PackageLoader("unet.reporting")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = templates.get_template("report.html").render(
        title=title,
        notes=notes,
        overall=overall_table(scores),
        by_class=class_tables(scores),
        review_tables=review_tables(scores, calibration),
        documents=wrong_documents(scores, calibration),
        matrices=[_matrix(confusion) for confusion in scores.confusions.values()],
        worst=[(image, _base64_jpeg(draw_comparison(*example, outcomes))) for image, example, outcomes in review.worst],
        curves=_curves(objects),
        by_size=Table(("Size in pixels", "objects", "recall"), objects.recall_by_size() if len(objects) else []),
        dispute_count=len(disputes),
        disputes=Table(("Image", "Where", "Text", "Labelled", "Predicted", "Confidence"), rows[:_MOST_DISPUTES]),
    )
    return page.encode(errors="replace")


def _curves(objects: ObjectMetrics) -> list[dict[str, str]]:
    """Each class's precision-recall curve, as the points of a line in a square of 100."""
    curves = objects.curves() if len(objects) else {}
    return [
        {"name": name, "points": " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in points.tolist())}
        for name, points in curves.items()
    ]


def _matrix(confusion: Confusion) -> dict[str, Any]:
    """A confusion matrix without the classes that are neither true nor predicted anywhere."""
    used = np.flatnonzero(confusion.counts.sum(0) + confusion.counts.sum(1))
    names, counts = [confusion.classes[index] for index in used], confusion.counts[np.ix_(used, used)]
    return {"unit": confusion.unit, "title": confusion.title, "names": names, "counts": counts.tolist()}


def _base64_jpeg(picture: Picture) -> str:
    jpeg = io.BytesIO()
    Image.fromarray(picture).save(jpeg, "JPEG", quality=85)
    return base64.b64encode(jpeg.getvalue()).decode()
