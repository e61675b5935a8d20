"""The training masks, which settle what the values of another split mean when that split is read by itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from unet.data.inspection import Inspected
from unet.data.label_masks import MaskContents, inspect_mask
from unet.data.problems import Report
from unet.data.readers import Source
from unet.data.readers.lists import apply_lists
from unet.data.readers.source import absolute
from unet.data.readers.split_names import given_paths
from unet.errors import InputError
from unet.parallel import map_all


def inspect_training_masks(source: Source, items: Sequence[Inspected]) -> list[tuple[Source, Path, MaskContents]]:
    """For masked `items` that are all held out: the masks beside their test split, else those under `Data.path`."""
    own = {item.entry.mask for item in items}
    is_inside = any(source.splits_of(item.entry.image, item.entry.mask) == ["test"] for item in items)
    masks = [
        (each, mask)
        for each in ([source] if is_inside else _other_sources(source))
        for mask in each.masks
        if mask not in own and each.splits_of(each.image_of(mask), mask) != ["test"]
    ]
    results = map_all(
        partial(_inspect_if_readable, foreground=source.settings.masks_hold == "foreground"),
        [mask for _, mask in masks],
    )
    return [(each, mask, contents) for (each, mask), contents in zip(masks, results, strict=True) if contents]


def _other_sources(source: Source) -> Iterator[Source]:
    for path in (absolute(path) for path, split in given_paths(source.settings) if split in (None, "train")):
        if path != source.path and path.exists():
            other = Source(path, source.settings, Report(), with_test=False)
            apply_lists(other)
            yield other


def _inspect_if_readable(mask: Path, foreground: bool) -> MaskContents | None:
    with suppress(InputError):  # reported when its own split is read
        return inspect_mask(mask, foreground=foreground)
    return None
