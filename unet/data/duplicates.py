"""Which images of a set are copies of each other, and which are near-duplicates.

A copy is the same picture, perhaps re-encoded or resized. A near-duplicate shows the same thing: another exposure, or
the same spot a little later. Both are judged against what the whole set has in common, such as a fixed camera's view.
scripts/benchmarks/duplicates.py measures what the thresholds do.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.data.neighbours import Indices, Vectors, nearest
from unet.imaging.fingerprint import GRID, SIDE, Fingerprints, differ_in_text, stack

Flags = NDArray[np.bool_]

_CROWD = 16  # more images than this that all look the same share a template or a camera, and are no copies
_LEAST_COSINE = 0.3  # of a pair that is worth a closer look
_FEWEST_FOR_A_MEAN = 10
_IMAGES_PER_COMPONENT, _MOST_COMPONENTS = 25, 12
_CHUNK = 4096
# Sketch values x tiles of 4 x 4 of them: 1 where the value lies in the tile.
_TILES = np.kron(*(np.eye(side // 4, dtype=np.float32).repeat(4, 0) for side in GRID))


class Duplicates(NamedTuple):
    pictures: list[int]  # for each image, a number that it shares with its copies alone
    near: list[list[int]]  # pairs of indices, the most alike first


class Clusters:
    """Indices that are joined, directly or through others."""

    def __init__(self, count: int) -> None:
        self._parents, self._sizes = list(range(count)), [1] * count

    def join(self, pairs: Iterable[Sequence[int]], largest: float = np.inf) -> None:
        """Passes over a pair that would make a cluster larger than `largest`."""
        for pair in pairs:
            first, second = map(self._root, pair)
            if first != second and self._sizes[first] + self._sizes[second] <= largest:
                self._parents[second] = first
                self._sizes[first] += self._sizes[second]

    def roots(self) -> list[int]:
        return list(map(self._root, range(len(self._parents))))

    def _root(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index


def find_duplicates(fingerprints: Iterable[bytes]) -> Duplicates:
    prints = stack(fingerprints)
    _, firsts, kinds = np.unique(prints["digest"], return_index=True, return_inverse=True)
    pairs, is_copy, is_near = _compare(prints, np.sort(firsts))
    pictures = Clusters(len(prints))
    pictures.join((first, index) for index, first in enumerate(firsts[kinds].tolist()) if first != index)
    pictures.join(pairs[is_copy].tolist())
    return Duplicates(pictures.roots(), pairs[is_near & ~is_copy].tolist())


def _compare(prints: Fingerprints, distinct: Indices) -> tuple[Indices, Flags, Flags]:
    """The pairs that look alike, the most alike first. For each, whether it is a copy, and a near-duplicate."""
    looks = _looks(prints, distinct)
    rows, others, cosines = nearest(looks, _CROWD, _LEAST_COSINE)
    crowd = np.full(len(looks), _LEAST_COSINE)
    crowded = np.flatnonzero(np.bincount(rows) == _CROWD)
    crowd[crowded] = cosines[np.searchsorted(rows, crowded, "right") - 1]
    stands_out = 1 - cosines <= (1 - crowd[rows]) / 4  # twice as near as the crowd around it
    is_alone = np.bincount(rows[cosines > 0.6], minlength=len(looks))[rows] <= 2
    if len(rows):
        _remove_main_components(looks)
    pairs = distinct[np.stack([rows, others], 1)]
    is_copy, is_near = np.zeros((2, len(pairs)), bool)
    for part in _chunks(len(pairs)):
        match = _match(*prints[pairs[part].T])
        is_same_picture = stands_out[part] & (match.cosine > 0.9) & ~match.differs_in_spots
        is_copy[part] = (is_same_picture & match.is_within_error) | match.is_resized_copy
        is_alike = (np.vecdot(looks[rows[part]], looks[others[part]]) > 0.5) | (cosines[part] > 0.9)
        shows_the_same = is_alike & (match.cosine > 0.5) & ~match.differs_in_spots
        # Two scans of one template are as alike as two of one page, so a page must be without rivals, or the very same.
        is_same_page = is_same_picture & (is_alone[part] | (match.cosine > 0.997))
        is_near[part] = np.where(match.is_page, is_same_page, is_same_picture | shows_the_same)
        may_be_alike = ~differ_in_text(*prints[pairs[part].T])
        is_copy[part] &= may_be_alike
        is_near[part] &= may_be_alike
    order = np.argsort(-cosines, kind="stable")
    return pairs[order], is_copy[order], is_near[order]


class _Match(NamedTuple):
    """What holds for each pair by itself, whatever else is in the set."""

    cosine: NDArray[np.float32]
    differs_in_spots: Flags
    is_within_error: Flags  # compression or resizing can explain the difference in grey levels
    is_resized_copy: Flags  # beyond doubt, although resizing changed it more than another filling changes a form
    is_page: Flags


def _match(first: Fingerprints, second: Fingerprints) -> _Match:
    ours, theirs = first["sketch"].astype(np.float32), second["sketch"].astype(np.float32)
    is_resized = (first["size"] != second["size"]).any(1)
    # Nobody resizes by a few pixels: those are two scans, each cut to its page.
    is_resized &= (np.abs(first["size"] / second["size"] - 1) > 0.02).any(1)
    has_same_tone = np.abs(first["brightness"] - second["brightness"]) < 2
    largest_gap = np.abs(ours - theirs).max(1)
    pixels_per_cell = np.maximum(first["size"].prod(1) / SIDE**2, 1)
    is_within_error = has_same_tone & (is_resized | (largest_gap < 4 + 50 / pixels_per_cell))  # JPEG at quality 40
    cosine = np.vecdot(_unit(ours), _unit(theirs))
    # Compression and exposure change all of an image a little. Another filling changes a few spots of a form a lot.
    gaps, has_detail = np.abs(ours - theirs), np.abs(ours + theirs) > ours.shape[1] ** -0.5
    usual_gap = np.vecdot(gaps, has_detail) / np.maximum(has_detail.sum(1), 1) + 0.0005
    differs_in_spots = gaps.max(1) > np.where(is_resized, 20, 10) * usual_gap
    is_page = np.minimum(first["paper"], second["paper"]) > 0.7
    is_resized_copy = is_page & is_resized & has_same_tone & (cosine > 0.98) & (largest_gap < 8)
    return _Match(cosine, differs_in_spots, is_within_error, is_resized_copy, is_page)


def _looks(prints: Fingerprints, indices: Indices) -> Vectors:
    """The sketches with an even contrast, so that no strong edge decides, and less their mean."""
    looks = np.empty((len(indices), GRID[0] * GRID[1]), np.float32)
    for part in _chunks(len(indices)):
        sketches = _unit(prints["sketch"][indices[part]].astype(np.float32))
        energy = np.square(sketches) @ _TILES
        looks[part] = _unit(sketches * ((energy + 0.003) ** -0.5 @ _TILES.T))
    if len(looks) >= _FEWEST_FOR_A_MEAN:
        looks -= looks.mean(0)
    return _unit(looks)


def _remove_main_components(looks: Vectors) -> None:
    """What is left is an image's own: under a fixed camera, these hold the lighting and the part's position."""
    count = min(len(looks) // _IMAGES_PER_COMPONENT, _MOST_COMPONENTS)
    if count:
        sample = looks[:: len(looks) // _CHUNK + 1]
        components = np.linalg.eigh(sample.T @ sample)[1][:, -count:]
        for part in _chunks(len(looks)):
            looks[part] -= looks[part] @ components @ components.T
        _unit(looks)


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def _unit(vectors: Vectors) -> Vectors:
    """Scales each row to length 1, in place."""
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None] + 1e-6
    return vectors
