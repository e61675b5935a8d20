"""The files in a folder of results, and which of them an earlier `unet predict` wrote."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from unet.data.readers.results import (
    CLASS_FILE,
    COCO_FILE,
    DESCRIPTION,
    IMAGES,
    MASKS,
    TOOLS_FILE,
    UNFINISHED,
    mentions,
)
from unet.errors import InputError
from unet.files.guard import replacing_files
from unet.files.parsing import read_json

FIELDS_JSON, FIELDS_CSV, FIELDS_XLSX = "fields.json", "fields.csv", "fields.xlsx"
OBJECTS_CSV, COUNTS_CSV = "objects.csv", "counts.csv"
OVERLAYS, PROBABILITIES, PAGES = "overlays", "probabilities", "pages"

_OBJECT_FILES = (OBJECTS_CSV, COUNTS_CSV, TOOLS_FILE)
_FIELD_FILES = (FIELDS_JSON, FIELDS_CSV, FIELDS_XLSX)
_SUFFIX_IN = {MASKS: ".png", OVERLAYS: ".jpg", PROBABILITIES: ".npy", PAGES: ".jpg"}


def path_from(folder: Path, path: Path) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # on another Windows drive
        return path.as_posix()


def refuse_inputs(folder: Path, inputs: Iterable[Path], for_tool: bool = False) -> None:
    names = (IMAGES,) if for_tool else (COCO_FILE, *_OBJECT_FILES, *_FIELD_FILES, *_SUFFIX_IN)
    places = {(folder / name).resolve() for name in names}
    for path in inputs:
        real = path.resolve()
        if real in places or real.parent in places:
            raise InputError(f"{path} is an input, but lies where the results would go. Choose another --out.")


def result_names(pages: Iterable[str], subfolders: Collection[str], with_fields: bool) -> list[str]:
    """The files that hold the results of the pages of those names."""
    names = [COCO_FILE, *_OBJECT_FILES, *(_FIELD_FILES if with_fields else ())]
    if MASKS in subfolders:
        names.append(CLASS_FILE)
    return names + [f"{subfolder}/{page}{_SUFFIX_IN[subfolder]}" for page in pages for subfolder in subfolders]


def page_file(name: str) -> str:
    return f"{PAGES}/{name}{_SUFFIX_IN[PAGES]}"


def replacing_results(
    folder: Path, names: Sequence[str], overwrite: bool, checksums: Mapping[str, str]
) -> AbstractContextManager[Path]:
    """Gives a draft folder, whose files replace all earlier results. Those of other images would pass for new ones."""
    earlier = partial(_earlier_results, folder, names)
    return replacing_files(folder, "predict", names, overwrite, earlier, known=checksums)


def _earlier_results(folder: Path, planned: Sequence[str], listed: set[str]) -> set[str]:
    in_subfolders = {f"{name}/{path.name}" for name in _SUFFIX_IN for path in (folder / name).glob("*")}
    try:
        listed = listed or set(_unlisted(folder, planned)).difference(_OBJECT_FILES)
    except (KeyError, TypeError) as error:
        raise InputError(f"Cannot tell which files in {folder} are earlier results. Choose another --out.") from error
    if in_subfolders and not listed:  # a dataset's true masks lie in masks/ too, and none may be mixed with ours
        path = (folder / min(in_subfolders)).parent
        raise InputError(f"{path} does not hold the results of `unet predict`. Choose another --out, or move it.")
    return listed & {*in_subfolders, COCO_FILE, *_OBJECT_FILES, *_FIELD_FILES, UNFINISHED}


def _unlisted(folder: Path, planned: Sequence[str]) -> list[str]:
    """The results of release 0.1, which kept no list of its files."""
    if (folder / UNFINISHED).exists():
        return [UNFINISHED, *planned]
    if not mentions(folder / COCO_FILE, DESCRIPTION):
        return []
    images = read_json(folder / COCO_FILE)["images"]
    pages = {Path(image["mask_file"]).stem for image in images if "mask_file" in image} or _page_names(images)
    return result_names(pages, (MASKS, OVERLAYS, PROBABILITIES), mentions(folder / FIELDS_JSON, '{"documents": ['))


def _page_names(images: Sequence[dict[str, Any]]) -> set[str]:
    """NAME, NAME-p01 for a page of a longer file, and NAME-2 for the second of one name."""
    digits = {image["file_name"]: len(str(image["page"])) for image in images if image.get("page", 1) > 1}
    stems = Counter[str]()
    for image in images:
        file = image["file_name"]
        stems[Path(file).stem + (f"-p{image['page']:0{digits[file]}}" if file in digits else "")] += 1
    return {f"{stem}-{copy}" if copy > 1 else stem for stem, count in stems.items() for copy in range(1, count + 1)}
