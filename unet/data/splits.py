"""Holding out a validation split that does not leak and stays put, and checking the user's own splits."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations

from unet.data.problems import Report
from unet.errors import InputError, counted, some

_GOLDEN_STEP = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio
_LAST_NUMBER = re.compile(r"\d{1,18}(?=\D*$)")
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-zA-Z]{16,}$")  # Roboflow's augmented copies differ only in this


@dataclass(frozen=True, slots=True)
class Member:
    """An image as the split sees it."""

    name: str  # of its group, the same wherever the dataset lies
    group: Hashable
    content: bytes


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sorts 'class_2' before 'class_10'."""
    return [(len(part), part) if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", name)]


def grouping(group_by: str | None) -> Callable[[str], str]:
    """From an image's path in its dataset to the name of its group."""
    if group_by is None:
        return lambda path: _ROBOFLOW_COPY.sub("", path.rpartition(".")[0])
    if group_by == "folder":
        return lambda path: path.rpartition("/")[0]
    try:
        pattern = re.compile(group_by)
    except re.error as error:
        raise InputError(f"Data.group_by must be 'folder' or a regular expression: {error}.") from error

    def group_of(path: str) -> str:
        match = pattern.search(path.rpartition("/")[2]) or pattern.search(path)
        if match is None:
            raise InputError(f"Data.group_by = {group_by!r} does not match the image {path}. It must match them all.")
        return "/".join(filter(None, match.groups())) or match[0]

    return group_of


def position(name: str, seed: int) -> float:
    """From 0 to 1, and a function of the name alone, so that other images cannot move it.

    A hash would scatter the share of a small set. Names that differ only in their last number take golden-ratio steps
    from one hashed start instead, which spreads any run of numbers evenly.
    """
    number = _LAST_NUMBER.search(name)
    series = f"{seed} {_LAST_NUMBER.sub('#', name)}".encode(errors="surrogatepass")
    start = int.from_bytes(hashlib.sha256(series).digest()[:8])
    return (start + (int(number[0]) if number else 0) * _GOLDEN_STEP) % 2**64 / 2**64


def hold_out(
    members: Sequence[Member],
    fraction: float,
    seed: int,
    in_train: Collection[bytes] = (),
    in_valid: Collection[bytes] = (),
) -> set[int]:
    """The indices of the members that validate. Copies of images whose side is already fixed follow them."""
    held: set[int] = set()
    free = []
    for cluster in _clusters(members):
        contents = [members[index].content for index in cluster]
        if any(content in in_valid for content in contents):
            held.update(cluster)
        elif not any(content in in_train for content in contents):
            # The shortest name is the likeliest original, so a later copy does not move it.
            name = min((members[index].name for index in cluster), key=lambda name: (len(name), name))
            free.append((position(name, seed), cluster))
    free.sort()
    count = sum(place < fraction for place, _ in free)
    # A correction depends on the other images, so only an empty side or a starved training split gets one.
    count = min(max(count, 1), int(max(0.5, 2 * fraction) * len(free)), len(free) - 1)
    return held.union(*(cluster for _, cluster in free[: max(count, 0)]))


def warn_of_leaks(splits: dict[str, list[tuple[str, Member]]], report: Report) -> None:
    """Warns of images or groups that two splits share. `splits` holds each image's file and its member."""
    for (first, ours), (second, theirs) in combinations(splits.items(), 2):
        contents = {member.content: file for file, member in ours}
        groups = {member.group for _, member in ours}
        copies = [(file, contents[member.content]) for file, member in theirs if member.content in contents]
        related = [file for file, member in theirs if member.group in groups and member.content not in contents]
        harm = f"so scores on {second} will be too good"
        if copies:
            pairs = some([file if file == other else f"{file} = {other}" for file, other in copies], 3)
            report.warn(
                copies[0][0], f"{first} and {second} share {counted(len(copies), 'identical image')}, {harm}: {pairs}."
            )
        if related:
            count = counted(len(related), "image")
            report.warn(related[0], f"{second} has {count} from groups that are also in {first}, {harm}.")


def _clusters(members: Sequence[Member]) -> list[list[int]]:
    """Members that share a group or their pixels, directly or through others."""
    parents = list(range(len(members)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first: dict[Hashable, int] = {}
    for index, member in enumerate(members):
        for key in (member.group, member.content):
            parents[root(index)] = root(first.setdefault(key, index))
    clusters = defaultdict(list)
    for index in range(len(members)):
        clusters[root(index)].append(index)
    return list(clusters.values())
