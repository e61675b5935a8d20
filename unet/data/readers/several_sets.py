"""The message for a folder that holds several datasets, or one dataset in several formats."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from unet.data.readers.layout import is_label_folder, is_split_name
from unet.errors import InputError, some

_MOST_SHOWN = 12


def several_sets(path: Path, files: Mapping[Path, str], what: str) -> InputError:
    """`files` gives the kind of each label file. A dataset's folder is the outermost that holds one kind only."""
    kinds: dict[Path, set[str]] = defaultdict(set)
    folders = dict.fromkeys((file.parent, kind) for file, kind in files.items())
    for folder, kind in folders:
        for each in (folder, *folder.parents):
            kinds[each].add(kind)
    places: dict[tuple[Path, str], None] = {}
    for folder, kind in folders:
        inward = [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(path) and each != path]
        place = next((each for each in inward if len(kinds[each]) == 1), folder)
        while place != path and is_part(place):
            place = place.parent
        places[place, kind] = None
    lines = [_choice(place, kind, len(kinds[place]) > 1) for place, kind in sorted(places)]
    return InputError("\n".join([f"{path}: holds {what}. Choose one:", *_first(lines)]))


def is_part(folder: Path) -> bool:
    """Of a dataset, and so no dataset of its own."""
    return is_label_folder(folder.name) or is_split_name(folder.name)


def _choice(folder: Path, kind: str, is_shared: bool) -> str:
    name, _, detail = kind.partition(" ")
    setting = f" --gin-param \"Data.format = '{name}'\"" if is_shared else ""
    return f"  {name}{f' ({detail})' if detail else ''}: --data {shlex.quote(str(folder))}{setting}"


def _first(lines: Sequence[str]) -> list[str]:
    rest = [line.partition("--data ")[2] for line in lines[_MOST_SHOWN:]]
    return [*lines[:_MOST_SHOWN], *([f"  or {some(rest, 1)}"] if rest else [])]
