"""A dataset's two class tables. Classes are matched by name, and those that only the test split has come last."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from unet.data.class_files import ClassFile, find_class_file, read_class_file
from unet.data.class_lines import is_background
from unet.data.class_map import ClassMap
from unet.data.deciding import untested
from unet.data.inspection import Inspected
from unet.data.label_masks import MaskContents
from unet.data.mask_values import map_values
from unet.data.outlines import drop_stray_outlines, has_outline, note_boxes_among_outlines
from unet.data.readers import Source
from unet.data.readers.entry import BACKGROUND, ERASED, IGNORED
from unet.data.splits import natural_order
from unet.data.training_masks import inspect_training_masks
from unet.documents.fields import is_field
from unet.errors import InputError, some
from unet.settings import Data
from unet.structures.records import IGNORE

MAX_MASK_CLASSES = IGNORE  # a mask has 8 bits, and one value is taken
_RESERVED = (BACKGROUND, ERASED, IGNORED)


@dataclass
class Part:
    """What one path contributes."""

    source: Source
    format: str
    prefix: str  # sets its ids apart from those of the other paths
    items: list[Inspected]
    mask_names: list[str] = field(default_factory=list)  # from its mask files
    test_mask_names: list[str] = field(default_factory=list)
    own_names: set[str] = field(default_factory=set)  # of its classes outside the test split, before Data.class_map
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
    def other(self) -> str | None:
        """The class of text in no field, if there is one."""
        return next((name for name in self.boxes if not is_field(name)), None)

    @cached_property
    def _mask_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.masks)} | {IGNORED: IGNORE, ERASED: 0}

    def mask_value(self, name: str) -> int | None:
        return self._mask_index.get(name, 0 if is_background(name) else None)


def name_classes(part: Part) -> None:
    """Gives every label of the part the name that the model will know it by."""
    _name_mask_values(part)
    _leave_out_withheld_masks(part)
    items, class_map = part.items, ClassMap(part.source.settings)
    used: dict[bool, set[str]] = {False: set(), True: set()}  # by whether it is in the test split
    for item in items:
        names = used[item.entry.split == "test"]
        names.update(
            (shape.label for shape in (*(item.shapes or ()), *(item.regions or ()))), (item.mask_names or {}).values()
        )
    class_map.ask_about_void(part.source.path, used[False] | used[True])
    for is_test, listed in ((False, part.mask_names), (True, part.test_mask_names)):
        if regions := [
            item.regions for item in items if item.regions is not None and (item.entry.split == "test") == is_test
        ]:
            listed += ["background", *sorted({each.label for shapes in regions for each in shapes}, key=natural_order)]
    declared = (name for _, names in part.source.declared for name in names)
    part.own_names = {*used[False], *part.mask_names, *declared}
    if part.format == "masks" and any(item.shapes is not None for item in items):  # the masks hold objects
        for item in items:
            item.shapes = item.shapes or []
    if class_map:
        _rename(part, class_map)


def _rename(part: Part, class_map: ClassMap) -> None:
    def of_mask(name: str) -> str:
        return "background" if class_map.name(name) == ERASED else class_map.name(name)

    for item in part.items:
        item.shapes, item.regions, item.own_words = map(class_map.shapes, (item.shapes, item.regions, item.own_words))
        item.mask_names = item.mask_names and {key: of_mask(name) for key, name in item.mask_names.items()}
    for names in (part.mask_names, part.test_mask_names):
        # When the class of 0 is ignored, class 0 is still the background. It then has no pixels.
        names[:] = ["background"] * (of_mask(names[0]) == IGNORED) + list(map(of_mask, names)) if names else []
    for index, (split, ids) in enumerate(part.source.declared):
        merged: dict[str, int | None] = {}
        for name, number in ids.items():
            merged.setdefault(class_map.name(name), number)
        part.source.declared[index] = split, merged


def _leave_out_withheld_masks(part: Part) -> None:
    """Cityscapes publishes test masks in which nothing is scored."""
    tested = [item for item in part.items if item.entry.split == "test"]
    if tested and all(item.shapes is None and set((item.mask_names or {}).values()) == {IGNORED} for item in tested):
        part.source.report.warn(part.source.path, "Left out the test split, as no pixel of its masks is scored.")
        part.items = untested(part.items)


def _name_mask_values(part: Part) -> None:
    """Gives each mask file's values their class names, and drops the samples whose values are unknown."""
    table_at = cache(read_class_file)

    @cache
    def table_of(source: Source, folder: Path) -> ClassFile | None:
        found = source.named_path("class_file") or source.mask_classes or find_class_file(folder, source.outermost)
        if isinstance(found, Mapping):
            return ClassFile.of(source.path, found)
        return table_at(found) if found else None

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
        deciding = [contents for own, contents in training if is_held_out and own == table]
        _name_values(part, table, masks, deciding or [contents for _, contents in untested(masks, _split_of_mask)])
    part.items = [item for item in part.items if item.mask_contents is None or item.mask_names is not None]


def _split_of_mask(mask: tuple[Inspected, MaskContents]) -> str | None:
    return mask[0].entry.split


def _name_values(
    part: Part, table: ClassFile | None, masks: list[tuple[Inspected, MaskContents]], deciding: list[MaskContents]
) -> None:
    source, all_contents = part.source, [contents for _, contents in masks]
    box_classes = {shape.label for item in untested(part.items) for shape in item.shapes or ()}
    value_map = map_values(
        source.root, all_contents, deciding or all_contents, table, box_classes, source.settings, source.report
    )
    for item, contents in masks:
        with source.report.catching(item.entry.mask or source.root, item.entry.split):
            item.mask_names = value_map.read(contents)
    # When 0 is ignored, class 0 is still the background. It then has no pixels.
    names = ["background" if (key, name) == (0, IGNORED) else name for key, name in value_map.names.items()]
    seen = {name for item, _ in untested(masks, _split_of_mask) for name in (item.mask_names or {}).values()}
    if seen:
        part.ignore_values.add(value_map.ignore_value)
        part.mask_names += [name for name in names if table or name == names[0] or name in seen]
    part.test_mask_names += names


def build_classes(parts: Sequence[Part], settings: Data, to_train: bool) -> Classes:
    """A dataset that is only scored need not have every class that the model's Data.class_map names."""
    every = [item for part in parts for item in part.items]
    if to_train and untested(every):
        ClassMap(settings).refuse_unknown({name for part in parts for name in part.own_names})
    if not settings.masks_from_boxes:
        drop_stray_outlines(every, parts[0].source.report)
        note_boxes_among_outlines(every, parts[0].source.report)
    boxes: dict[str, int | None] = {}
    masks: list[str] = []
    for is_test in (False, True):
        for part in parts:
            items = [item for item in part.items if (item.entry.split == "test") == is_test]
            own = _box_classes(part.source, items, is_test)
            boxes |= {name: number for name, number in own.items() if name not in boxes}
            masks += part.test_mask_names if is_test else part.mask_names
            masks += _painted_classes(items, own, settings.masks_from_boxes)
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
    unmasked = [
        item for item in items if item.mask_contents is None and item.regions is None and item.shapes is not None
    ]
    shapes = [
        shape
        for item in unmasked
        for shape in item.shapes or ()
        if not shape.crowd and shape.label not in (IGNORED, ERASED)
    ]
    outlined = {shape.label for shape in shapes if masks_from_boxes or has_outline(shape)}
    if not outlined:
        return []
    for item in unmasked:
        item.blank_mask = True
    only_boxes = {shape.label for shape in shapes} - outlined
    names = [name for name in classes if name not in only_boxes and name != ERASED]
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
            source.report.warn(
                source.path, f"{some(group)} are separate classes. If they are one, merge them with Data.class_map."
            )
