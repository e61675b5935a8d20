"""Keeping copies of held-out images out of training, and counting the near-duplicates that cross a user's splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from unet.data.classes import Part
from unet.data.duplicates import Duplicates, find_duplicates
from unet.data.partition import SEEN, Row, rows_of, unique_id
from unet.data.problems import Report
from unet.data.readers.layout import SPLITS
from unet.data.splits import StoredSplit
from unet.errors import counted, some

_WORDS = {"train": "training", "valid": "validation", "test": "test"}


def leave_out_copies(
    parts: Sequence[Part], tested: Mapping[Path, bytes], stored: StoredSplit | None, report: Report
) -> tuple[dict[str, str], dict[str, int]]:
    """Takes them out of `parts`, before their labels can add a class. `tested` has the test images' fingerprints.

    Returns why each sample was left out, and how many images of a split have a near-duplicate in an earlier one.
    """
    if not (stored.left_out if stored else tested or _has_validation(parts)):
        return {}, {}
    rows = _candidates(parts)
    if stored:
        copies = {name: reason for name, reason in stored.left_out.items() if reason != SEEN}
        left_out, crossing = {row.id: copies[row.id] for row in rows if row.id in copies}, {}
    else:
        duplicates = find_duplicates([*(row.item.fingerprint for row in rows), *tested.values()])
        splits = [*(row.split for row in rows), *["test"] * len(tested)]
        names = [*(row.id for row in rows), *(f"{image.parent.name}/{image.name}" for image in tested)]
        reasons = _copies(duplicates.pictures, splits, names)
        left_out = {rows[index].id: reason for index, reason in reasons.items()}
        splits = ["" if index in reasons else split for index, split in enumerate(splits)]
        crossing = _count_crossing(duplicates, splits, names, parts[0].source.path, report)
    dropped = {id(row.item) for row in rows if row.id in left_out}
    for part in parts:
        part.items = [item for item in part.items if id(item) not in dropped]
    return left_out, crossing


def _has_validation(parts: Sequence[Part]) -> bool:
    return any(item.entry.split == "valid" for part in parts for item in part.items)


def _candidates(parts: Sequence[Part]) -> list[Row]:
    """Validation comes first, so that an image that is listed twice keeps its plain id there."""
    rows, taken = [row for part in parts for row in rows_of(part)], Counter[str]()
    ordered = [row for split in ("valid", "train") for row in rows if row.split == split]
    return [Row(unique_id(row.id, taken), row.item, row.part) for row in ordered]


def _copies(pictures: Sequence[int], splits: Sequence[str], names: Sequence[str]) -> dict[int, str]:
    """A picture belongs to the last of the splits that has it."""
    owners = {pictures[index]: index for split in SPLITS for index in range(len(splits)) if splits[index] == split}
    lost = {index: owners[each] for index, each in enumerate(pictures) if splits[owners[each]] != splits[index]}
    training = [index for index, split in enumerate(splits) if split == "train"]
    if all(index in lost for index in training):
        # YOLO insists on a validation split, so people copy the training images there. Those then train.
        repeated = {pictures[index]: index for index in training if splits[lost[index]] == "valid"}
        lost = {index: owner for index, owner in lost.items() if pictures[index] not in repeated}
        lost |= {i: repeated[each] for i, each in enumerate(pictures) if each in repeated and splits[i] == "valid"}
    return {index: f"the same picture as the {_WORDS[splits[i]]} image {names[i]}" for index, i in lost.items()}


def _count_crossing(
    duplicates: Duplicates, splits: Sequence[str], names: Sequence[str], path: Path, report: Report
) -> dict[str, int]:
    """An image that is left out has '' for its split."""
    kept = {picture: index for index, picture in enumerate(duplicates.pictures) if splits[index]}
    twins: dict[int, int] = {}  # a picture, and an image like it in an earlier split
    for pair in duplicates.near:
        first, last = sorted(
            (kept[duplicates.pictures[index]] for index in pair), key=lambda i: SPLITS.index(splits[i])
        )
        if splits[first] != splits[last]:
            twins.setdefault(duplicates.pictures[last], first)
    counts = {}
    for split, others in (("valid", "training"), ("test", "training or validation")):
        pictures = ((index, each) for index, each in enumerate(duplicates.pictures) if splits[index] == split)
        if pairs := [f"{names[index]} and {names[twins[each]]}" for index, each in pictures if each in twins]:
            counts[split] = len(pairs)
            report.warn(
                path,
                f"Near-duplicates cross your splits: {counted(len(pairs), f'{_WORDS[split]} image')} of "
                f"{splits.count(split):,} with one in {others}, so scores may be too good: {some(pairs, 3)}.",
            )
    return counts
