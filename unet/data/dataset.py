"""Loading a dataset: read the labels, check them against the images, build the class tables, and split."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from unet.data.classes import Part, build_classes, name_classes
from unet.data.deciding import deciding, untested
from unet.data.held_out import fingerprints_of, tested_at, tested_within
from unet.data.inspection import PDF_REFUSAL, inspect_entries
from unet.data.leaks import leave_out_copies
from unet.data.link_labels import count_links, link_kinds
from unet.data.ocr_words import warn_of_uncovered, with_other_class, word_source
from unet.data.partition import partition
from unet.data.problems import DatasetError, Fault, Report, by_cause
from unet.data.readers import Entry, Source
from unet.data.readers.entry import ERASED, OWN_WORDS
from unet.data.readers.formats import VALUES
from unet.data.readers.gather import gather
from unet.data.readers.layout import SPLITS
from unet.data.readers.source import absolute
from unet.data.readers.split_names import check_split_settings, given_paths
from unet.data.record_builder import make_record
from unet.data.seen import NOTHING_SEEN, Seen
from unet.data.splits import StoredSplit
from unet.data.value_matching import match_values
from unet.documents.fields import is_field
from unet.documents.sources import AUTO
from unet.errors import InputError, counted, some
from unet.files import path_list
from unet.files.walking import is_present
from unet.process import without_garbage_collection
from unet.settings import Data
from unet.structures.records import Dataset, Problem, TextUnit

logger = logging.getLogger(__name__)

MAX_PROBLEMS_LOGGED = 20


def load_dataset(
    settings: Data,
    seed: int,
    splits: Collection[str] | None = None,
    unnamed: str = "train",
    stored: StoredSplit | None = None,
    seen: Seen = NOTHING_SEEN,
) -> Dataset:
    """The `splits` that exist, or all for None. Unless the test split is among them, only its pixels are looked at.

    A path without split names is all the split `unnamed`. If that is 'train', validation is held out of it.
    Images that were `seen` do not validate, and a `stored` split is kept. Repairs and warnings are logged.
    """
    check_split_settings(settings)
    dataset, faults = inspect_dataset(settings, seed, splits, unnamed, stored, seen)
    if faults:
        raise DatasetError(faults)
    if splits is not None and "train" in splits and (lack := lack_for_training(dataset)):
        raise InputError(f"{settings.path}: {lack}")
    notes = by_cause(dataset.problems)
    for problem in notes[:MAX_PROBLEMS_LOGGED]:
        logger.warning("%s: %s", problem.file, problem.message)
    if len(notes) > MAX_PROBLEMS_LOGGED:
        logger.warning("`unet check` lists %d more such notes.", len(notes) - MAX_PROBLEMS_LOGGED)
    return dataset


def inspect_dataset(
    settings: Data,
    seed: int,
    splits: Collection[str] | None = None,
    unnamed: str = "train",
    stored: StoredSplit | None = None,
    seen: Seen = NOTHING_SEEN,
    to_train: bool = True,
) -> tuple[Dataset, list[Fault]]:
    """The sound part of the dataset, and the faults of the rest."""
    asked = set(SPLITS if splits is None else splits)
    wanted = asked | {"train", "valid"} if asked & {"train", "valid"} else asked  # one may be cut from the other
    report = Report()
    with without_garbage_collection():
        tested: set[Path] | None = set() if "train" in wanted and not stored else None
        paths = _paths(settings, wanted)
        gathered = [_gather(path, split, settings, report, wanted, unnamed, tested) for path, split in paths]
        if settings.ocr is None and any(
            entry.values or entry.listed_words for _, entries in gathered for entry in entries
        ):
            settings = replace(settings, ocr=AUTO)  # these labels are of words
        parts = [_inspect(part, entries, settings) for part, entries in gathered]
        tests = {} if tested is None else _test_fingerprints(tested, parts, settings)
        left_out, crossing = leave_out_copies(parts, tests, stored, report)
        for part in parts:
            name_classes(part)
            _settle_links(part)
        classes = build_classes(parts, settings, to_train)
        classes = with_other_class(classes) if settings.ocr or _has_background_text(parts) else classes
        for part in parts:
            match_values(part, classes)
        record_of = partial(make_record, classes=classes, masks_from_boxes=settings.masks_from_boxes)
        placed, known = partition(parts, record_of, settings, seed, stored, seen, report)
        records = {split: placed[split] for split in placed if split in asked}
    formats = "+".join(dict.fromkeys(part.format for part in parts))
    unit: TextUnit = "words" if settings.ocr else "entities"
    tables = classes.boxes, classes.masks, classes.category_ids
    dataset = Dataset(formats, records, *tables, text_unit=unit, ignore_value=classes.ignore_value)
    dataset = replace(dataset, left_out=left_out | known, near_duplicates=crossing, ocr=settings.ocr)
    warn_of_uncovered(dataset, report)
    _warn_of_absent_classes(dataset, parts[0].source.path, report)
    faults = list(dict.fromkeys(fault for fault in report.faults if (fault.split or unnamed) in wanted))
    skipped = [fault.problem for fault in faults if fault.skippable and settings.skip_bad_samples]
    dataset.problems.extend([*report.notes(), *(Problem(each.file, f"Skipped: {each.message}") for each in skipped)])
    return dataset, [fault for fault in faults if not (fault.skippable and settings.skip_bad_samples)]


def _settle_links(part: Part) -> None:
    """The test split labels the kinds of links that any split does, and the others only their own."""
    for items in (part.items, untested(part.items)):
        kinds = link_kinds((item.shapes or () for item in items), has_words=bool(part.source.settings.ocr))
        for item in items:
            item.links = kinds


def _has_background_text(parts: Sequence[Part]) -> bool:
    """Text that Data.class_map makes background stays, as the context of the fields."""
    items = deciding([item for part in parts for item in part.items])
    return any(shape.label == ERASED and shape.text for item in items for shape in item.shapes or ())


def lack_for_training(dataset: Dataset) -> str | None:
    """Why the dataset cannot be trained on, or None."""
    if "train" not in dataset.splits and dataset.left_out:
        name, reason = next(iter(dataset.left_out.items()))
        return f"has only held-out images to train on: {name} is {reason}. Give each split its own images."
    if "train" not in dataset.splits:
        return "has no usable images in a training split. Point --data at the folder or file to train on."
    if "valid" not in dataset.splits:
        return (
            "has too few different images, or groups of them, to hold out one for validation. Add more. "
            "Images that the run of Experiment.init_from or Experiment.teacher was trained on do not count."
        )
    if not dataset.box_counts("train").any() and not dataset.pixel_counts("train")[1:].any():
        return "has no labelled box or region in its training split, so there is nothing to learn. Label some."
    counts = zip(dataset.box_classes, dataset.box_counts("train"), strict=True)
    if dataset.text_unit == "words" and not any(count for name, count in counts if is_field(name)):
        if dataset.format == VALUES.name:
            return "has no value that is printed in its document. Check that each file has its own values."
        return "has no word inside a labelled field in its training split. Check Data.ocr and the rectangles."
    if not any(_is_measurable(dataset)):
        return "has no label to validate on. Label a validation image, or one more image if the split is automatic."
    return None


def _is_measurable(dataset: Dataset) -> Iterator[bool]:
    """For boxes and for masks, whether both training and validation have some."""
    for counts in (dataset.box_counts, dataset.pixel_counts):
        yield bool(counts("train").any() and counts("valid").any())


def describe_splits(dataset: Dataset) -> list[str]:
    classes = [
        counted(len(names), f"{kind} class")
        for kind, names in (("box", dataset.box_classes), ("mask", dataset.mask_classes))
        if names
    ]
    lines = [f"Dataset: {', '.join([dataset.format, *classes])}"]
    if dataset.ignore_value is not None:
        lines.append(f"Ignored mask value: {dataset.ignore_value if dataset.ignore_value >= 0 else 'none'}")
    for split, records in dataset.splits.items():
        counts = [counted(len(records), "image")]
        if dataset.box_classes:
            counts.append(
                counted(int(dataset.box_counts(split).sum()), "word" if dataset.text_unit == "words" else "box")
            )
        counts += [counted(number, kind.removesuffix("s")) for kind, number in count_links(records).items()]
        if dataset.mask_classes:
            counts.append(counted(sum(record.mask is not None for record in records), "mask"))
        lines.append(f"Split {split}: {', '.join(counts)}")
    if dataset.left_out:
        examples = some([f"{name} ({reason})" for name, reason in dataset.left_out.items()], 2)
        lines.append(f"Left out, to keep the scores honest: {counted(len(dataset.left_out), 'image')}: {examples}")
    return lines


def _paths(settings: Data, wanted: Collection[str]) -> list[tuple[Path, str | None]]:
    """Those of the given paths that need reading."""
    if not path_list(settings.path):
        raise InputError("No dataset is named. Give --data, or set Data.path.")
    given = given_paths(settings)
    paths = [(path, split) for path, split in given if split is None or split in wanted]
    for path, split in paths:
        if not path or not is_present(absolute(path)):
            is_apart = path and path in (settings.valid_path, settings.test_path)
            setting = f"Data.{split}_path" if is_apart and split else "--data or Data.path"
            raise InputError(f"{path}: does not exist. Check {setting}.")
    return list(dict.fromkeys((absolute(path), split) for path, split in paths or given[:1]))


def fingerprints_of_test_images(settings: Data) -> list[bytes]:
    """For a dataset that has been loaded."""
    tested: set[Path] = set()
    for path, split in _paths(settings, ["train"]):
        _gather(path, split, settings, Report(), {"train", "valid"}, "train", tested)
    return list(_test_fingerprints(tested, [], settings).values())


def _test_fingerprints(within: set[Path], parts: Sequence[Part], settings: Data) -> dict[Path, bytes]:
    """Of the same images, whether or not their labels were read."""
    images = set(within)
    for path, split in _paths(settings, ["test"]):
        if split == "test":
            images |= tested_at(Source(path, settings, Report()))
    known = {item.entry.image: item.fingerprint for part in parts for item in part.items if item.entry.image in images}
    return dict(sorted((known | fingerprints_of(images - known.keys(), settings.alpha)).items()))


def _gather(
    path: Path,
    whole: str | None,
    settings: Data,
    report: Report,
    wanted: set[str],
    unnamed: str,
    tested: set[Path] | None,
) -> tuple[Part, list[Entry]]:
    """The path's entries, and its part without items. Adds the path's own test images to `tested`."""
    source = Source(path, settings, report, with_test="test" in wanted)
    known_faults = len(report.faults)
    format_name, entries = gather(source)
    if format_name != VALUES.name:
        report.faults[known_faults:] = _explain_pdfs(report.faults[known_faults:], source)
    if tested is not None and not whole:
        tested |= tested_within(source, entries)
    if whole:
        report.faults[known_faults:] = [
            Fault(each.problem, whole, each.skippable) for each in report.faults[known_faults:]
        ]
        for entry in entries:
            entry.split = whole
    else:
        entries = _name_splits(source, entries, "train" if settings.valid_path or settings.test_path else unnamed)
    entries = sorted((entry for entry in entries if entry.split in wanted), key=lambda entry: str(entry.image))
    is_alone = whole is None and len(path_list(settings.path)) == 1
    prefix = "" if is_alone else f"{source.root.name}/"
    return Part(source, format_name, prefix, []), entries


def _inspect(part: Part, entries: list[Entry], settings: Data) -> Part:
    source = part.source
    source.settings = settings
    unread = [entry for entry in entries if not entry.listed_words]
    if settings.ocr == OWN_WORDS and any((entry.shapes or entry.values) and entry.words is None for entry in unread):
        raise InputError(
            f"{source.path}: {part.format} labels hold no words for Data.ocr = '{OWN_WORDS}'. Use '{AUTO}', or files "
            "of words."
        )
    read_words = word_source(source) if unread else None
    return replace(part, items=inspect_entries(entries, settings, source.report, read_words))


def _explain_pdfs(faults: list[Fault], source: Source) -> list[Fault]:
    """Rewords the fault of a missing image where a PDF of its name was labelled."""
    pdfs = {path.stem: Problem(str(path), PDF_REFUSAL) for path in source.files(".pdf")}
    named = [fault.problem.file for fault in faults if fault.problem.file.lower().endswith(".pdf")]
    pdfs |= {Path(file).stem: Problem(file, PDF_REFUSAL) for file in named}
    return [
        replace(fault, problem=pdfs.get(Path(fault.problem.file).stem, fault.problem))
        if "is missing" in fault.problem.message
        else fault
        for fault in faults
    ]


def _name_splits(source: Source, entries: list[Entry], unnamed: str) -> list[Entry]:
    """Gives loose images a split. Beside a training split they get none, as they may be copies of the test images."""
    named = {entry.split for entry in entries} - {None}
    loose = [entry for entry in entries if entry.split is None]
    if loose and "train" in named:
        files = some([entry.image.name for entry in loose], 3)
        source.report.warn(source.path, f"Left out {counted(len(loose), 'labelled image')} in no split: {files}.")
    elif loose:
        for entry in loose:
            entry.split = "train" if named else unnamed
    replaced = [split for split in ("valid", "test") if getattr(source.settings, f"{split}_path")]
    return [entry for entry in entries if entry.split not in replaced]


def _warn_of_absent_classes(dataset: Dataset, path: Path, report: Report) -> None:
    if not {"train", "valid"} <= dataset.splits.keys():
        return
    tables = ((dataset.box_classes, dataset.box_counts), (dataset.mask_classes, dataset.pixel_counts))
    for split, other, harm in (("valid", "train", "scored"), ("train", "valid", "learnt")):
        absent = {
            name: None
            for names, counts in tables
            for name, here, there in zip(names, counts(split), counts(other), strict=True)
            if there and not here
        }
        if absent:
            report.warn(path, f"Classes that the {split} split lacks, which are not {harm}: {some([*absent], 12)}.")
