"""From a path to its entries, each with a mask if it has one, and a split."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from unet.data.readers.entry import Entry, class_name
from unet.data.readers.formats import Format, choose_format, recognise_format
from unet.data.readers.layout import SPLITS
from unet.data.readers.lists import apply_lists
from unet.data.readers.masks import pair_masks
from unet.data.readers.source import Source, absolute
from unet.data.readers.split_names import Named, ask_about_doubts
from unet.data.readers.stand_ins import Match, refusal, stand_ins
from unet.errors import InputError, counted, some


def gather(source: Source) -> tuple[str, list[Entry]]:
    """The format's name, and one entry for each image in each split. A split of None has no name."""
    if source.settings.reader is None:
        try:
            apply_lists(source)
        except InputError:
            recognise_format(source)  # if it holds several datasets, the fault may be in one that is not meant
            raise
    ask_about_doubts(_held_out_by_name(source), source.settings)
    chosen = choose_format(source)
    entries = list(chosen.read(source))
    if chosen.name == "custom":
        entries = [_checked(source, entry) for entry in entries]
    elif chosen.name != "masks":
        entries = _without_stand_ins(source, entries)
    if chosen.name != "masks":
        _attach_masks(source, chosen, entries)
    if chosen.without_labels != "outside" and not (source.path.is_file() and source.path.suffix == chosen.suffix):
        entries += _entries_without_labels(source, chosen, entries)
    by_name = {
        source.named_split(each.image, each.file or each.mask) for each in entries if _goes_by_name(source, each)
    }
    placed = [each for entry in entries for each in _in_each_split(source, entry)]
    if source.path.is_file() and len({entry.split for entry in placed}) == 1 and chosen.name != "custom":
        placed = [replace(entry, split=None) if entry.split else entry for entry in placed]  # named outright
    else:
        has_others = any(entry.split is None for entry in placed)  # which a training split would leave out
        ask_about_doubts((each for each in by_name if has_others or each.split != "train"), source.settings)
    return chosen.name, _once_each(source, _with_usable_test(source, placed))


def _held_out_by_name(source: Source) -> Iterator[Named]:
    """From the label files, because those of a test split are not read."""
    if source.path.is_file() or not _names_decide(source):
        return
    masks = set(source.masks)
    for file in [*source.files(".json", ".txt", ".xml"), *source.masks]:
        named = source.named_split(None, file)
        is_doubted = named.doubt and named.split != "train" and file.is_relative_to(source.path)
        if is_doubted and (file in masks or source.image_of(file) or _labels_many(source, file)):
            yield named


def _labels_many(source: Source, file: Path) -> bool:
    return source.labels_many(file) if file.suffix.lower() == ".xml" else bool(source.json_keys(file))


def _names_decide(source: Source) -> bool:
    return not source.is_all_test and "train" not in source.listed_splits


def _goes_by_name(source: Source, entry: Entry) -> bool:
    return not entry.split and _names_decide(source) and entry.image not in source.listed


def _with_usable_test(source: Source, entries: list[Entry]) -> list[Entry]:
    """Test images stay if they are wanted and have labels to be scored against."""
    tested = [entry for entry in entries if entry.split == "test" and source.with_test]
    if tested and all(entry.shapes is None and not entry.mask for entry in tested):
        _warn_of_unlabelled(source, [entry.image for entry in tested])
        tested = []
    return [entry for entry in entries if entry.split != "test"] + tested


def _checked(source: Source, entry: object) -> Entry:
    """What a user's reader yields."""
    if not isinstance(entry, Entry) or entry.split not in (*SPLITS, None):
        raise InputError(f"Data.reader must yield unet.data.readers.Entry with a split among {SPLITS} or None.")
    shapes = entry.shapes and [replace(shape, label=class_name(shape.label)) for shape in entry.shapes]
    mask = entry.mask and absolute(source.root / entry.mask)
    return replace(entry, image=absolute(source.root / entry.image), shapes=shapes, mask=mask)


def _without_stand_ins(source: Source, entries: list[Entry]) -> list[Entry]:
    matches = [Match.of(_place_of_labels(source, entry), entry.name, entry.image) for entry in entries]
    wrong = stand_ins(matches, source)
    for entry, match in zip(entries, matches, strict=True) if wrong else ():
        if match in wrong:
            split = entry.split or source.splits_of(None, entry.file)[0]
            source.report.fault(entry.file or source.root, refusal(match, source), split)
    return [entry for entry, match in zip(entries, matches, strict=True) if match not in wrong] if wrong else entries


def _place_of_labels(source: Source, entry: Entry) -> str:
    file = entry.file or entry.image
    return str(file) if source.labels_many(file) else str(file).removesuffix(file.name)


def _attach_masks(source: Source, chosen: Format, entries: list[Entry]) -> None:
    """In formats with a label file an image, an image may also have a mask alone."""
    labelled = map(source.image_of, source.files(chosen.suffix) if source.masks else ())
    named = {*source.not_masks, *labelled, *(each for entry in entries for each in (entry.image, entry.mask))}
    source.masks = [mask for mask in source.masks if mask not in named]
    if not source.masks:
        return
    source.images.add(entry.image for entry in entries)
    masks = pair_masks(source, strict=False)
    for entry in entries:
        if not entry.mask and (paired := masks.get(entry.image)):
            entry.mask, entry.mask_details = paired.mask, paired.mask_details
    if chosen.without_labels != "outside" and source.path.is_dir():
        taken = _labelled_images(source, chosen, entries)
        is_empty = (source.settings.missing_labels or chosen.without_labels) == "empty"
        entries += [
            replace(each, shapes=[] if is_empty else None) for image, each in masks.items() if image not in taken
        ]


def _labelled_images(source: Source, chosen: Format, entries: list[Entry]) -> set[Path | None]:
    """Includes images whose labels are at fault, or belong to a split that is not being read."""
    return {*(entry.image for entry in entries), *map(source.image_of, source.files(chosen.suffix))}


def _entries_without_labels(source: Source, chosen: Format, entries: list[Entry]) -> list[Entry]:
    """The images that lie among the labelled ones, or that a list names, but have no label file."""
    taken = _labelled_images(source, chosen, entries)
    folders = {entry.image.parent for entry in entries}
    splits = {split for entry in entries for split in source.splits_of(entry.image, entry.file or entry.mask)}
    images = [
        image
        for image in source.images.all()
        if image not in taken
        and (image in source.listed or "train" not in source.listed_splits)
        and (image in source.listed or image.parent in folders or image.is_relative_to(source.path))
        and source.is_wanted(image)
    ]
    if source.pairs and chosen.name == "masks":  # the pattern says which images there are, in whatever folder
        images = [image for image in source.pairs.images if image not in taken and source.is_wanted(image)]
        folders |= {image.parent for image in images if not splits.isdisjoint(source.splits_of(image))}
    meaning = source.settings.missing_labels or chosen.without_labels
    # A split or a folder without any labels is a set of images to predict on.
    is_open = {
        image
        for image in images
        if (splits.isdisjoint(source.listed[image]) if image in source.listed else image.parent not in folders)
        or ("train" in splits and source.splits_of(image) == [None])  # it would be left out anyway
    }
    unlabelled = [image for image in images if meaning == "unlabelled" or image in is_open]
    images = [image for image in images if meaning != "unlabelled" and image not in is_open]
    if unlabelled:
        _warn_of_unlabelled(source, unlabelled)
    if meaning == "empty" and not source.settings.missing_labels and _are_most(source, images, entries):
        meaning = "ask"
    if meaning == "ask":
        for image in images:
            cure = "Set Data.missing_labels = 'empty' if it shows nothing to find, or 'unlabelled' to leave it out."
            source.report.fault(image, f"has no label file. {cure}", source.splits_of(image)[0])
        return []
    if images:
        source.report.warn(
            source.root, f"Took {counted(len(images), 'image')} without labels as empty: {_names(images)}."
        )
    return [Entry(image, blank_mask=True) if chosen.name == "masks" else Entry(image, []) for image in images]


def _are_most(source: Source, images: list[Path], entries: list[Entry]) -> bool:
    """Whether most images outside the test split lack a label file, as when the labelling is unfinished."""
    missing = sum(source.splits_of(image) != ["test"] for image in images)
    return missing > 0 and missing > sum(source.splits_of(each.image, each.file) != ["test"] for each in entries)


def _warn_of_unlabelled(source: Source, images: list[Path]) -> None:
    source.report.warn(source.root, f"Left out {counted(len(images), 'image')} without labels: {_names(images)}.")


def _names(images: list[Path]) -> str:
    return some([image.name for image in images], 3)


def _in_each_split(source: Source, entry: Entry) -> Iterator[Entry]:
    first, *others = [entry.split] if entry.split else source.splits_of(entry.image, entry.file or entry.mask)
    entry.split = first
    yield entry
    yield from (replace(entry, split=split) for split in others)


def _once_each(source: Source, entries: list[Entry]) -> list[Entry]:
    first: dict[tuple[str | None, Path], Entry] = {}
    for entry in entries:
        earlier = first.setdefault((entry.split, entry.image), entry)
        if earlier is not entry:
            places = " and in ".join(str(each.file or "Data.reader") for each in (earlier, entry))
            message = f"is labelled twice, in {places}. Remove one, or point --data at one file."
            source.report.fault(entry.image, message, entry.split, skippable=False)
    return list(first.values())
