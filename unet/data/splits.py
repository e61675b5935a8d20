"""Holding out a validation split that does not leak, has labels, and stays put."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from unet.data.duplicates import Clusters, Duplicates
from unet.errors import InputError
from unet.structures.records import Dataset, Record

_GOLDEN_STEP = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio
_LAST_NUMBER = re.compile(r"\d{1,18}(?=\D*$)")
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-zA-Z]{16,}$")  # Roboflow's augmented copies differ only in this


@dataclass(frozen=True)
class StoredSplit:
    """The split that a run or a sweep began with. It holds, whatever would be chosen today."""

    digests: dict[str, dict[str, str]]  # by split, then by sample id
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset) -> "StoredSplit":
        splits = {name: dataset.splits[name] for name in ("train", "valid")}
        return cls({name: {each.id: each.digest for each in splits[name]} for name in splits}, dataset.left_out)

    def validates(self, record: Record) -> bool:
        """Where two datasets gave one id, the digest tells which image had it."""
        if record.id in self.digests["train"]:
            return record.digest in self._validating
        return record.id in self.digests["valid"]

    @cached_property
    def _validating(self) -> set[str]:
        return set(self.digests["valid"].values()) - set(self.digests["train"].values())


class Member(NamedTuple):
    """An image as the split sees it."""

    name: str  # of its group, the same wherever the dataset lies
    group: Hashable
    classes: frozenset[int] = frozenset()
    split: str | None = None  # if the user gave it one
    was_seen: bool = False  # by the model that is being fine-tuned, so it cannot validate


class _Cluster(NamedTuple):
    """Members that stay on one side."""

    position: float
    indices: list[int]
    classes: frozenset[int]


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


def hold_out(members: Sequence[Member], duplicates: Duplicates, fraction: float, seed: int) -> set[int]:
    """The indices of the members without a split that validate. One that belongs with a placed member follows it."""
    sides: dict[str | None, list[_Cluster]] = defaultdict(list)
    for indices in related(members, duplicates):
        own = [members[index] for index in indices]
        # The shortest name is the likeliest original, so a later copy does not move it.
        name = min((len(member.name), member.name) for member in own)[1]
        cluster = _Cluster(position(name, seed), indices, own[0].classes.union(*(each.classes for each in own[1:])))
        splits = {member.split or ("seen" if member.was_seen else None) for member in own}
        sides[next((side for side in ("valid", "train", "seen") if side in splits), None)].append(cluster)
    free = sorted(sides[None], key=lambda cluster: cluster.position)
    chosen = _by_position(free, sides["seen"], fraction)
    chosen = _with_every_class(chosen, free, _tally(sides["train"] + sides["seen"]), _tally(sides["valid"]), fraction)
    held = (index for cluster in chosen + sides["valid"] for index in cluster.indices)
    return {index for index in held if members[index].split is None and not members[index].was_seen}


def related(members: Sequence[Member], duplicates: Duplicates) -> list[list[int]]:
    clusters = Clusters(len(members))
    for keys in ([member.group for member in members], duplicates.pictures):
        firsts: dict[Hashable, int] = {}
        clusters.join((first, i) for i, key in enumerate(keys) if (first := firsts.setdefault(key, i)) != i)
    # The frames of a video chain together. Such a chain is cut at its weakest links, or nothing could be held out.
    clusters.join(duplicates.near, largest=len(members) / 2)
    indices = defaultdict(list)
    for index, root in enumerate(clusters.roots()):
        indices[root].append(index)
    return list(indices.values())


def _by_position(free: list[_Cluster], seen: list[_Cluster], fraction: float) -> list[_Cluster]:
    """A correction depends on the other images, so one is made only where the split would be of little use without."""
    total = len(free) + len(seen)
    count = sum(cluster.position < fraction for cluster in free)
    count = max(count, min(count + sum(cluster.position < fraction for cluster in seen), len(free) // 2))
    count = min(max(count, 1), int(max(0.5, 2 * fraction) * total), total - 1)
    images = sum(len(cluster.indices) for cluster in free)
    if count < 1 or seen or len(free) > 0.9 * images:
        return free[: max(count, 0)]
    # A few large clusters would decide the share, so it is kept within a quarter of what is wanted.
    chosen, size, wanted = [], 0, fraction * images
    for cluster in free:
        if (cluster.position < fraction or size < 0.75 * wanted) and size + len(cluster.indices) <= 1.25 * wanted:
            chosen.append(cluster)
            size += len(cluster.indices)
    return chosen[: total - 1] or [min(free, key=lambda cluster: len(cluster.indices))]


def _with_every_class(
    chosen: list[_Cluster], free: list[_Cluster], in_train: Counter[int], in_valid: Counter[int], fraction: float
) -> list[_Cluster]:
    """Training gets every class. Then validation gets each that can be spared, until it has twice its share.

    `in_train` and `in_valid` count by class the clusters whose side is already fixed.
    """
    held = {id(cluster): cluster for cluster in chosen}
    in_train, in_valid = in_train + _tally(each for each in free if id(each) not in held), in_valid + _tally(chosen)
    for cluster in reversed(chosen):
        if not all(in_train[each] for each in cluster.classes):
            del held[id(cluster)]
            in_train.update(cluster.classes)
            in_valid.subtract(cluster.classes)
    room = 2 * fraction * sum(len(each.indices) for each in free) - sum(len(each.indices) for each in held.values())
    for cluster in free if chosen else ():
        is_needed = id(cluster) not in held and not all(in_valid[each] for each in cluster.classes)
        fits = is_needed and (len(cluster.indices) <= room or not in_valid.total())
        if fits and all(in_train[each] > 1 for each in cluster.classes):
            held[id(cluster)] = cluster
            room -= len(cluster.indices)
            in_train.subtract(cluster.classes)
            in_valid.update(cluster.classes)
    if chosen and not held:
        return [min(free, key=lambda cluster: sum(in_train[each] == 1 for each in cluster.classes))]
    return list(held.values())


def _tally(clusters: Iterable[_Cluster]) -> Counter[int]:
    return Counter(chain.from_iterable(cluster.classes for cluster in clusters))
