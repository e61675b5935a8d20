"""For files in no known layout: saying what was found, and working out the `Data.pairs` that fits them.

One mask and its image are found by their pixels and names. Their paths then become patterns, one part at a time, as
long as that pairs more files.
"""

import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from string import digits
from typing import NamedTuple

import numpy as np

from unet.data.readers.image_index import suffix_of
from unet.data.readers.layout import is_split_name
from unet.data.readers.pairs import Pairs, find_pairs
from unet.errors import InputError, counted
from unet.files.walking import walk
from unet.imaging.images import MASK_SUFFIXES, decoding, read_mask
from unet.settings import Data

Patterns = tuple[str, str]

_TOKEN = re.compile(r"\d+|[^\W\d_]+|.")
_FILES_OPENED = 40
_MASKS_TRIED = 4
_FOLDERS_SHOWN = 8
_ROUGHEST_MASK = 0.35  # a JPEG mask is far from flat
_FILES_PER_MASK = 20  # fewer pairs than that among the files are chance


class _Look(NamedTuple):
    sides: list[int]  # sorted, as EXIF may turn one of a pair
    roughness: float  # the share of pixels that differ from their neighbour


class Proposal(NamedTuple):
    masks: int  # that it pairs
    advice: str


def show_files(root: Path, settings: Data) -> str:
    """To follow a message that no labels were found."""
    proposal = propose_pairs(root, settings)
    lines = _describe_files(root)
    return "\n".join([*["It holds:"] * bool(lines), *lines, *([proposal.advice] if proposal else [])])


def refuse_pairs(root: Path, settings: Data) -> InputError:
    return InputError(f"{root}: Data.pairs = {settings.pairs} matches no mask in it. {show_files(root, settings)}")


def _describe_files(root: Path) -> list[str]:
    """A line for each of the fullest folders."""
    folders = sorted(((folder, names) for folder, names in walk(root) if names), key=lambda pair: -len(pair[1]))
    lines = []
    for folder, names in sorted(folders[:_FOLDERS_SHOWN]):
        kinds = Counter(suffix_of(name) or "other" for name in names).most_common(3)
        counts = ", ".join(f"{number:,} {suffix}" for suffix, number in kinds)
        lines.append(f"  {folder.relative_to(root).as_posix()}/: {counts}, such as {names[0]}")
    return lines + [f"  and {counted(len(folders) - len(lines), 'more folder')}"] * (len(folders) > len(lines))


def propose_pairs(root: Path, settings: Data) -> Proposal | None:
    files = [
        (folder / name).relative_to(root).as_posix()
        for folder, names in walk(root)
        for name in names
        if suffix_of(name) in MASK_SUFFIXES
    ]
    look_at = cache(lambda file: _look_at(root / file))
    score = cache(lambda patterns: _score(root, patterns, look_at))
    found = [_widened(start, score) for start in islice(_examples(files, look_at), _MASKS_TRIED)]
    if not found or score(best := max(found, key=score)) * _FILES_PER_MASK < len(files) or best == settings.pairs:
        return None
    advice = f"This pairs {counted(score(best), 'mask')}:\n  Data.pairs = {best!r}"
    if suffix_of(best[1]) in (".jpg", ".jpeg"):
        advice += "\n  Data.masks_hold = 'foreground'"
    if "{folder}" in best[1] and "{class}" not in best[1]:
        advice += "\nIf the folders are classes, write {class} for {folder}."
    return Proposal(score(best), advice)


def _look_at(path: Path) -> _Look:
    with suppress(InputError), decoding(path):
        samples = read_mask(path.read_bytes(), lossy=True).samples
        changes = np.count_nonzero((samples[:, 1:] != samples[:, :-1]).any(2))
        return _Look(sorted(samples.shape[:2]), float(changes) / samples[..., 0].size)
    return _Look([], 1.0)  # no mask, but it may be an image that a mask cannot be, such as a 16-bit colour PNG


def _is_mask_of(mask: _Look, image: _Look) -> bool:
    is_flatter = mask.roughness < _ROUGHEST_MASK and image.roughness > 2 * mask.roughness + 0.02
    return is_flatter and image.sides in (mask.sides, [])


def _examples(files: list[str], look_at: Callable[[str], _Look]) -> Iterator[Patterns]:
    """Masks with their images, as patterns in which only the name is open."""
    having = defaultdict(list)
    for file in files:
        for token in _words(file):
            having[token].append(file)
    for mask in random.Random(0).sample(files, min(len(files), _FILES_OPENED)):
        if (own := look_at(mask)).roughness >= _ROUGHEST_MASK:
            continue
        likeness: Counter[str] = Counter()
        for token in _words(mask):
            likeness.update(dict.fromkeys(having[token], 1 / len(having[token])))
        kinds: dict[object, str] = {}  # the likeliest of each kind, so that sibling masks do not crowd the image out
        for file, _ in likeness.most_common():
            if file != mask:
                kinds.setdefault((os.path.dirname(file), suffix_of(file), len(file)), file)  # noqa: PTH120
        image = next((file for file in islice(kinds.values(), 12) if _is_mask_of(own, look_at(file))), None)
        if image and (shared := _words(image) & _words(mask)):
            yield _named(image, mask, min(sorted(shared), key=lambda token: len(having[token])))


def _words(file: str) -> set[str]:
    return {token for token in _TOKEN.findall(file[: file.rfind(".")]) if token.isalnum()}


def _named(image: str, mask: str, rarest: str) -> Patterns:
    """{name} is the longest text around their rarest word that the two paths share."""
    name = rarest
    for part in image[: image.rfind(".")].split("/"):
        tokens = _TOKEN.findall(part)
        runs = (tokens[start:end] for start in range(len(tokens)) for end in range(start + 1, len(tokens) + 1))
        for run in runs:
            text = "".join(run)
            if rarest in run and len(text) > len(name) and text[0] not in "_.- " and text[-1] not in "_.- ":
                name = text if _whole(text).search(mask[: mask.rfind(".")]) else name
    return _replaced((image, mask), name, "{name}")


def _whole(text: str) -> re.Pattern[str]:
    """Matches the text where it cuts no number and no word, and is no placeholder's name."""
    before, after = (r"\d" if end.isdigit() else r"[^\W\d_]" if end.isalpha() else "\0" for end in (text[0], text[-1]))
    return re.compile(rf"(?<!{before})(?<!\{{){re.escape(text)}(?!{after})")


def _replaced(patterns: Patterns, text: str, placeholder: str) -> Patterns:
    image, mask = (_whole(text).sub(placeholder, each) for each in patterns)
    return image, mask


def _widened(patterns: Patterns, score: Callable[[Patterns], int]) -> Patterns:
    while score(wider := max(_wider(patterns), key=score, default=patterns)) > score(patterns):
        patterns = wider
    return patterns


def _wider(patterns: Patterns) -> Iterator[Patterns]:
    """The patterns with one more part open."""
    image, mask = patterns
    folders = [[part for part in each.split("/")[:-1] if "{" not in part and "*" not in part] for each in patterns]
    for word in sorted(_words(image) | _words(mask)) if "{split}" not in image + mask else ():
        if is_split_name(word):
            yield _replaced(patterns, word, "{split}")
    free = next(name for n in range(1, 99) if (name := f"{{folder{n if n > 1 else ''}}}") not in image + mask)
    for folder in folders[0]:
        yield _replaced(patterns, folder, free)
    masks = [mask]
    for folder in (folder for folder in folders[1] if folder not in folders[0]):
        masks.append(_whole(folder).sub(_opening(folder.rstrip(digits), mask), mask))
    yield from ((image, each) for each in masks[1:])
    yield from ((image, wider) for each in masks for wider in _with_wider_file_name(each))
    if not image.endswith("*"):
        yield f"{image[: image.rfind('.')]}.*", mask


def _with_wider_file_name(mask: str) -> Iterator[str]:
    start = mask[: mask.rfind("/") + 1]
    stem, suffix = mask[len(start) : mask.rfind(".")], mask[mask.rfind(".") :]
    if "{name}" not in stem:
        yield f"{start}{_opening(stem, mask)}{suffix}"
    elif rest := re.fullmatch(r"(.*\{name\}[_.-]?)([^{*]+)", stem):
        yield f"{start}{rest[1]}{_opening(rest[2], mask)}{suffix}"
        yield f"{start}{rest[1]}{re.sub(r'[_.-]?\d.*', '', rest[2])}*{suffix}"


def _opening(text: str, mask: str) -> str:
    """Words that differ among an image's masks are classes, and numbers count objects."""
    return "{class}" if "{class}" not in mask and re.sub(r"[_ -]", "", text).isalpha() else "*"


def _score(root: Path, patterns: Patterns, look_at: Callable[[str], _Look]) -> int:
    """How many masks get one image. It is 0 if some get several, or if a few that are opened are no masks."""
    pairs = Pairs()
    with suppress(InputError):
        pairs = find_pairs(root, patterns)
    paired = [(mask, images[0]) for mask, images in pairs.masks.items() if images]
    if any(len(images) > 1 for images in pairs.masks.values()) or not all(map(is_split_name, pairs.splits.values())):
        return 0
    # A pattern that is too wide takes other pictures for a class, so each class is tried.
    tried = list({pairs.classes.get(mask): (mask, image) for mask, image in paired}.values())[:_FILES_OPENED]
    tried += paired[:: max(1, len(paired) // 3)]
    are_masks = all(_is_mask_of(*(look_at(os.path.relpath(each, root)) for each in pair)) for pair in tried)
    return len(paired) if are_masks else 0
