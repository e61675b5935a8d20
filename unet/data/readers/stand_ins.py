"""Telling an image that was found by its name from a namesake that stands in for a missing one."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from unet.data.readers import layout
from unet.data.readers.source import Source
from unet.files.names import fold


class Match(NamedTuple):
    origin: str  # the folder that the labels give for the image
    image: Path
    name: str

    @classmethod
    def of(cls, labels: Path | str, name: str, image: Path) -> "Match":
        """`labels` is a file that names many images, or else the folder of the image's own label file."""
        return cls(f"{labels}/{name.replace('\\', '/').rpartition('/')[0]}", image, name)


def stand_ins(matches: Sequence[Match], source: Source) -> dict[Match, None]:
    """The matches in a folder that the labels do not give, where other matches show that their folders are true.

    With 'day2/b.png' in day2, 'day1/a.png' is not day2's. Paths that are all from another machine show nothing.
    """
    if source.settings.images_dir:
        return {}
    groups: dict[tuple[str, str], list[Match]] = defaultdict(list)
    for match in matches:
        groups[match.origin, str(match.image).removesuffix(match.image.name)].append(match)
    firm = [(origin, folder) for origin, folder in groups if _telling(folder) <= _telling(origin)]
    origins, folders, root = {origin for origin, _ in firm}, {folder for _, folder in firm}, _telling(str(source.root))
    return {
        match: None
        for (origin, folder), group in groups.items()
        if not _telling(folder) <= _telling(origin)
        and (origin in origins or (folder in folders and _telling(origin) - root))
        for match in group
    }


def refusal(match: Match, source: Source) -> str:
    return (
        f"the image '{match.name or match.image.name}' is missing. Add it. If {match.image} is that image, "
        f"set Data.images_dir = {'.' if match.image.is_relative_to(source.root) else match.image.parent.as_posix()!r}."
    )


@lru_cache(maxsize=4096)
def _telling(path: str) -> frozenset[str]:
    """The names in a path, without those that only say 'images' or 'labels'."""
    return frozenset(fold(name) for name in path.replace("\\", "/").split("/") if name and not _is_usual(name))


def _is_usual(name: str) -> bool:
    is_part = layout.is_image_folder(name) or layout.is_label_folder(name)
    return is_part and not layout.subject_of(name) and not layout.split_named(name)
