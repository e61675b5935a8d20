"""The tables of scores that the terminal and the HTML report share."""

from unet.reporting.tables import Table
from unet.structures.scores import Confusion, Scores

MEANINGS = {
    "miou": "mean IoU of the mask classes, background included",
    "foreground_miou": "mean IoU of the mask classes, without the background",
    "box_accuracy": "share of the given boxes that get their true class",
    "box_macro_f1": "mean F1 of the classes of given boxes",
    "ap": "COCO average precision of found boxes, at IoU 0.5 to 0.95",
    "ap50": "average precision of found boxes, at IoU 0.5",
    "field_precision": "share of the predicted fields whose class and whole text are right",
    "field_recall": "share of the true fields that come back with their class and whole text",
    "field_f1": "F1 of whole fields, over all classes",
    "document_accuracy": "share of the documents with every field right, and no extra one",
    "field_f1_ceiling": "field F1 if every word got its true class: what the OCR and the merging allow",
}


def overall_table(scores: Scores) -> Table:
    return Table(
        ("Metric", "Value", "Meaning"), [(name, value, MEANINGS[name]) for name, value in scores.metrics.items()]
    )


def class_tables(scores: Scores) -> list[Table]:
    tables = []
    for kind, title, unit, names in (
        ("masks", "Mask class", "pixels", ["iou"]),
        ("boxes", "Box class", "boxes", ["f1", "ap"]),
    ):
        if columns := {name: scores.per_class[name] for name in names if name in scores.per_class}:
            tables.append(_class_table(title, unit, scores.confusions[kind], columns))
    if scores.fields:
        header, tallies = ("Field class", "fields", "precision", "recall", "f1"), scores.fields.items()
        tables.append(Table(header, [(name, tally.true, *tally.scores().values()) for name, tally in tallies]))
    return tables


def _class_table(title: str, unit: str, confusion: Confusion, columns: dict[str, dict[str, float]]) -> Table:
    totals = zip(confusion.classes, confusion.counts.sum(1).tolist(), strict=True)
    rows = [(name, total, *(column[name] for column in columns.values())) for name, total in totals if total]
    return Table((title, unit, *columns), rows)
