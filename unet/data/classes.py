"""A dataset's two class tables. Classes are matched by name, and those that only the test split has come last."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from unet.data.class_files import ClassFile, find_class_file, read_class_file
from unet.data.inspection import Inspected
from unet.data.label_masks import MaskContents
from unet.data.mask_values import is_background, map_values
from unet.data.object_masks import look_like_objects
from unet.data.readers import Source
from unet.data.readers.entry import BACKGROUND, IGNORED
from unet.data.splits import natural_order
from unet.data.training_masks import inspect_training_masks
from unet.errors import InputError, some
from unet.structures.records import IGNORE

MAX_MASK_CLASSES = IGNORE  # a mask has 8 bits, and one value is taken
_RESERVED = (BACKGROUND, IGNORED)


@dataclass
class Part:
    """What one path contributes."""

    source: Source
    format: str
    prefix: str  # sets its ids apart from those of the other paths
    items: list[Inspected]
    mask_names: list[str] = field(default_factory=list)  # from its mask files
    test_mask_names: list[str] = field(default_factory=list)
    ignore_values: set[int] = field(default_factory=set)  # that its mask files were read with


@dataclass(frozen=True)
class Classes:
    boxes: tuple[str, ...]
    category_ids: tuple[int, ...]
    masks: tuple[str, ...]
    ignore_value: int | None  # None without mask files, or if datasets need different ones

    @cached_property
    def box_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.boxes)}

    @cached_property
    def _mask_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.masks)} | {IGNORED: IGNORE}

    def mask_value(self, name: str) -> int | None:
        return self._mask_index.get(name, 0 if is_background(name) else None)


def name_mask_values(part: Part) -> None:
    """Gives each mask file's values their class names, and drops the samples whose values are unknown."""
    table_at = cache(read_class_file)

    @cache
    def table_of(source: Source, folder: Path) -> ClassFile | None:
        file = source.named_path("class_file") or find_class_file(folder, source.outermost)
        return table_at(file) if file else None

    masked = [
        (item, item.mask_contents, table_of(part.source, item.entry.mask.parent))
        for item in part.items
        if item.entry.mask and item.mask_contents
    ]
    training = [(table, contents) for item, contents, table in masked if item.entry.split == "train"]
    is_held_out = bool(masked) and not training
    if is_held_out:
        elsewhere = inspect_training_masks(part.source, [item for item, _, _ in masked])
        training = [(table_of(source, mask.parent), contents) for source, mask, contents in elsewhere]
    tables = {table for table, _ in training} - {None}
    shared = tables.pop() if len(tables) == 1 else None  # serves held-out masks that have no class file
    groups: dict[ClassFile | None, list[tuple[Inspected, MaskContents]]] = defaultdict(list)
    for item, contents, table in masked:
        groups[table or (None if item.entry.split == "train" else shared)].append((item, contents))
    for table, masks in groups.items():
        _ask_about_objects(part.source, table, masks)
        deciding = [contents for own, contents in training if is_held_out and own == table]
        _name_values(
            part, table, masks, deciding or [contents for item, contents in masks if item.entry.split != "test"]
        )
    part.items = [item for item in part.items if item.mask_contents is None or item.mask_names is not None]


def _ask_about_objects(source: Source, table: ClassFile | None, masks: list[tuple[Inspected, MaskContents]]) -> None:
    """A class file settles that the values are classes, unless it lists one class and the masks hold more."""
    if source.settings.masks_hold or (table and sum(not is_background(name) for name in table.names) > 1):
        return
    files = [(item.entry.mask, contents) for item, contents in masks if item.entry.mask]
    if look_like_objects(files):
        file, contents = max(files, key=lambda pair: len(pair[1].counts))
        raise InputError(
            f"{source.path}: each value in the masks seems to be one object: {file.name} holds "
            f"{len(contents.counts)} values. If so, set Data.masks_hold = 'objects'. If each value is a class, set "
            "Data.masks_hold = 'classes'."
        )


def _name_values(
    part: Part, table: ClassFile | None, masks: list[tuple[Inspected, MaskContents]], deciding: list[MaskContents]
) -> None:
    source, all_contents = part.source, [contents for _, contents in masks]
    box_classes = {shape.label for item in part.items if item.entry.split != "test" for shape in item.shapes or ()}
    value_map = map_values(
        source.root, all_contents, deciding or all_contents, table, box_classes, source.settings, source.report
    )
    for item, contents in masks:
        with source.report.catching(item.entry.mask or source.root, item.entry.split):
            item.mask_names = value_map.read(contents)
    # When 0 is ignored, class 0 is still the background. It then has no pixels.
    names = ["background" if (key, name) == (0, IGNORED) else name for key, name in value_map.names.items()]
    seen = {name for item, _ in masks if item.entry.split != "test" for name in (item.mask_names or {}).values()}
    if seen:
        part.ignore_values.add(value_map.ignore_value)
        part.mask_names += [name for name in names if table or name == names[0] or name in seen]
    part.test_mask_names += names


def build_classes(parts: Sequence[Part], masks_from_boxes: bool) -> Classes:
    boxes: dict[str, int | None] = {}
    masks: list[str] = []
    for is_test in (False, True):
        for part in parts:
            items = [item for item in part.items if (item.entry.split == "test") == is_test]
            own = _box_classes(part.source, items, is_test)
            boxes |= {name: number for name, number in own.items() if name not in boxes}
            masks += part.test_mask_names if is_test else part.mask_names
            masks += _painted_classes(items, own, masks_from_boxes)
    names = tuple(name for name in boxes if name not in _RESERVED)
    _warn_of_lookalikes(parts[0].source, names)
    ids = _category_ids([boxes[name] for name in names])
    ignored = {value for part in parts for value in part.ignore_values}
    return Classes(names, ids, _mask_table(masks, parts[0].source), ignored.pop() if len(ignored) == 1 else None)


def _box_classes(source: Source, items: Sequence[Inspected], is_test: bool) -> dict[str, int | None]:
    classes: dict[str, int | None] = {}
    if any(item.shapes is not None for item in items):
        for split, declared in sorted(source.declared, key=lambda pair: pair[0] in ("valid", "test")):
            if is_test or split != "test":
                classes |= {name: number for name, number in declared.items() if name not in classes}
    seen = {shape.label for item in items for shape in item.shapes or ()}
    return classes | dict.fromkeys(sorted(seen - classes.keys(), key=natural_order))


def _painted_classes(items: Sequence[Inspected], classes: Iterable[str], masks_from_boxes: bool) -> list[str]:
    """The classes of masks that shapes make. One that is only ever drawn as a box is none."""
    unmasked = [item for item in items if item.mask_contents is None and item.shapes is not None]
    shapes = [shape for item in unmasked for shape in item.shapes or () if not shape.crowd and shape.label != IGNORED]
    outlined = {shape.label for shape in shapes if masks_from_boxes or shape.polygons or shape.bitmaps}
    if not outlined:
        return []
    for item in unmasked:
        item.blank_mask = True
    only_boxes = {shape.label for shape in shapes} - outlined
    names = [name for name in classes if name not in only_boxes]
    return [BACKGROUND if BACKGROUND in names else "background", *names]


def _mask_table(names: Sequence[str], source: Source) -> tuple[str, ...]:
    backgrounds = [name for name in names if is_background(name)][:1]
    table = (*backgrounds, *dict.fromkeys(name for name in names if name != IGNORED and not is_background(name)))
    if len(table) > MAX_MASK_CLASSES:
        raise InputError(
            f"{source.path}: has {len(table)} mask classes, over the limit of {MAX_MASK_CLASSES}. Merge or remove some."
        )
    return table


def _category_ids(own: Sequence[int | None]) -> tuple[int, ...]:
    """A class whose id is missing or taken gets the next free one."""
    ids: dict[int, None] = {}
    for number in own:
        ids[max(ids, default=0) + 1 if number is None or number in ids else number] = None
    return tuple(ids)


def _warn_of_lookalikes(source: Source, names: Sequence[str]) -> None:
    alike = defaultdict(list)
    for name in names:
        alike[name.casefold().replace("_", " ").replace("-", " ")].append(f"'{name}'")
    for group in alike.values():
        if len(group) > 1:
            source.report.warn(source.path, f"{some(group)} are separate classes. If they are one, spell them alike.")
