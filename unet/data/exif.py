"""Whether labels were drawn on the upright photo, for photos whose size cannot show it: a half turn, or a square."""

from collections.abc import Sequence
from dataclasses import dataclass

from unet.data.deciding import untested
from unet.data.readers import Entry

EXIF_QUESTION = (
    "has an EXIF rotation, and nothing shows whether its labels were drawn on the upright photo. If your tool showed "
    "it upright, set Data.labels_follow_exif = True. If it showed it on its side or head, set "
    "Data.labels_follow_exif = False."
)


@dataclass(slots=True)
class ExifEvidence:
    """What an image's labels say of its rotation."""

    is_upright: bool | None = None  # where the size that they state shows it
    is_assumed: bool = False  # it does not, and they were taken as upright


def settle_exif(images: Sequence[tuple[Entry, ExifEvidence]]) -> dict[int, bool | None]:
    """By index, for each assumed image: as the other photos show, else as its format has it, else None."""
    every = {evidence.is_upright for _, evidence in images} - {None}
    others = {evidence.is_upright for _, evidence in untested(images, lambda each: each[0].split)} - {None}
    settled = {}
    for index, (entry, evidence) in enumerate(images):
        if evidence.is_assumed:
            shown = every if entry.split == "test" else others
            settled[index] = next(iter(shown)) if len(shown) == 1 else entry.is_upright or None
    return settled
