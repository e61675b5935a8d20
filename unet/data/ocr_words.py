"""What `Data.ocr` means for reading a dataset."""

import logging
from dataclasses import replace

from unet.data.classes import Classes
from unet.data.problems import Report
from unet.data.readers import Source
from unet.data.readers.entry import OWN_WORDS
from unet.documents.fields import OTHER, is_field
from unet.documents.labelling import Uncovered, uncovered_fields
from unet.documents.ocr import cache_folder
from unet.documents.sources import NAMED_SOURCES, TEXT_LAYER, named_source
from unet.documents.word_files.matching import WordFiles
from unet.documents.words import WordSource
from unet.errors import InputError, counted, some
from unet.structures.records import Dataset

logger = logging.getLogger(__name__)


def word_source(source: Source) -> WordSource | None:
    """What reads each image's words. None if the dataset is read as entities, or its reader brings the words."""
    read = _chosen_source(source)
    if read is None or source.settings.straighten:
        return read
    return lambda page: read(replace(page, straighten=False))


def _chosen_source(source: Source) -> WordSource | None:
    settings = source.settings
    if settings.ocr in (None, OWN_WORDS):
        return None
    if settings.ocr in NAMED_SOURCES:
        if settings.ocr != TEXT_LAYER:
            logger.info("Reading the words of %s with '%s'. Cache: %s", source.path, settings.ocr, cache_folder())
        return named_source(settings.ocr, settings, cache_folder())
    try:
        path = source.named_path("ocr")
    except InputError as error:
        raise InputError(
            f"{error} Name a file of words or a folder of them, or one of {', '.join(NAMED_SOURCES)} and {OWN_WORDS}."
        ) from error
    return WordFiles(path, set(source.images.all())) if path else None


def with_other_class(classes: Classes) -> Classes:
    """Adds the class of words in no field. It comes first, so that the test split's own classes still come last."""
    if not all(map(is_field, classes.boxes)):
        return classes
    unused = max(classes.category_ids, default=0) + 1
    return replace(classes, boxes=(OTHER, *classes.boxes), category_ids=(unused, *classes.category_ids))


def warn_of_uncovered(dataset: Dataset, report: Report) -> None:
    by_file: dict[str, list[Uncovered]] = {}
    for field in uncovered_fields(dataset):
        by_file.setdefault(field.file, []).append(field)
    for file, fields in by_file.items():
        places = [f"{field.label} at ({field.box[0]:g}, {field.box[1]:g})" for field in fields]
        report.warn(file, f"No word covers {counted(len(fields), 'field')}, which cannot be read: {some(places)}.")
