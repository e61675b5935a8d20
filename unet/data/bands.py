"""Checking that one model can take all of a dataset's images."""

from collections import Counter
from collections.abc import Sequence

from unet.data.deciding import deciding
from unet.data.inspection import Inspected
from unet.data.problems import Report
from unet.errors import counted, some

_GREY_AND_RGB = (1, 3)  # which convert into each other


def with_usual_bands(items: Sequence[Inspected], report: Report) -> list[Inspected]:
    """The images whose channels agree with most. The others are faults, because a missing band cannot be made up."""
    judged = deciding(items)
    usual = next((kind for kind, _ in Counter(map(_kind, judged)).most_common(1)), "")
    for item in items:
        if _kind(item) != usual:
            message = f"has {counted(item.channels, 'channel')}, but most images {usual}. Save all with the same bands."
            report.fault(item.entry.image, message, item.entry.split)
    _warn_of_mixed_depths(judged, report)
    return [item for item in items if _kind(item) == usual]


def _kind(item: Inspected) -> str:
    return "are grey or RGB" if item.channels in _GREY_AND_RGB else f"have {item.channels}"


def _warn_of_mixed_depths(items: Sequence[Inspected], report: Report) -> None:
    depths = Counter(item.bits for item in items)
    if len(depths) > 1:
        bits = min(depths, key=depths.__getitem__)
        odd = [item.entry.image for item in items if item.bits == bits]
        names = some([image.name for image in odd], 3)
        report.warn(odd[0], f"8-bit values are multiplied by 257 to join 16-bit images. With {bits} bits: {names}.")
