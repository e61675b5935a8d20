"""Sorting the files under a dataset's path into images, masks and the rest, by their names alone."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from unet.data.readers import layout
from unet.data.readers.image_index import image_stem, suffix_of
from unet.data.readers.mask_layouts import KnownNames, is_by_product
from unet.files.parsing import read_yaml
from unet.files.tables import TABLE_SUFFIXES
from unet.files.walking import is_mask_folder, walk
from unet.imaging.images import IMAGE_SUFFIXES, MASK_SUFFIXES


@dataclass
class Tree:
    images: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    others: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by lower-case suffix


def root_of(path: Path) -> Path:
    """The folder that holds the whole dataset, when `path` is only its labels."""
    folder = path if path.is_dir() else path.parent
    if path.is_file() and suffix_of(path.name) in (".yaml", ".yml"):
        return described_root(path, read_yaml(path))
    return folder.parent if layout.is_label_folder(folder.name) and not _holds_images(folder, path) else folder


def described_root(file: Path, document: object) -> Path:
    """A YOLO file's `path` counts if the training images are there and not beside it: it is often left from a copy."""
    fields = document if isinstance(document, dict) else {}
    base, train = fields.get("path"), fields.get("train")
    train = train[0] if isinstance(train, list) and train else train
    if not (isinstance(base, str) and isinstance(train, str)):
        return file.parent
    root = Path(os.path.normpath(file.parent / base))
    is_beside, is_there = (os.path.exists(folder / train) for folder in (file.parent, root))  # noqa: PTH110
    return root if is_there and not is_beside else file.parent


def scan(path: Path, root: Path, excluded: Collection[Path]) -> Tree:
    """Beside a file or a folder of labels, only folders with a dataset's usual names are entered."""
    is_whole = path == root or suffix_of(path.name) in (".yaml", ".yml", ".data", *TABLE_SUFFIXES)

    def enter(folder: Path) -> bool:
        return folder not in excluded and (is_whole or folder.parent != root or layout.is_dataset_part(folder.name))

    tree, pictures, touched = Tree(), {}, {path.parent for path in excluded}
    for folder, names in walk(root, enter):
        names = [name for name in names if folder / name not in excluded] if folder in touched else names
        pictures[folder] = [name for name in names if suffix_of(name) in MASK_SUFFIXES and not is_by_product(name)]
        for name in names:
            if suffix_of(name) not in MASK_SUFFIXES:
                tree.others[suffix_of(name)].append(folder / name)
    _sort_pictures(tree, pictures, root)
    return tree


def images_under(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> Iterator[Path]:
    for parent, names in walk(folder, lambda child: not is_mask_folder(child.name)):
        yield from (parent / name for name in names if suffix_of(name) in suffixes)


def _holds_images(folder: Path, path: Path) -> bool:
    """People also call a whole dataset 'labels'."""
    return path.is_dir() and any(
        layout.is_image_folder(child.name) if child.is_dir() else suffix_of(child.name) in (".jpg", ".jpeg")
        for child in folder.iterdir()
    )


def _sort_pictures(tree: Tree, pictures: dict[Path, list[str]], root: Path) -> None:
    """A folder holds masks if its name says so, or suggests it and its files are named after images elsewhere."""
    parts = {folder: folder.relative_to(root).parts for folder in pictures}
    suspects = {folder for folder in pictures if _may_hold_masks(parts[folder])}
    elsewhere = KnownNames({image_stem(name) for folder in pictures.keys() - suspects for name in pictures[folder]})
    for folder, names in pictures.items():
        if "panoptic" in layout.words(folder.name) and _is_drawn_for_json(folder, folder in suspects, tree):
            continue
        holds_masks = folder in suspects and (
            any(map(is_mask_folder, parts[folder]))
            or any(elsewhere.find(_mask_stem(name), folder.name) for name in names)
        )
        known = elsewhere if folder not in suspects else KnownNames(set(map(image_stem, names)))
        for name in names:
            if holds_masks or _is_named_as_mask(name, known):
                tree.masks.append(folder / name)
            elif suffix_of(name) in IMAGE_SUFFIXES:
                tree.images.append(folder / name)


def _is_drawn_for_json(folder: Path, is_suspect: bool, tree: Tree) -> bool:
    """COCO's panoptic PNGs mean nothing without the JSON file that lists their segments."""
    return any(is_suspect or file.stem == folder.name for file in tree.others.get(".json", ()))


def _may_hold_masks(parts: tuple[str, ...]) -> bool:
    """The innermost telling name decides: 'car_segmentation/images' holds images."""
    for part in reversed(parts):
        if layout.may_hold_masks(part) or layout.is_image_folder(part):
            return layout.may_hold_masks(part)
    return False


def _mask_stem(name: str) -> str:
    """That of 'a.jpg.png' is 'a' too."""
    return image_stem(name[: name.rfind(".")])


def _is_named_as_mask(name: str, known: KnownNames) -> bool:
    if suffix_of(name) in (".jpg", ".jpeg") and "mask" not in name.lower():
        return False  # 'car_L.jpg' is a photo
    return known.find(_mask_stem(name), "", beside=True) is not None
