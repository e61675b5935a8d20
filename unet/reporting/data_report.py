"""What `unet check` says about a dataset, as text or as JSON."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.data.dataset import describe_splits
from unet.data.problems import by_cause
from unet.data.unlabelled import Unlabelled
from unet.documents.labelling import uncovered_fields
from unet.reporting.tables import Table, printable
from unet.structures.records import Dataset, Problem

Counts = Callable[[str], NDArray[np.int64]]


def summary(dataset: Dataset, faults: Sequence[Problem], plans: Mapping[str, list[str]]) -> dict[str, Any]:
    """The JSON report. Counts are after cleaning, over all splits."""
    box_classes = class_totals(dataset, dataset.box_classes, dataset.box_counts)
    return {
        "format": dataset.format or None,
        "splits": {name: len(records) for name, records in dataset.splits.items()},
        "images": sum(map(len, dataset.splits.values())),
        "boxes": sum(box_classes.values()),
        "box_classes": box_classes,
        "mask_classes": class_totals(dataset, dataset.mask_classes, dataset.pixel_counts),
        "problems": [
            {**asdict(problem), "fatal": is_fatal}
            for is_fatal, problems in ((True, faults), (False, dataset.problems))
            for problem in problems
        ],
        "left_out": dataset.left_out,
        "near_duplicates": dataset.near_duplicates,
        "plan": dict(plans),
        **(_coverage(dataset) if dataset.text_unit == "words" else {}),
        **_matches(dataset),
    }


def _matches(dataset: Dataset) -> dict[str, Any]:
    """How many of the known values were found among their documents' words. Empty without values."""
    records = (record for split in dataset.splits.values() for record in split)
    documents = [(each, each.values) for each in records if each.values and (not each.page or each.page.number == 1)]
    rows = (row for _, values in documents for row in chain([values.values], *values.rows.values()))
    given = Counter(name for row in rows for name, text in row.items() if text)
    lost = [
        {"file": str(record.image), "class": name, "text": text}
        for record, values in documents
        for name, text in values.unmatched
    ]
    found = given - Counter(each["class"] for each in lost)
    shares = {
        name: {"given": count, "matched": found[name], "share": found[name] / count} for name, count in given.items()
    }
    return {"documents": len(documents), "values": shares, "unmatched_values": lost} if documents else {}


def _match_lines(matches: dict[str, Any]) -> list[str]:
    lost = {
        each["class"]: f"{Path(each['file']).name}: {each['text'][:40]}" for each in matches["unmatched_values"][::-1]
    }
    rows = [
        (f"  {printable(name)}", each["given"], each["matched"], f"{each['share']:.0%}", printable(lost.get(name, "")))
        for name, each in matches["values"].items()
    ]
    return ["", *Table(("Values", "given", "matched", "share", "first miss"), rows).as_text().splitlines()]


def _coverage(dataset: Dataset) -> dict[str, Any]:
    fields = [record.fields for records in dataset.splits.values() for record in records if record.fields]
    return {
        "fields": sum(len(each.boxes) for each in fields),
        "fields_with_text_from_words": sum(each.borrowed for each in fields),
        "uncovered_fields": [
            {"file": each.file, "class": each.label, "box": each.box, "text": each.text}
            for each in uncovered_fields(dataset)
        ],
    }


def _coverage_lines(dataset: Dataset) -> list[str]:
    coverage = _coverage(dataset)
    lines = ["", f"Fields: {coverage['fields']:,}, of which no word covers {len(coverage['uncovered_fields']):,}"]
    if borrowed := coverage["fields_with_text_from_words"]:
        lines.append(f"  {borrowed:,} have no text and take that of their words, so scores will miss their OCR errors")
    return lines


def class_totals(dataset: Dataset, names: Sequence[str], counts: Counts) -> dict[str, int]:
    totals = sum(map(counts, dataset.splits), np.zeros(len(names), np.int64))
    return dict(zip(names, totals.tolist(), strict=True))


def report_lines(dataset: Dataset, plans: Mapping[str, list[str]], unlabelled: Unlabelled | None = None) -> list[str]:
    lines = describe_splits(dataset) + ([unlabelled.describe()] if unlabelled else [])
    has_words = dataset.text_unit == "words"
    lines += _count_lines("Words" if has_words else "Boxes", dataset, dataset.box_classes, dataset.box_counts)
    if matches := _matches(dataset):
        lines += _match_lines(matches)
    if has_words and dataset.format != "values":
        lines += _coverage_lines(dataset)
    lines += _count_lines("Mask pixels", dataset, dataset.mask_classes, dataset.pixel_counts)
    if dataset.problems:
        lines += [
            "",
            "Repairs and warnings",
            *(f"  {each.file}: {each.message}" for each in by_cause(dataset.problems)),
        ]
    for device, plan in plans.items():
        lines += ["", f"Plan on a {device.upper()}", *(f"  {line}" for line in plan)]
    return lines


def _count_lines(title: str, dataset: Dataset, names: Sequence[str], counts: Counts) -> list[str]:
    if not names:
        return []
    columns = [counts(split).tolist() for split in dataset.splits]
    rows = list(zip((f"  {printable(name)}" for name in names), *columns, strict=True))
    return ["", *Table((title, *dataset.splits), rows).as_text().splitlines()]
