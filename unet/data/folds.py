"""Dealing images into the folds of a cross-validation."""

from collections import Counter
from collections.abc import Sequence

from unet.data.partition import classes_in, duplicates_among
from unet.data.seen import Seen
from unet.data.splits import Member, position, related
from unet.errors import InputError, counted
from unet.structures.records import Record


def deal_folds(records: Sequence[Record], count: int, seed: int, seen: Seen) -> dict[str, int]:
    """The fold that validates on each image, by id. Related images share one, and each class is spread evenly.

    Images that were `seen`, and those related to them, get none: they train in every fold.
    """
    pairs = zip(records, seen.among(records), strict=True)
    members = [Member(each.id, each.group, classes_in(each), was_seen=known) for each, known in pairs]
    clusters = [[members[index] for index in indices] for indices in related(members, duplicates_among(records))]
    clusters = [cluster for cluster in clusters if not any(member.was_seen for member in cluster)]
    if len(clusters) < count:
        raise InputError(
            f"--folds {count} needs that many different images, or groups of them, and the data has "
            f"{counted(len(clusters), 'such group')} outside its test split. Lower --folds, or check Data.group_by. "
            "Images that the run of Experiment.init_from was trained on do not count."
        )
    # Images by class, and under None all of them.
    contents = [Counter(kind for member in cluster for kind in (None, *member.classes)) for cluster in clusters]
    totals = Counter(kind for content in contents for kind in content.elements())

    def turn(index: int) -> tuple[int, int, float]:
        """Large clusters and rare classes come first, so that the rest can even the folds out."""
        name = min(member.name for member in clusters[index])
        return -len(clusters[index]), min(totals[kind] for kind in contents[index]), position(name, seed)

    folds, dealt = [Counter[int | None]() for _ in range(count)], dict[str, int]()
    for index in sorted(range(len(clusters)), key=turn):
        weights = {kind: amount / totals[kind] ** 2 for kind, amount in contents[index].items()}
        # The least rise in the squares of the folds' shares.
        rises = [sum(fold[kind] * weight for kind, weight in weights.items()) for fold in folds]
        chosen = rises.index(min(rises))
        folds[chosen] += contents[index]
        dealt |= {member.name: chosen for member in clusters[index]}
    return dealt
