"""The images and masks that `Data.pairs` names."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from unet.data.readers.image_index import suffix_of
from unet.data.readers.layout import split_named
from unet.data.readers.patterns import PLACEHOLDER, Pairing, Pattern
from unet.errors import InputError, some
from unet.files.names import fold
from unet.imaging.images import IMAGE_SUFFIXES, MASK_SUFFIXES
from unet.settings import Data


@dataclass
class Pairs:
    images: dict[Path, None] = field(default_factory=dict)
    masks: dict[Path, list[Path]] = field(default_factory=dict)  # each with its images, of which there should be one
    missing: dict[Path, str] = field(default_factory=dict)  # for a mask without an image, what that would be called
    classes: dict[Path, str] = field(default_factory=dict)  # {class} of each mask
    splits: dict[Path, str] = field(default_factory=dict)  # {split} of each image and mask, as it is spelt


def find_pairs(root: Path, patterns: tuple[str, str], excluded: Collection[Path] = ()) -> Pairs:
    image_text, mask_text = (re.sub(r"^(\./)+", "", text.replace("\\", "/")) for text in patterns)
    image, mask = _checked(image_text, mask_text)
    images = _files(root, image_text, image, IMAGE_SUFFIXES, excluded)
    masks = _files(root, mask_text, mask, MASK_SUFFIXES, excluded)
    if both := images.keys() & masks.keys():  # '{name}.png' also matches 'a_gt.png'
        pairing = Pairing(image, mask, images)
        partners = {text: match.images for text in masks if (match := pairing.match(text))}
        masked = {each for found in partners.values() for each in found}
        spells_more = len(re.sub(r"[\W_]", "", _spelt(mask_text))) > len(re.sub(r"[\W_]", "", _spelt(image_text)))
        for text in both:
            del (images if text in partners or (spells_more and text not in masked) else masks)[text]
    pairing, pairs = Pairing(image, mask, images), Pairs(dict.fromkeys(images.values()))
    for text, path in images.items() if "split" in image.names else ():
        pairs.splits[path] = (image.match(text) or {})["split"]
    for text, path in masks.items():
        values, found = pairing.match(text) or (mask.match(text) or {}, [])
        pairs.masks[path] = [images[each] for each in found]
        if not found:
            pairs.missing[path] = _filled(image_text, values)
        if "class" in values:
            pairs.classes[path] = values["class"]
        if "split" in values:
            pairs.splits |= dict.fromkeys([path, *pairs.masks[path]], values["split"])
    return pairs


def stated_splits(pairs: Pairs, settings: Data) -> dict[Path, str | None]:
    """The split that each file's {split} stands for."""
    stated = {fold(name): split for name, split in (settings.split_names or {}).items()}
    meaning = {name: stated.get(fold(name), split_named(name)) for name in sorted(set(pairs.splits.values()))}
    if unknown := [name for name, split in meaning.items() if split is None and fold(name) not in stated]:
        answer = (settings.split_names or {}) | dict.fromkeys(unknown, "train")
        raise InputError(
            f"Data.pairs: {{split}} is {some(list(map(repr, unknown)))} in some paths, which names no split. Set "
            f"Data.split_names = {answer}, with 'train', 'valid' or 'test' for each."
        )
    return {path: meaning[name] for path, name in pairs.splits.items()}


def _checked(*texts: str) -> tuple[Pattern, Pattern]:
    for text in texts:
        if PureWindowsPath(text).anchor or text.startswith("~"):
            raise InputError(f"Data.pairs has '{text}'. Write the pattern relative to the dataset's folder.")
        if set(_spelt(text)) & {"{", "}"} or "**" in text or not text.strip("/."):
            raise InputError(f"Data.pairs has '{text}'. Write a placeholder as {{name}}, or one * for one name.")
    image, mask = map(Pattern.of, texts)
    if not image.names & mask.names or texts[0] == texts[1]:
        raise InputError(
            "Data.pairs needs two different patterns that share a placeholder, as in "
            "('images/{name}.jpg', 'masks/{name}.png')."
        )
    return image, mask


def _filled(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda placeholder: values.get(placeholder[1], "*"), text)


def _spelt(text: str) -> str:
    return PLACEHOLDER.sub("", text).replace("*", "")


def _files(
    root: Path, text: str, pattern: Pattern, suffixes: Collection[str], excluded: Collection[Path]
) -> dict[str, Path]:
    """The files that match, by their path from the root."""
    wildcards = "*".join(map(glob.escape, re.split(r"(?:\{\w+\}|\*)+", text)))
    apart = tuple(f"{path}{os.sep}" for path in excluded)
    found, start = {}, len(os.path.join(root, ""))  # noqa: PTH118
    for path in map(str, root.glob(wildcards, case_sensitive=False)):
        relative = path[start:].replace(os.sep, "/")
        is_litter = re.search(r"(^|/)(\.(?!\./)|__MACOSX/|@eaDir/)", relative)
        if suffix_of(path) in suffixes and not is_litter and not path.startswith(apart) and pattern.match(relative):
            found[relative] = Path(os.path.normpath(path))
    return dict(sorted(found.items()))
