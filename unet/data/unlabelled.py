"""The images of Data.unlabelled_path, less those that are labelled, held out or repeated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unet.data.dataset import fingerprints_of_test_images
from unet.data.duplicates import find_duplicates
from unet.data.problems import DatasetError, Fault
from unet.documents.pages import Page, find_pages
from unet.errors import InputError, counted
from unet.files import path_list
from unet.imaging.fingerprint import fingerprint, pixels_digest
from unet.imaging.images import alpha_of
from unet.parallel import map_all
from unet.settings import Config, Data
from unet.structures.records import Dataset, Problem, Record

_REASONS = {"train": "labelled already", "valid": "held out for validation", "test": "held out for testing"}
_NEAR, _REPEATED, _UNREADABLE = "very like a held-out image", "repeated", "unreadable"
_SPARE = "more than Trainer.epochs has room for"


@dataclass(frozen=True)
class Unlabelled:
    records: list[Record]  # without labels. A digest is of the pixels alone
    left_out: dict[str, str]  # why, by id

    def describe(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(self.left_out.values()).items())
        return f"Unlabelled: {counted(len(self.records), 'image')}" + (f"; left out: {reasons}" if reasons else "")

    def at_most(self, count: int) -> "Unlabelled":
        """Chosen by their digests, so as good as at random."""
        spare = {record.id for record in sorted(self.records, key=lambda record: record.digest)[count:]}
        kept = [record for record in self.records if record.id not in spare]
        return Unlabelled(kept, self.left_out | dict.fromkeys(sorted(spare), _SPARE))


def check_teacher_has_images(config: Config) -> None:
    if config.experiment.teacher and config.data.unlabelled_path is None:
        raise InputError("Experiment.teacher has no images to label. Name them with Data.unlabelled_path.")


def find_unlabelled(settings: Data, dataset: Dataset) -> Unlabelled:
    if dataset.has_text("train") or dataset.text_unit == "words":
        raise InputError(
            "Data.unlabelled_path is set, but the boxes have text, which unlabelled images lack. Remove it. "
            "To train on documents whose values alone are known, see docs/values.md."
        )
    records, faults = _read(settings, dataset)
    if faults and not settings.skip_bad_samples:
        raise DatasetError([Fault(problem, None, skippable=True) for problem in faults])
    known = [(each.fingerprint, split) for split in ("train", "valid") for each in dataset.splits[split]]
    known += [(each, "test") for each in fingerprints_of_test_images(settings)]
    left_out = _copies(records, known) | {problem.file: _UNREADABLE for problem in faults}
    found = Unlabelled([record for record in records if record.id not in left_out], left_out)
    if not found.records:
        raise InputError(f"Data.unlabelled_path has no new image. {found.describe()}. Name another folder.")
    return found


def find_again(settings: Data, dataset: Dataset, digests: Sequence[str], left_out: Mapping[str, str]) -> Unlabelled:
    """The images that a run began with, in their order. They may have moved, and others may have joined them."""
    records = {record.digest: record for record in reversed(_read(settings, dataset)[0])}
    if lost := sum(digest not in records for digest in digests):
        raise InputError(
            f"Cannot resume: Data.unlabelled_path has lost {counted(lost, 'image')} that the run began with, which "
            "its unlabelled.json lists. Undo that, or start a new run."
        )
    return Unlabelled([records[digest] for digest in digests], dict(left_out))


def _read(settings: Data, dataset: Dataset) -> tuple[list[Record], list[Problem]]:
    paths = path_list(settings.unlabelled_path)
    if not (paths and all(paths)):
        raise InputError("Data.unlabelled_path is empty. Name a folder of images, or set it to None.")
    try:
        pages = find_pages([Path(path) for path in paths])
    except InputError as error:
        raise InputError(f"Data.unlabelled_path: {error}") from error
    train = dataset.splits["train"]
    channels = max(record.channels for record in train)
    largest = max(record.height * record.width * record.channels * record.bits // 8 for record in train)
    found = map_all(lambda page: _record(page, channels, settings), pages, largest)
    return [each for each in found if isinstance(each, Record)], [each for each in found if isinstance(each, Problem)]


def _record(page: Page, channels: int, settings: Data) -> Record | Problem:
    try:
        pixels = page.load(alpha_of(channels, settings.alpha))
    except InputError as error:
        return Problem(str(page), str(error).removeprefix(f"{page.path}: "))
    height, width, bands = pixels.shape
    if channels > max(bands, 3) or (bands, channels) == (1, 2):
        return Problem(str(page), f"has {bands} of the {channels} channels that the labelled images have.")
    digest, bits = pixels_digest(pixels), 8 * pixels.itemsize
    mark = fingerprint(pixels, digest)
    return Record(str(page), page.path, height, width, bands, bits, digest.hex()[:32], fingerprint=mark, pixels=page)


def _copies(records: Sequence[Record], known: Sequence[tuple[bytes, str]]) -> dict[str, str]:
    """Why each of them is left out. `known` has the fingerprint and split of each labelled image."""
    pictures, near = find_duplicates([*(each for each, _ in known), *(record.fingerprint for record in records)])
    reasons = {picture: _REASONS[split] for picture, (_, split) in zip(pictures, known, strict=False)}
    held_out = {picture for picture, reason in reasons.items() if reason != _REASONS["train"]}
    for pair in near:
        for ours, theirs in (pair, pair[::-1]):
            if pictures[theirs] in held_out:
                reasons.setdefault(pictures[ours], _NEAR)
    left_out = {}
    for record, picture in zip(records, pictures[len(known) :], strict=True):
        if picture in reasons:
            left_out[record.id] = reasons[picture]
        reasons.setdefault(picture, _REPEATED)
    return left_out
