"""The usual names of splits and folders, and walking a dataset's files."""

import re
from functools import lru_cache

SPLITS = ("train", "valid", "test")

_SPLIT_WORD = re.compile(
    r"(?:(?P<train>train(?:ing|val)?)|(?P<valid>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))(?:set|data|annot)?"
)
_IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pngimages", "photos", "scans"}
_LABEL_WORDS = {"annotations", "annotation", "ann", "anns", "labels", "label"}
_MASK_WORDS = {"masks", "mask", "gt", "groundtruth", "truth", "seg", "segmentation", "segmentations", "trimaps"}
_FILLER_WORDS = {"data", "dataset", "set", "split", "files", "obj", "dev", "eval", "jpeg", "png", "tr", "ts"}
_COCO_WORDS = {"coco", "instances", "captions", "person", "keypoints", "panoptic", "stuff", "info"}
_NNUNET_FOLDERS = {"imagesTr": "train", "labelsTr": "train", "imagesTs": "test", "labelsTs": "test"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words(name: str) -> set[str]:
    """'trainMasks_2017' has the words train and masks, and also trainmasks."""
    parts = _WORD.findall(name) + re.findall(r"[A-Za-z]+", name)
    return {part.lower() for part in parts}


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that a name such as 'trainingset' or 'instances_val2017' stands for."""
    if name.lower() in ("dev", "eval"):
        return "valid"
    if name in _NNUNET_FOLDERS:
        return _NNUNET_FOLDERS[name]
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


def may_hold_masks(name: str) -> bool:
    return bool(words(name) & (_MASK_WORDS | _LABEL_WORDS)) or name.lower().endswith("annot")


def is_dataset_part(name: str) -> bool:
    return is_image_folder(name) or may_hold_masks(name) or bool(split_named(name)) or name.lower() == "imagesets"
