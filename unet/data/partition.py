"""Giving every image its id and its split, across all the paths of a dataset."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unet.data.bands import with_usual_bands
from unet.data.classes import Part
from unet.data.inspection import Inspected
from unet.data.problems import Report
from unet.data.readers.layout import SPLITS
from unet.data.splits import Member, grouping, hold_out, warn_of_leaks
from unet.errors import counted
from unet.settings import Data

_FEW = 10  # fewer images cannot come near a fraction


class Placed(NamedTuple):
    id: str
    item: Inspected
    member: Member


def partition(parts: Sequence[Part], settings: Data, seed: int, report: Report) -> dict[str, list[Placed]]:
    """The splits that have images. A path without a validation split gives one, unless another path is that split."""
    splits: dict[str, list[Placed]] = {split: [] for split in SPLITS}
    undecided: list[Placed] = []
    sound = set(map(id, with_usual_bands([item for part in parts for item in part.items], report)))
    for part in parts:
        part.items = [item for item in part.items if id(item) in sound]
    own_splits = [{item.entry.split for item in part.items} for part in parts]
    for part, own in zip(parts, own_splits, strict=True):
        has_valid = "valid" in own or {"valid"} in own_splits
        for row in _rows(part, settings):
            split = row.item.entry.split or "train"
            (undecided if split == "train" and not has_valid else splits[split]).append(row)
    fixed = [{row.member.content for row in splits[split]} for split in ("train", "valid")]
    held = hold_out([row.member for row in undecided], settings.valid_fraction, seed, *fixed)
    for index, row in enumerate(undecided):
        splits["valid" if index in held else "train"].append(row)
    if held and not 0.5 <= len(held) / (settings.valid_fraction * len(undecided)) <= 2 and len(undecided) >= _FEW:
        share = f"{counted(len(held), 'image')} of {len(undecided):,}"
        cure = "Another Experiment.seed draws again."
        report.warn(parts[0].source.path, f"Validation has {share}, far from Data.valid_fraction. {cure}")
    files = {name: [(str(row.item.entry.image), row.member) for row in rows] for name, rows in splits.items()}
    warn_of_leaks(files, report)
    taken: Counter[str] = Counter()
    return {name: [row._replace(id=_unique(row.id, taken)) for row in rows] for name, rows in splits.items() if rows}


def _rows(part: Part, settings: Data) -> Iterator[Placed]:
    group_of = grouping(settings.group_by)
    is_pattern = settings.group_by not in (None, "folder")  # whose groups may span datasets
    folder_name = cache(lambda folder: _relative_folder(Path(folder), part.source.root))
    for item in part.items:
        folder, name = os.path.split(item.entry.image)
        path = unicodedata.normalize("NFC", folder_name(folder) + name)
        group = group_of(path)
        member = Member(group, group if is_pattern else (part.source.root, group), item.pixels_digest)
        yield Placed(part.prefix + path, item, member)


def _relative_folder(folder: Path, root: Path) -> str:
    """The folder's part of an id. One far from the root keeps its full path, which holds when the labels move."""
    if folder.is_relative_to(root.parent) or folder == root.parent.parent / "images" / root.name:
        folder = Path(os.path.relpath(folder, root))
    return "" if folder == Path() else f"{folder.as_posix()}/"


def _unique(path: str, taken: Counter[str]) -> str:
    taken[path] += 1
    return path if taken[path] == 1 else f"{path}#{taken[path]}"
