"""Giving every image its id and its split, across all the paths of a dataset."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from unet.data.bands import with_usual_bands
from unet.data.classes import Part
from unet.data.duplicates import Duplicates, find_duplicates
from unet.data.inspection import Inspected
from unet.data.problems import Report
from unet.data.readers.layout import SPLITS
from unet.data.seen import Seen
from unet.data.splits import Member, StoredSplit, grouping, hold_out
from unet.errors import counted
from unet.parallel import map_all
from unet.settings import Data
from unet.structures.records import Record

SEEN = "the run of Experiment.init_from or Experiment.teacher was trained on it"
_FEW = 10  # fewer images cannot come near a fraction


class Row(NamedTuple):
    id: str
    item: Inspected
    part: Part

    @property
    def split(self) -> str:
        return self.item.entry.split or "train"


def partition(
    parts: Sequence[Part],
    make_record: Callable[[Inspected, str], Record],
    settings: Data,
    seed: int,
    stored: StoredSplit | None,
    seen: Seen,
    report: Report,
) -> tuple[dict[str, list[Record]], dict[str, str]]:
    """The splits that have images, and the validation images that are left out because they were `seen`."""
    sound = set(map(id, with_usual_bands([item for part in parts for item in part.items], report)))
    for part in parts:
        part.items = [item for item in part.items if id(item) in sound]
    rows = [row for part in parts for row in rows_of(part)]
    groups = _groups(rows, settings)
    labels = [
        key if isinstance(key, str) else row.part.prefix + name for row, (name, key) in zip(rows, groups, strict=True)
    ]
    records = map_all(lambda i: replace(make_record(rows[i].item, rows[i].id), group=labels[i]), range(len(rows)))
    used = [index for index, row in enumerate(rows) if row.split != "test"]  # test images decide nothing here
    if stored:
        was_seen = {index: stored.left_out.get(rows[index].id) == SEEN for index in used}
    else:
        was_seen = dict(zip(used, seen.among([records[index] for index in used]), strict=True))
    left_out = {rows[index].id: SEEN for index in used if was_seen[index] and rows[index].split == "valid"}
    used = [index for index in used if not (was_seen[index] and rows[index].split == "valid")]
    undecided, trained = _undecided({index: rows[index] for index in used}), set[int]()
    if stored:
        held = {index for index in used if stored.validates(records[index])}
        # A fold of a cross-validation also trains on images of the user's validation split.
        trained = {index for index in used if rows[index].id in stored.digests["train"]}
    elif undecided:
        fixed = {index: rows[index].split for index in used if index not in undecided}
        members = [Member(*groups[i], classes_in(records[i]), fixed.get(i), was_seen[i]) for i in used]
        duplicates = duplicates_among([records[index] for index in used])
        held = {used[index] for index in hold_out(members, duplicates, settings.valid_fraction, seed)}
        if not any(was_seen.values()):
            _warn_of_share(len(held), len(undecided), parts[0].source.path, settings, report)
    else:
        held = set()
    splits: dict[str, list[int]] = {split: [] for split in SPLITS}
    for index in sorted(used, key=undecided.__contains__):
        splits["valid" if index in held else "train" if index in trained else rows[index].split].append(index)
    splits["test"] = [index for index, row in enumerate(rows) if row.split == "test"]
    _warn_of_shared_groups({name: [(rows[i], groups[i][1]) for i in each] for name, each in splits.items()}, report)
    taken: Counter[str] = Counter()
    return {name: [_renamed(records[i], taken) for i in each] for name, each in splits.items() if each}, left_out


def rows_of(part: Part) -> Iterator[Row]:
    folder_name = cache(lambda folder: _relative_folder(Path(folder), part.source.root))
    for item in part.items:
        folder, name = os.path.split(item.entry.image)
        page = item.entry.page
        name += f"#page={page.number}" if page and page.count > 1 else ""
        yield Row(part.prefix + unicodedata.normalize("NFC", folder_name(folder) + name), item, part)


def document_id(page_id: str) -> str:
    return re.sub(r"#page=\d+", "", page_id)


def _groups(rows: Sequence[Row], settings: Data) -> list[tuple[str, Hashable]]:
    """The name of each row's group, and its key."""
    group_of = grouping(settings.group_by)
    is_pattern = settings.group_by not in (None, "folder")  # whose groups may span datasets
    paths = [document_id(row.id).removeprefix(row.part.prefix) for row in rows]
    firsts: dict[object, str] = {}  # a document's pages go with its first
    keys = ((id(row.part), page.document if (page := row.item.entry.page_of) else i) for i, row in enumerate(rows))
    names = (group_of(firsts.setdefault(key, path)) for key, path in zip(keys, paths, strict=True))
    return [(name, name if is_pattern else (row.part.source.root, name)) for row, name in zip(rows, names, strict=True)]


def duplicates_among(records: Sequence[Record]) -> Duplicates:
    """Documents with different values are no near-duplicates, however alike their template makes them.

    What passes for a copy stays one, as `Seen` would take it for one.
    """
    pictures, near = find_duplicates(record.fingerprint for record in records)
    values = [record.values and repr((record.values.values, record.values.rows)) for record in records]
    return Duplicates(pictures, [pair for pair in near if values[pair[0]] == values[pair[1]]])


def _undecided(rows: dict[int, Row]) -> set[int]:
    """A path without a validation split gives one, unless another path is that split."""
    validating, training = ({id(row.part) for row in rows.values() if row.split == name} for name in ("valid", "train"))
    return set() if validating - training else {index for index, row in rows.items() if id(row.part) not in validating}


def classes_in(record: Record) -> frozenset[int]:
    """Box classes from 0 up, and mask classes below it."""
    boxes = record.boxes.labels.tolist() if record.boxes else []
    masks = [] if record.mask_pixels is None else (-1 - record.mask_pixels[1:].nonzero()[0]).tolist()
    return frozenset(boxes + masks)


def _warn_of_share(held: int, count: int, path: Path, settings: Data, report: Report) -> None:
    if held and not 0.5 <= held / (settings.valid_fraction * count) <= 2 and count >= _FEW:
        share = f"{counted(held, 'image')} of {count:,}"
        report.warn(path, f"Validation has {share}, far from Data.valid_fraction. Another Experiment.seed draws again.")


def _warn_of_shared_groups(splits: dict[str, list[tuple[Row, Hashable]]], report: Report) -> None:
    for (first, ours), (second, theirs) in combinations(splits.items(), 2):
        groups = {group for _, group in ours}
        if related := [row.item.entry.image for row, group in theirs if group in groups]:
            count, harm = counted(len(related), "image"), f"so scores on {second} will be too good"
            report.warn(related[0], f"{second} has {count} from groups that are also in {first}, {harm}.")


def _renamed(record: Record, taken: Counter[str]) -> Record:
    name = unique_id(record.id, taken)
    if name == record.id:
        return record
    return replace(record, id=name, page=record.page and record.page._replace(document=document_id(name)))


def _relative_folder(folder: Path, root: Path) -> str:
    """The folder's part of an id. One far from the root keeps its full path, which holds when the labels move."""
    if folder.is_relative_to(root.parent) or folder == root.parent.parent / "images" / root.name:
        folder = Path(os.path.relpath(folder, root))
    return "" if folder == Path() else f"{folder.as_posix()}/"


def unique_id(path: str, taken: Counter[str]) -> str:
    taken[path] += 1
    return path if taken[path] == 1 else f"{path}#{taken[path]}"
