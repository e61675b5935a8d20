"""Mask files that become shapes: those of objects, those of one class, and COCO's panoptic ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.data.class_lines import COLOUR
from unet.data.object_masks import are_scattered, objects_in, shapes_by_key
from unet.data.readers.entry import IGNORED, UNNAMED, MaskDetails, Segment, Shape
from unet.errors import InputError, some
from unet.settings import Data


class Drawn(NamedTuple):
    objects: list[Shape] | None = None
    regions: list[Shape] | None = None  # of the mask alone


def gives_shapes(details: MaskDetails, settings: Data) -> bool:
    """Otherwise the masks' values are classes, which the dataset names as a whole."""
    has_class = any(label for _, label in details.files)
    return details.segments is not None or has_class or _gives_objects(details, settings)


def shapes_of(keys: NDArray[Any], label: str | None, details: MaskDetails, settings: Data) -> Drawn:
    """What one of an image's mask files shows."""
    if details.segments is not None:
        return _panoptic(keys, details.segments)
    shapes = objects_in(keys, label or UNNAMED, settings.ignore_value)
    if settings.masks_hold is None:
        _ask_if_unlike_layout(keys, [shape for shape in shapes if shape.label != IGNORED], label, details)
    return Drawn(objects=shapes) if _gives_objects(details, settings) else Drawn(regions=shapes)


def _gives_objects(details: MaskDetails, settings: Data) -> bool:
    is_implied = details.is_file_an_object or details.is_value_an_object
    return settings.masks_hold == "objects" or (settings.masks_hold is None and is_implied)


def _ask_if_unlike_layout(keys: NDArray[Any], shapes: list[Shape], label: str | None, details: MaskDetails) -> None:
    if details.is_value_an_object:
        is_unlike = (len(shapes) == 1 and keys.max() == 255) or are_scattered(shapes)
        seen = "is named as Cellpose names its masks of objects, but its values do not look like objects"
    else:  # files that each hold another number may hold classes
        is_unlike = len(shapes) > 1 or (not label and 1 < keys.max() < 255)
        seen = "should show one object or class, but is not just black and white"
    if is_unlike:
        raise InputError(
            f"{seen}. Set Data.masks_hold = 'objects' if each value is one object, Data.masks_hold = 'classes' if "
            "objects are not told apart, or Data.masks_hold = 'foreground' for soft edges."
        )


def _panoptic(keys: NDArray[Any], segments: Mapping[int, Segment]) -> Drawn:
    """A segment's id is R + 256 G + 65536 B. Things are objects, and the pixels of no segment are not scored."""
    wide = keys.astype(np.int32)
    ids = np.where(wide >= COLOUR, wide >> 16 & 255 | wide & 0xFF00 | (wide & 255) << 16, wide * 0x010101)
    found = shapes_by_key(ids, IGNORED)
    if unknown := sorted(found.keys() - segments.keys() - {0}):
        raise InputError(f"holds the segment ids {some(unknown)}, which its `segments_info` lacks. Export both again.")
    named = {
        key: replace(found[key], label=each.label, crowd=each.crowd) for key, each in segments.items() if key in found
    }
    return Drawn([shape for key, shape in named.items() if segments[key].is_thing], list((found | named).values()))
