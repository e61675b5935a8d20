"""The usual names of splits and folders, and walking a dataset's files."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from unet.errors import InputError

SPLITS = ("train", "valid", "test")

_SPLIT_WORD = re.compile(
    r"(?:(?P<train>train(?:ing|val)?)|(?P<valid>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))(?:set|data|annot)?"
)
_IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pngimages", "photos", "scans"}
_LABEL_WORDS = {"annotations", "annotation", "ann", "anns", "labels", "label"}
_MASK_WORDS = {"masks", "mask", "gt", "groundtruth", "truth", "seg", "segmentation", "segmentations", "trimaps"}
_FILLER_WORDS = {"data", "dataset", "set", "split", "files", "obj", "dev", "eval", "jpeg", "png"}
_COCO_WORDS = {"coco", "instances", "captions", "person", "keypoints", "panoptic", "stuff", "info"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Pictures of labels, instance masks, and what archivers and tools leave behind.
_NOT_DATA = re.compile(
    r"\..*|__macosx|__pycache__|@eadir|overlays|segmentationobject.*|segmentationclassnpy|.*visuali[sz]ations?",
    re.IGNORECASE,
)


def words(name: str) -> set[str]:
    """'trainMasks_2017' has the words train and masks, and also trainmasks."""
    parts = _WORD.findall(name) + re.findall(r"[A-Za-z]+", name)
    return {part.lower() for part in parts}


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that a name such as 'trainingset' or 'instances_val2017' stands for."""
    if name.lower() in ("dev", "eval"):
        return "valid"
    found = {match.lastgroup for word in words(name) if (match := _SPLIT_WORD.fullmatch(word))}
    return "train" if found == {"train", "valid"} else found.pop() if len(found) == 1 else None


def is_split_name(name: str) -> bool:
    """Whether the name says a split and nothing else."""
    return bool(_SPLIT_WORD.fullmatch(re.sub(r"[\W\d_]", "", name.lower())))


def subject_of(name: str) -> frozenset[str]:
    """The words that are not about datasets: 'tubes' in 'test_tubes', and none in 'test_images_v2'."""
    found = {word.lower() for word in _WORD.findall(name) if len(word) > 1}
    found -= _IMAGE_WORDS | _LABEL_WORDS | _MASK_WORDS | _FILLER_WORDS | _COCO_WORDS
    return frozenset(word for word in found if not _SPLIT_WORD.fullmatch(word))


def is_image_folder(name: str) -> bool:
    return bool(words(name) & _IMAGE_WORDS)


def is_label_folder(name: str) -> bool:
    return name.lower() in _LABEL_WORDS


def is_mask_folder(name: str) -> bool:
    return name.lower() in ("masks", "segmentationclass")


def may_hold_masks(name: str) -> bool:
    return bool(words(name) & (_MASK_WORDS | _LABEL_WORDS)) or name.lower().endswith("annot")


def is_dataset_part(name: str) -> bool:
    return is_image_folder(name) or may_hold_masks(name) or bool(split_named(name)) or name.lower() == "imagesets"


def walk(root: Path, enter: Callable[[Path], bool] = lambda _: True) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in a fixed order, through links but never in a circle."""
    pending: list[tuple[Path, tuple[str, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:
            continue
        folders, files = _list(folder)
        if folder != root and {"config.gin", "split.json"} <= set(files):
            continue  # a run folder
        yield folder, files
        pending += [(folder / name, (*above, real)) for name in reversed(folders) if enter(folder / name)]


def _list(folder: Path) -> tuple[list[str], list[str]]:
    try:
        with os.scandir(folder) as scan:
            found = sorted((item.name, item.is_dir()) for item in scan if not item.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check its permissions.") from error
    folders = [name for name, is_folder in found if is_folder and not _NOT_DATA.fullmatch(name)]
    return folders, [name for name, is_folder in found if not is_folder]
