"""Files that list the images of a split: text, tables or JSON. Which files those are, and what they name."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unet.data.readers import layout
from unet.data.readers.image_index import suffix_of
from unet.data.readers.source import Source
from unet.data.readers.split_names import LIST_SUFFIXES, UNREAD_SUFFIXES, YAML_SUFFIXES, Named, ask_about_doubts
from unet.data.readers.stand_ins import Match, refusal, stand_ins
from unet.errors import InputError
from unet.files.parsing import read_json, read_lines, read_yaml
from unet.imaging.images import IMAGE_SUFFIXES

Row = list[str]  # a whole line, then its cells

_OTHER_TASKS = ("Layout", "Action")  # VOC's lists of people, not of images
SPLIT_TITLES = {"split", "set", "subset", "partition", "stage", "phase", "usage"}
_TITLE = re.compile(r"((image|img|file)s?[ _-]?)?(ids?|names?|paths?|filenames?)?", re.IGNORECASE)
_TABLES = (".csv", ".tsv")
_SAMPLE = 20  # rows that show which column names the images


class ImageList(NamedTuple):
    file: Path
    split: str
    images: list[Path]


def read_lists(source: Source, splits: Sequence[str]) -> list[ImageList]:
    """The dataset's lists of these splits. A name that may mean something else is asked about."""
    _refuse_unread(source)
    files = [file for file in source.files(*LIST_SUFFIXES, ".json") if _may_be_list(source, file)]
    named = source.split_names.of_lists(files)
    plain = {(file.parent, each.split) for file, each in named.items() if each.split and not each.doubt}
    lists, doubts = [], []
    for file in files:
        split, doubt, _ = named[file]
        if split is None:
            lists += _lists_within(source, file)
        elif split not in splits or (doubt and (file.parent, split) in plain and "ImageSets" in file.parts):
            continue  # VOC also has a list for each class
        elif _is_list(source, file, split, is_doubted=bool(doubt)):
            if doubt:
                doubts.append(named[file])
            else:
                lists.append(ImageList(file, split, listed_images(source, file, split)))
    for file in source.files(*YAML_SUFFIXES):
        if "split" in file.stem.lower() and _may_be_list(source, file):
            lists += _lists_within(source, file)
    ask_about_doubts(_first_fold(doubts), source.settings)
    return [each for each in lists if each.split in splits]


def listed_images(source: Source, file: Path, split: str) -> list[Path]:
    with source.reading_list(file, split):
        return _images(source, file, split, _rows(file))
    return []


def _refuse_unread(source: Source) -> None:
    """A file that is named like a split, unless a folder or a list of that name beside it gives the split."""
    for file in source.files(*UNREAD_SUFFIXES):
        if not _may_be_list(source, file) or source.split_of_folder(file.parent) == "test":
            continue
        holds_out = layout.split_named(file.stem) in ("valid", "test") or "split" in file.stem.lower()
        if holds_out and not any(file.with_suffix(each).exists() for each in ("", ".json", *LIST_SUFFIXES)):
            raise InputError(
                f"{file}: may hold images out, but such a file cannot be read as a list. Save it as {file.stem}.csv "
                f"too. If it is no list of a split, set {_passing_over(source, file)}."
            )


def _passing_over(source: Source, file: Path) -> str:
    return f"Data.split_names = {(source.settings.split_names or {}) | {file.name: None}}"


def _may_be_list(source: Source, file: Path) -> bool:
    if file.parent.name in _OTHER_TASKS or not source.split_names.may_be_list(file.name) or source.image_of(file):
        return False
    is_shut = source.split_of_folder(file.parent) == "test"  # what lies there is held out as it is
    return suffix_of(file.name) != ".json" or not (is_shut or source.json_keys(file) - {"images"})


def _is_list(source: Source, file: Path, split: str, is_doubted: bool) -> bool:
    """A plainly named list that holds images out counts whatever it holds, so that it is never passed over."""
    is_json = suffix_of(file.name) == ".json"
    if is_json and source.json_keys(file):
        return False
    try:
        rows = _rows(file)[:_SAMPLE]
    except InputError:
        return not (is_doubted and (is_json or split == "train"))
    if any(_names_image(source, cell, file, split) for row in rows if not _is_label_row(row) for cell in row):
        return True
    is_sure = not is_doubted and source.path.is_dir() and not any(map(_is_label_row, rows))
    return is_sure and bool(rows) and (split != "train" or layout.is_split_name(file.name.removesuffix(".txt")))


def _is_label_row(row: Row) -> bool:
    """Of a YOLO file whose image is missing."""
    return re.fullmatch(r"\d+(\s+[-+.\deE]+){4,}", row[0]) is not None


def _first_fold(doubts: list[Named]) -> Iterator[Named]:
    """Of several training or validation lists, which may be folds, the question proposes one."""
    seen = set()
    for each in doubts:
        yield each._replace(split=None) if each.split in seen and each.split != "test" else each
        seen.add(each.split)


def _lists_within(source: Source, file: Path) -> list[ImageList]:
    """Of a file that gives all the splits: a table with a `split` column, or JSON or YAML."""
    groups: dict[str, list[Row]] = defaultdict(list)
    is_meant = "split" in file.stem.lower()
    with source.reading_list(file, "test") if is_meant else suppress(InputError):
        for name, row in _rows_with_splits(file):
            if split := layout.split_named(name):
                groups[split].append(row)
    lists = []
    for split, rows in groups.items():
        if is_meant or any(_names_image(source, cell, file, split) for row in rows[:_SAMPLE] for cell in row):
            with source.reading_list(file, split):
                lists.append(ImageList(file, split, _images(source, file, split, rows)))
    return lists


def _rows_with_splits(file: Path) -> Iterator[tuple[str, Row]]:
    if (suffix := suffix_of(file.name)) in (".json", *YAML_SUFFIXES):
        document = read_yaml(file) if suffix in YAML_SUFFIXES else read_json(file)
        is_listing = isinstance(document, dict) and not (suffix in YAML_SUFFIXES and {"names", "nc"} & document.keys())
        for key, value in document.items() if is_listing else ():
            if isinstance(value, str) and not layout.is_split_name(key):  # each image with its split
                yield from [(value, [key])] if layout.is_split_name(value) else ()
            yield from ((key, row) for row in _json_rows(value))
        return
    rows = _rows(file)
    titles = next((row for row in rows[:_SAMPLE] if SPLIT_TITLES & {cell.lower() for cell in row[1:]}), None)
    if titles:
        column = next(index for index, cell in enumerate(titles) if index and cell.lower() in SPLIT_TITLES)
        yield from ((row[column], row) for row in rows if len(row) > column)


def _rows(file: Path) -> list[Row]:
    if suffix_of(file.name) == ".json":
        return _json_rows(read_json(file))
    lines = [line for line in read_lines(file) if line.strip(",;") and not line.startswith("#")]
    counts = {each: sum(each in line for line in lines[:_SAMPLE]) for each in "\t;,"}
    separator = max(counts, key=counts.__getitem__) if any(counts.values()) else " "
    records = [lines] if suffix_of(file.name) in _TABLES else [[line] for line in lines]  # a cell may span lines
    try:
        rows = [row for each in records for row in csv.reader(each, delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise InputError(f"{file}: is not a list of images ({error}). Write one name a line.") from error
    wholes = lines if len(rows) == len(lines) else map(separator.join, rows)
    return [[whole.strip('"'), *(cell.strip() for cell in row)] for whole, row in zip(wholes, rows, strict=True)]


def _json_rows(names: object) -> list[Row]:
    return [[str(name)] for name in names if isinstance(name, str | int)] if isinstance(names, list) else []


def _images(source: Source, file: Path, split: str, rows: list[Row]) -> list[Path]:
    column = _name_column(source, file, split, rows[:_SAMPLE])
    matches: list[Match] = []
    missing: list[str] = []
    for row in rows:
        cell = row[min(column, len(row) - 1)]
        # Some lists have more columns, and some names have spaces or commas.
        name = next((name for name in (cell, row[0]) if source.has_image(name, file.parent, split)), None)
        if name is not None:
            matches.append(Match.of(file, name, source.find_image(name, file.parent, split)))
        elif matches or missing or not _is_title(cell, file):
            missing.append(cell)
    if not matches and (missing or len(rows) > 1):
        raise InputError(
            f"has lines such as '{rows[-1][0][:80]}', which name no image. Write one name a line. If it is no list "
            f"of a split, set {_passing_over(source, file)}."
        )
    if missing and split != "train" and file.read_bytes().endswith(missing[-1].encode(errors="surrogateescape")):
        raise InputError(
            f"ends in '{missing[-1]}', which names no image, so it may be cut off. Mend the list, or remove that line."
        )
    for name in missing:
        with source.reading_list(file, split, skippable=True):
            source.find_image(name, file.parent, split)
    wrong = stand_ins(matches, source)
    for match in wrong:
        with source.reading_list(file, split, skippable=True):
            raise InputError(refusal(match, source))
    return [match.image for match in matches if match not in wrong]


def _name_column(source: Source, file: Path, split: str, rows: list[Row]) -> int:
    """The column that names most images. A row's number may also be an image's name, so a suffix counts first."""

    def merit(column: int) -> tuple[int, int, bool]:
        found = [row[column] for row in rows if len(row) > column and _names_image(source, row[column], file, split)]
        has_title = len(rows[0]) > column and bool(rows[0][column])
        return len(found), sum(suffix_of(name) in IMAGE_SUFFIXES for name in found), has_title

    merits = [merit(column) for column in range(min(max(map(len, rows), default=1), _SAMPLE))]
    most = max(found for found, _, _ in merits) if rows else 0
    if not most:
        return 1
    cells = [column for column in range(1, len(merits)) if 2 * merits[column][0] >= most]
    best = max(cells, key=lambda column: (merits[column][1], merits[column][2], merits[column][0]), default=0)
    # 'my cat.png' is one name, although 'cat.png' exists. 'images/a.png masks/a.png' is two.
    is_one_name = merits[0][0] == most and all(sum(suffix_of(c) in IMAGE_SUFFIXES for c in r[1:]) < 2 for r in rows)
    return 0 if is_one_name and all(" " in row[0] or len(row) < 3 for row in rows) else best


def _is_title(cell: str, file: Path) -> bool:
    is_table = suffix_of(file.name) in _TABLES
    return suffix_of(cell) not in IMAGE_SUFFIXES if is_table else _TITLE.fullmatch(cell) is not None


def _names_image(source: Source, cell: str, file: Path, split: str) -> bool:
    """For finding the images' column. Another may name their masks."""
    return not source.is_name_of_mask(cell) and source.has_image(cell, file.parent, split)
