"""Deciding what the values in a dataset's mask files mean. Where that is in doubt, the user is asked."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from unet.data.class_files import ClassFile, describe_key
from unet.data.class_lines import COLOUR, check_gap, is_background
from unet.data.label_masks import DEFAULT_IGNORE_VALUE, NO_CLASS, SOFT_CURE, MaskContents
from unet.data.object_masks import look_like_objects
from unet.data.problems import Report
from unet.data.readers.entry import IGNORED, class_name
from unet.errors import InputError, counted, some
from unet.settings import Data

MAX_UNNAMED_VALUES = 32  # more are likelier to be soft edges than classes
_GREY = 0x010101
_NOTHING = re.compile(r"_*(background|bg|unlabell?ed|void|none|other|nothing|empty)_*", re.IGNORECASE)


@dataclass(frozen=True)
class ValueMap:
    """The class of each value or colour, for masks that share a class file."""

    names: dict[int, str]  # by key, with the class of 0 first. IGNORED is not scored
    class_file: ClassFile | None
    by_colour: bool  # a palette's colours count, not its indices
    ignore_value: int  # the value of Data.ignore_value that gives this map

    def read(self, mask: MaskContents) -> dict[int, str]:
        """The class of each key in one mask."""
        canonical = {key: _canonical_key(mask, key, self.by_colour) for key in mask.counts}
        unknown = [describe_key(key) for key in canonical.values() if key not in self.names]
        if unknown and self.class_file:
            raise InputError(
                f"holds {some(unknown)}, which {self.class_file.path} does not list. Fix the mask, or give each class "
                "a line there, as value,name or name,R,G,B. If the list starts at 1, set Data.zero_class = "
                "'background'. For a value that is not to be scored, set Data.ignore_value."
            )
        if unknown:
            raise InputError(
                f"holds the colours {some(unknown)}. List them as name,R,G,B in Data.class_file. {SOFT_CURE}"
            )
        return {key: self.names[colour] for key, colour in canonical.items()}


def map_values(
    folder: Path, masks: Sequence[MaskContents], deciding: Sequence[MaskContents], table: ClassFile | None,
    box_classes: Collection[str], settings: Data, report: Report,
) -> ValueMap:  # fmt: skip
    """Names the masks' values. Only the `deciding` masks settle what is open, so that a test split changes nothing."""
    by_colour = bool(table and table.colours) or _palettes_differ(deciding, table)
    seen = {_canonical_key(mask, key, by_colour) for mask in masks for key in mask.counts}
    deciding_keys = {_canonical_key(mask, key, by_colour) for mask in deciding for key in mask.counts}
    ignored = settings.ignore_value
    is_binary = ignored != 255 and 255 in deciding_keys and deciding_keys - {ignored, NO_CLASS} <= {0, 255}
    # A class file settles that the values are classes, unless it lists one class and the masks hold more.
    if not settings.masks_hold and (table is None or sum(not is_background(name) for name in table.names) < 2):
        if ignored is None:
            _refuse_soft_edges(folder, masks if is_binary else deciding, by_colour)
        _ask_about_objects(folder, deciding)
    if table is None:
        names = _unnamed(folder, masks, seen - {ignored, NO_CLASS}, is_binary, settings)
    elif not (table.values or table.colours):
        names = _from_list(table, deciding_keys, is_binary, box_classes, settings, report)
        skipped = len(names) - len(table.names)  # 1 if the list starts at 1
        check_gap(table.path, table.gap, {key - skipped for key in deciding_keys - {DEFAULT_IGNORE_VALUE, ignored}})
    else:
        names = _from_table(table, deciding_keys, settings)
    if ignored is None and not is_binary and (table is None or DEFAULT_IGNORE_VALUE not in names):
        ignored = DEFAULT_IGNORE_VALUE
        if table is None and ignored in deciding_keys:
            report.warn(folder, "The mask value 255 is not scored. If it is a class, set Data.ignore_value = -1.")
    names.setdefault(NO_CLASS, IGNORED)
    if ignored is None:
        return ValueMap(names, table, by_colour, NO_CLASS)
    return ValueMap({**names, ignored: IGNORED}, table, by_colour, ignored)


def _canonical_key(mask: MaskContents, key: int, by_colour: bool) -> int:
    """The key that a class file would list. A grey is the same key as a value and as a colour."""
    return _grey_as_value(mask.palette[key] if by_colour and mask.palette else key)


def _grey_as_value(key: int) -> int:
    return key & 255 if key >= COLOUR and key - COLOUR == (key & 255) * _GREY else key


def _palettes_differ(masks: Sequence[MaskContents], table: ClassFile | None) -> bool:
    """Whether an index has several colours, as when an image editor renumbers the palette of each file."""
    pairs = {pair for mask in masks if mask.palette for pair in mask.palette.items()}
    return len(pairs) > len({index for index, _ in pairs}) and (
        table is None or len(pairs) > len({colour for _, colour in pairs})
    )


def _unnamed(
    folder: Path, masks: Sequence[MaskContents], seen: set[int], is_binary: bool, settings: Data
) -> dict[int, str]:
    values = sorted(key for key in seen if key < COLOUR and key != 0)
    if len(values) > MAX_UNNAMED_VALUES and settings.masks_hold != "classes":
        fullest = max(masks, key=lambda mask: len(mask.counts))
        raise InputError(
            f"{folder}: the masks hold {len(values)} values that no file names, and {fullest.path} holds "
            f"{len(fullest.counts)}. {SOFT_CURE} If each value is a class, set Data.masks_hold = 'classes'. If each "
            "is one object, set Data.masks_hold = 'objects'."
        )
    names = {0: settings.zero_class or "background"} | {value: f"class_{value}" for value in values}
    return {**names, 255: "foreground"} if is_binary else names


def _refuse_soft_edges(folder: Path, masks: Sequence[MaskContents], by_colour: bool) -> None:
    """Ignoring the 255 of 0/255 masks, because one of them is smoothed, would leave only its rim to be learnt."""
    pixels: Counter[int] = Counter()
    soft, plain = [], 0
    for mask in masks:
        counts = {_canonical_key(mask, key, by_colour): count for key, count in mask.counts.items()}
        pixels.update(counts)
        if any(0 < key < 255 for key in counts):
            soft.append(mask.path)
        else:
            plain += 255 in counts
    between = sorted(key for key in pixels if 0 < key < 255)
    is_rim = len(between) > 2 and between[-1] > 127 and sum(pixels[key] for key in between) < pixels[255]
    if is_rim or 0 < len(soft) < plain:
        raise InputError(
            f"{folder}: the masks hold mostly 0 and 255, but {some(between)} too, in {counted(len(soft), 'file')}: "
            f"{some(soft, 3)}. {SOFT_CURE} If they are classes, set Data.ignore_value = 255, or -1 to learn 255."
        )


def _ask_about_objects(folder: Path, masks: Sequence[MaskContents]) -> None:
    if look_like_objects(masks):
        fullest = max(masks, key=lambda mask: len(mask.counts))
        raise InputError(
            f"{folder}: each value in the masks seems to be one object: {fullest.path.name} holds "
            f"{len(fullest.counts)} values. If so, set Data.masks_hold = 'objects'. If each value is a class, set "
            "Data.masks_hold = 'classes'."
        )


def _from_list(
    table: ClassFile,
    deciding_keys: set[int],
    is_binary: bool,
    box_classes: Collection[str],
    settings: Data,
    report: Report,
) -> dict[int, str]:
    names = list(table.names)
    zero = class_name(settings.zero_class) if settings.zero_class else None
    if zero is not None and zero != names[0] and not (is_background(zero) and is_background(names[0])):
        names = [zero, *(name for name in names if name != zero)]
    elif len(names) == 1 and zero is None and not is_background(names[0]):
        names.insert(0, "background")
    elif zero is None and not _NOTHING.fullmatch(names[0]) and settings.ignore_value != 0:
        _check_start(table, deciding_keys, is_binary, box_classes, report)
    if not is_binary:
        return dict(enumerate(names))
    return {0: names[0], 255: _only_foreground(table, names[1:])}


def _check_start(
    table: ClassFile, deciding_keys: set[int], is_binary: bool, box_classes: Collection[str], report: Report
) -> None:
    """A list that does not start with a background may leave it out. In masks/classes.txt, line 1 is always 0."""
    first, is_fixed = table.names[0], table.path.parts[-2:] == ("masks", "classes.txt")
    lacks_last = not is_binary and max(deciding_keys - {DEFAULT_IGNORE_VALUE}, default=0) < len(table.names) - 1
    if not is_fixed and (lacks_last or first in box_classes):
        raise InputError(
            f"{table.path}: '{first}' could be the mask value 0 or 1. "
            f"Set Data.zero_class = '{first}' for 0, or Data.zero_class = 'background' for 1."
        )
    report.warn(table.path, f"'{first}' is the mask value 0. If it is 1, set Data.zero_class = 'background'.")


def _from_table(table: ClassFile, deciding_keys: set[int], settings: Data) -> dict[int, str]:
    names = dict(zip(map(_grey_as_value, table.colours or table.values), table.names, strict=True))
    by_value = dict(zip(table.values or range(len(table.names)), table.names, strict=True))
    usual = {0, DEFAULT_IGNORE_VALUE, settings.ignore_value}
    if table.colours and deciding_keys - usual - names.keys() and not deciding_keys - usual - by_value.keys():
        names = by_value  # the masks hold values, and the colours are only for showing them
    if deciding_keys == {0, 255} and 255 not in names and settings.ignore_value != 255:
        names[255] = _only_foreground(table, [name for key, name in names.items() if key])
    return {0: names.get(0, settings.zero_class or "background"), **names}


def _only_foreground(table: ClassFile, names: list[str]) -> str:
    if len(names) != 1:
        raise InputError(
            f"{table.path}: lists {len(names)} classes besides 0, but the masks hold only 0 and 255. Write the class "
            "of 255 there as 255,name, or set Data.ignore_value = 255 if it is not to be scored."
        )
    return names[0]
